"""The verifiers that `task=file` can name: text, a program's output, or the user's own function."""

import importlib.util
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from harness.errors import UserError
from harness.records import Ballot, Grade, Judgement, Response
from harness.sandbox.program import Failed, printed_by
from harness.tasks import RunsCode
from harness.tasks.code.extraction import extract_script
from harness.tasks.code.voting import short_key
from harness.tasks.maths import graded, unreadable
from harness.tasks.stated import Stretch, marked_answers, visible

_WRAPPED = re.compile(r"\\text\{(.*)\}|\((\w)\)|\$(.*)\$|'(.*)'")


def _bare(stretch: Stretch) -> Stretch:
    inside = stretch.trimmed()
    wrapped = _WRAPPED.fullmatch(inside.text)
    return inside.part(*wrapped.span(wrapped.lastindex or 0)) if wrapped else inside


def text_key(text: str, *, exact: bool) -> str:
    text = unicodedata.normalize("NFC", text.strip())
    return text if exact else " ".join((_bare(Stretch(text, 0)).text or text).casefold().split())


def read_text(response: Response, *, exact: bool) -> list[Stretch] | str:
    """The reply's answer in its readings, the barest last, or why it has none."""
    marked = marked_answers(response)
    if len({text_key(_bare(each).text, exact=exact) for each in marked}) > 1:
        return "conflicting answers"
    whole = visible(response).stripped()
    if not marked and (response.truncated or not whole.text):
        return "cut off" if response.truncated else "no answer"
    given = marked[0] if marked else whole
    # An answer may hold a full stop or quotes itself: "St. Louis", "3 a.m."
    line = Stretch(response.text[given.start :].partition("\n")[0] if marked else given.text, given.start).stripped()
    readings = [whole, line, line.part(0, len(line.text.removesuffix("."))), _bare(line), given, _bare(given)]
    return [reading for reading in readings if reading.text]


def verify_text(response: Response, *, exact: bool) -> Judgement:
    readings = read_text(response, exact=exact)
    if isinstance(readings, str):
        return unreadable(response, readings)
    wanted = text_key(response.task.answer, exact=exact)
    right = next((each for each in reversed(readings) if text_key(each.text, exact=exact) == wanted), None)
    return graded(response, right or readings[-1], right is not None, response.task.answer)


def text_ballot(response: Response, *, exact: bool) -> Ballot:
    readings = read_text(response, exact=exact)
    if isinstance(readings, str):
        return Ballot(None, readings)
    return Ballot(short_key(text_key(readings[-1].text, exact=exact)))


def output_ballot(printed: str | Failed | None) -> Ballot:
    if isinstance(printed, str) and printed.strip():
        return Ballot(short_key(tidy_output(printed)))
    return Ballot(None, "no whole program" if printed is None else str(printed).strip() or "printed nothing")


def tidy_output(printed: str) -> str:
    return "\n".join(line.rstrip() for line in printed.strip().splitlines())


def outputs_of(source: RunsCode, responses: Sequence[Response]) -> list[str | Failed | None]:
    """What each reply's program prints. None if it has none, or was cut off."""
    scripts = ["" if response.truncated else extract_script(visible(response).text) for response in responses]
    runs = [source.pool.submit(printed_by, source.limits, code, cpu_seconds=60) if code else None for code in scripts]
    return [run.result() if run else None for run in runs]


def verify_output(response: Response, printed: str | Failed | None) -> Judgement:
    if printed is None:
        return unreadable(response, "cut off" if response.truncated else "no code")
    solution = response.task.solution or None
    if isinstance(printed, str) and tidy_output(printed) == tidy_output(response.task.answer):
        return Judgement(grade=Grade.CORRECT, reason="printed the answer", demonstration=solution)
    what = f"printed {printed.strip()[:100]!r}, which is wrong" if isinstance(printed, str) else printed
    reason = f"The program {what}."
    return Judgement(grade=Grade.WRONG, reason=reason, critique=reason, demonstration=solution, counterfactual=solution)


@cache
def load_function(name: str) -> Callable[[str, str], Any]:
    """`package.module:function`, or `folder/file.py:function`."""
    file, _, attribute = name.rpartition(":")
    try:
        if file.endswith(".py"):
            spec = importlib.util.spec_from_file_location(f"_verifier_{Path(file).stem}", Path(file).expanduser())
            assert spec and spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            function = getattr(module, attribute)
        else:
            function = resolve_name(name)
    except (AttributeError, ImportError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"task.verifier: cannot load {name}: {error}. A file is named as file.py:function") from error
    if not callable(function):
        raise UserError(f"task.verifier: {name} is not a function")
    return function  # type: ignore[no-any-return]


def verify_with(name: str, response: Response) -> Judgement:
    function = load_function(name)
    try:
        verdict = function(visible(response).text, response.task.answer)
    except Exception as error:
        return Judgement(grade=None, reason=f"{name} raised {type(error).__name__}: {error}")
    if isinstance(verdict, Judgement):
        return verdict
    if verdict not in (True, False, None, *Grade):
        return Judgement(grade=None, reason=f"{name} returned {verdict!r:.100}, which is no grade")
    grade = {True: Grade.CORRECT, False: Grade.WRONG, None: Grade.AMBIGUOUS}.get(verdict) or Grade(verdict)
    solution, wrong = response.task.solution or None, grade is Grade.WRONG
    return Judgement(
        grade=grade,
        reason=f"{name} returned {verdict}",
        critique="That is wrong. Try again." if wrong else None,
        demonstration=solution,
        counterfactual=solution if wrong else None,
    )
