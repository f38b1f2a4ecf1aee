"""The verifiers of `task=file` that run code: a program's output, and the user's own function."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, SupportsFloat

import numpy as np

from harness.errors import RunsFailed
from harness.records import Ballot, Grade, Judgement, Response, short_key
from harness.sandbox.program import Failed, printed_by
from harness.tasks import RunsCode
from harness.tasks.code.extraction import extract_script
from harness.tasks.reading import unreadable
from harness.user_calls import TimedOut, exit_as_error, time_limit

log = logging.getLogger(__name__)

_MOST_TIMEOUTS_IN_A_ROW = 3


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


def verify_with(
    function: Callable[[str, str], Any], name: str, responses: Sequence[Response], seconds: float, correct_at: float
) -> list[Judgement]:
    judgements = []
    timeouts_in_a_row = 0
    for response in responses:
        try:
            with time_limit(seconds):
                judgements.append(_verdict(function, name, response, correct_at))
            timeouts_in_a_row = 0
        except TimedOut:
            reason = f"{name} took more than task.timeout_seconds, {seconds:g}, on {response.task.id}"
            log.warning(reason)
            judgements.append(Judgement(grade=None, reason=reason))
            timeouts_in_a_row += 1
            if timeouts_in_a_row == _MOST_TIMEOUTS_IN_A_ROW:
                raise RunsFailed(f"{reason}, as on the replies before it") from None
    return judgements


def _verdict(function: Callable[[str, str], Any], name: str, response: Response, correct_at: float) -> Judgement:
    try:
        with exit_as_error():
            verdict = function(response.answer_text, response.task.answer)
    except Exception as error:
        return Judgement(grade=None, reason=f"{name} raised {type(error).__name__}: {error}")
    if isinstance(verdict, Judgement):
        return verdict
    try:
        grade, reward = _grade_and_reward(verdict, correct_at)
    except (
        OverflowError,
        RuntimeError,
        TypeError,
        ValueError,
    ):  # an array or tensor of several numbers raises its library's own
        return Judgement(grade=None, reason=f"{name} returned {verdict!r:.100}, which is no grade or finite number")
    return replace(judgement_with_solution(response, grade, f"{name} returned {verdict}"), reward=reward)


def judgement_with_solution(response: Response, grade: Grade, reason: str) -> Judgement:
    solution = response.task.solution or None
    wrong = grade is Grade.WRONG
    return Judgement(
        grade=grade,
        reason=reason,
        critique="That is wrong. Try again." if wrong else None,
        demonstration=solution,
        counterfactual=solution if wrong else None,
    )


def _grade_and_reward(verdict: object, correct_at: float) -> tuple[Grade, float | None]:
    if verdict is None:
        return Grade.AMBIGUOUS, None
    if isinstance(verdict, bool | np.bool_):
        return Grade.CORRECT if verdict else Grade.WRONG, None
    if isinstance(verdict, str):
        return Grade(verdict), None
    if not isinstance(verdict, SupportsFloat) or not math.isfinite(verdict):
        raise ValueError(verdict)
    return grade_of_reward(float(verdict), correct_at), float(verdict)


def grade_of_reward(reward: float, correct_at: float) -> Grade:
    reaches = reward >= correct_at or math.isclose(reward, correct_at)  # 0.7 + 0.2 + 0.1 is just below 1
    return Grade.CORRECT if reaches else Grade.WRONG
