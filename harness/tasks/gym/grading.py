"""Grades a reply to a reasoning-gym question: the answer is read out of it, and only full marks are correct.

reasoning-gym's scorers expect a bare answer, and give partial marks that rise as a reply gets shorter.
"""

import math
import pickle
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from harness.records import Grade, Judgement, Response
from harness.sandbox.program import LOADING_SECONDS, Failed, Program, Sandbox
from harness.tasks.gym.generators import Generator, best_score, dataset_of, scorer_program
from harness.tasks.reading import grade_answers, graded, read, unreadable
from harness.tasks.reading.exact import spellings_of
from harness.tasks.reading.finding import CONFLICT

Attempt = tuple[bytes, tuple[str, ...]]
"""A question's entry, and the spellings of the answer given to it."""

_WHOLE_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)")
_DECIMAL = re.compile(r"-?\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)")
_NUMBER_OR_WORD = re.compile(rf"{_DECIMAL.pattern}|-?\d+/\d+|[A-Za-z]+(?:-[A-Za-z]+)*")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.S | re.I)
_FENCED = re.compile(r"```\w*\n(.*?)\n?```", re.S)
_NOT_A_NUMBER = re.compile(r"\bnan[ij]?\b", re.I)
"""It passes a test that the distance is not too large."""
_FULL_MARKS = 1 - 1e-9
_WIDEST_TOLERANCE = 0.01
_IMPORT_SECONDS = 30.0


def demonstration(answer: str) -> str:
    is_short = _WHOLE_NUMBER.fullmatch(answer) or _NUMBER_OR_WORD.fullmatch(answer)
    return f"The answer is {answer}." if is_short else answer


def needs_scorer(answer: str) -> bool:
    """A whole number has no tolerance and no second right form, so the answer reader settles it."""
    return not _WHOLE_NUMBER.fullmatch(answer)


def without_echo(response: Response) -> Response:
    """Long questions hold worked examples, whose answers are not the reply's. A short one may lead up to its own."""
    if "\n" not in response.task.prompt:
        return response
    return replace(response, text=response.text.replace(response.task.prompt, ""))


def first_verdicts(responses: Sequence[Response]) -> list[Judgement | None]:
    """The answer reader's, where the reference is of a kind that it knows."""
    readable = [index for index, each in enumerate(responses) if _is_readable(each.task.answer)]
    verdicts = dict(zip(readable, grade_answers([responses[index] for index in readable], "auto"), strict=True))
    return [verdicts.get(index) for index in range(len(responses))]


def _is_readable(answer: str) -> bool:
    """Not a fraction, since a question may ask for its lowest terms."""
    return bool(_WHOLE_NUMBER.fullmatch(answer) or _NUMBER_OR_WORD.fullmatch(answer)) and "/" not in answer


def spellings(response: Response) -> tuple[str, ...] | str:
    """Of the reply's one answer, the barest last. Or why it has none."""
    text = response.answer_text
    if tagged := {answer.strip() for answer in _TAGGED.findall(text)} - {""}:
        return tuple(tagged) if len(tagged) == 1 else CONFLICT
    if len(fenced := _FENCED.findall(text)) == 1:
        return (fenced[0],)
    found = spellings_of(response, whole_reply=False)
    if isinstance(found, str):
        return found
    if _NUMBER_OR_WORD.fullmatch(response.task.answer):
        finding = read(response, "auto").finding
        if isinstance(finding, str) or len(finding.answer) > 1:
            return finding if isinstance(finding, str) else CONFLICT
        found.append(finding.answer[0].shown)
    return tuple(dict.fromkeys(found))


def scored_verdict(response: Response, given: Sequence[str], score: float | str, first: Judgement | None) -> Judgement:
    """`score` is the scorer's, or how the answer stopped it."""
    if not isinstance(score, str) and score >= _FULL_MARKS and _is_near(given, response.task.answer):
        return graded(response, given[-1])
    if first:
        return first
    wrong = graded(response, given[-1], counterfactual=response.task.solution)
    reason = f"{wrong.reason}, on which the scorer {score}" if isinstance(score, str) else wrong.reason
    return replace(wrong, reason=reason, counterfactual=response.task.solution or None)


def _is_near(given: Sequence[str], reference: str) -> bool:
    """A scorer may allow for rounding, and no more. That of coin_flip gives full marks to 0 for 0.81."""
    if not _DECIMAL.fullmatch(reference):
        return not any(map(_NOT_A_NUMBER.search, given))
    for spelling in given:
        with suppress(ArithmeticError, ValueError):  # it is no number
            numerator, _, denominator = spelling.replace(",", "").partition("/")
            if math.isclose(float(numerator) / float(denominator or 1), float(reference), rel_tol=_WIDEST_TOLERANCE):
                return True
    return False


def settled(response: Response, first: Judgement | None, given: tuple[str, ...] | str) -> Judgement | None:
    """The verdict, unless it takes the generator's scorer."""
    if first and (first.grade is Grade.CORRECT or not needs_scorer(response.task.answer)):
        return first
    if isinstance(given, str):
        return first or unreadable(response, given)
    return graded(response, response.task.answer) if response.task.answer in given else None


def scores_here(generator: Generator, attempts: tuple[Attempt, ...]) -> list[float | str]:
    scores: list[float | str] = []
    for attempt in attempts:
        try:
            scores.append(best_score(dataset_of(generator), *attempt))
        except Exception as error:  # several scorers raise on an answer of another form
            scores.append(f"raised {type(error).__name__}")
    return scores


def scores_in_sandbox(generator: Generator, attempts: tuple[Attempt, ...], sandbox: Sandbox) -> list[float | str]:
    """One program scores them all, and is replaced whenever an answer stops it."""
    scores: list[float | str] = []
    while len(scores) < len(attempts):
        with Program(sandbox, scorer_program(generator), "score") as program:
            program.result(_IMPORT_SECONDS)
            try:
                for attempt in attempts[len(scores) :]:
                    program.call_with_each(pickle.dumps([attempt]))
                    scores.append(float(program.value(LOADING_SECONDS)))
            except Failed as failure:
                scores.append(str(failure))
    return scores
