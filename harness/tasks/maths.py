"""The maths verifier. Plain numbers are compared here, exactly; anything else goes to math-verify in a worker."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

from harness.records import Ballot, Grade, Judgement, Response
from harness.tasks.maths_reading import Value, expression, read_values
from harness.tasks.stated import Stretch
from harness.workers import WorkerDied, workers

_CPU_SECONDS = 8
_MOST_PARTS = 10


@lru_cache(maxsize=4096)
def _parsed(latex: str) -> Any:
    from math_verify import LatexExtractionConfig, parse

    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeout is off
    # Without delimiters, a reference such as \sqrt{2} parses to nothing.
    return parse(f"$\\boxed{{{' '.join(latex.split())}}}$", [LatexExtractionConfig()], parsing_timeout=0)


def _same_latex(reference: str, answer: str) -> bool:
    from math_verify import verify

    return bool(verify(_parsed(reference), _parsed(answer), timeout_seconds=None))


def _ask(reference: str, answer: str) -> Future[bool]:
    return workers().submit(_same_latex, reference, answer, cpu_seconds=_CPU_SECONDS)


def same_value(reference: Value, value: Value) -> bool | Future[bool]:
    if reference.key == value.key:
        return True
    if reference.number is None or value.number is None:
        return _ask(reference.latex, value.latex)
    if value.also == reference.number or reference.also == value.number:
        return True
    # As in math-verify, a decimal may be a fraction rounded to six places.
    rounded = ("." in value.place.text) != ("." in reference.place.text) and reference.number.denominator > 1
    return rounded and round(reference.number, 6) == round(value.number, 6) != 0


def settled(outcome: bool | Future[bool]) -> bool:
    return outcome if isinstance(outcome, bool) else outcome.result()


def verify_maths(responses: Sequence[Response]) -> list[Judgement]:
    pending = []
    for response in responses:
        reference, values = expression(Stretch(response.task.answer, 0)), read_values(response)
        outcomes = [] if isinstance(values, str) else [same_value(reference, value) for value in values[:_MOST_PARTS]]
        pending.append((response, reference, values, outcomes))
    judgements = []
    for each in pending:
        try:
            judgements.append(_judgement(*each))
        except WorkerDied as error:
            judgements.append(Judgement(grade=None, reason=f"math-verify: {error}"))
    return judgements


def _judgement(
    response: Response, reference: Value, values: list[Value] | str, outcomes: list[bool | Future[bool]]
) -> Judgement:
    if isinstance(values, str):
        return unreadable(response, values)
    right = len(values) <= _MOST_PARTS and all(map(settled, outcomes))
    if len(values) > 1 and not right:
        # The parts of one answer may each have a box.
        together = ", ".join(value.latex for value in values[:_MOST_PARTS])
        right = reference.number is None and _ask(reference.latex, together).result()
        agree = len(values) <= _MOST_PARTS and all(settled(same_value(values[0], value)) for value in values[1:])
        if not right and not agree:
            return unreadable(response, "conflicting answers")
    return graded(response, values[0].place, right, reference.place.text)


def maths_ballots(responses: Sequence[Response]) -> list[Ballot]:
    """Equal values get one spelling: that of the first reply to give it."""
    ballots, earlier = [], defaultdict[str, list[Value]](list)
    for response in responses:
        values = read_values(response)
        if isinstance(values, str) or len(values) > 1:
            ballots.append(Ballot(None, values if isinstance(values, str) else "conflicting answers"))
            continue
        known = earlier[response.task.id]
        try:
            same = next((each for each in known if settled(same_value(each, values[0]))), None)
        except WorkerDied as error:
            ballots.append(Ballot(None, f"math-verify: {error}"))
            continue
        known += values * (same is None)
        ballots.append(Ballot(str((same or values[0]).key)))
    return ballots


def unreadable(response: Response, reason: str) -> Judgement:
    return Judgement(grade=Grade.AMBIGUOUS, reason=reason, demonstration=response.task.solution or None)


def graded(response: Response, given: Stretch, right: bool, answer: str) -> Judgement:
    shown, demonstration = " ".join(given.text.split())[:100], response.task.solution or None
    if right:
        return Judgement(grade=Grade.CORRECT, reason=f"answered {shown}", demonstration=demonstration)
    return Judgement(
        grade=Grade.WRONG,
        reason=f"answered {shown}",
        critique=f"{shown} is wrong. Try again.",
        demonstration=demonstration,
        counterfactual=given.replaced(response.text, answer),
    )
