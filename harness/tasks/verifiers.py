"""The verifiers of `task=file` that run code: a program's output, and the user's own function."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.cache import file_version
from harness.errors import UserError
from harness.records import Ballot, Grade, Judgement, Response, short_key
from harness.sandbox.program import Failed, printed_by
from harness.tasks import RunsCode
from harness.tasks.code.extraction import extract_script
from harness.tasks.reading import unreadable


def output_ballot(printed: str | Failed | None) -> Ballot:
    if isinstance(printed, str) and printed.strip():
        return Ballot(short_key(tidy_output(printed)))
    return Ballot(None, "no whole program" if printed is None else str(printed).strip() or "printed nothing")


def tidy_output(printed: str) -> str:
    return "\n".join(line.rstrip() for line in printed.strip().splitlines())


def outputs_of(source: RunsCode, responses: Sequence[Response]) -> list[str | Failed | None]:
    """What each reply's program prints. None if it has none, or was cut off."""
    scripts = ["" if response.truncated else extract_script(response.answer_text) for response in responses]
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


def find_function(name: str) -> tuple[ModuleType, str]:
    """The module of `package.module:function` or `folder/file.py:function`, and the function's name in it."""
    place, _, attribute = name.rpartition(":" if ":" in name else ".")
    if place.endswith(".py"):
        file = Path(place).expanduser().resolve()
        return _module_in(file, file_version(file)), attribute
    return import_module(place), attribute


@cache
def _module_in(file: Path, version: object) -> ModuleType:
    """From the source itself, since Python's bytecode cache can miss a quick edit."""
    module = ModuleType(f"_verifier_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def load_function(name: str) -> Callable[[str, str], Any]:
    try:
        module, attribute = find_function(name)
        function = attrgetter(attribute)(module)
    except (AttributeError, ImportError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"task.verifier: cannot load {name}: {error}. A file is named as file.py:function") from error
    if not callable(function):
        raise UserError(f"task.verifier: {name} is not a function")
    return function  # type: ignore[no-any-return]


def verify_with(function: Callable[[str, str], Any], name: str, response: Response) -> Judgement:
    try:
        verdict = function(response.answer_text, response.task.answer)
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
