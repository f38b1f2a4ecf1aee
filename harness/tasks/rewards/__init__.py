"""`task.rewards`: the user's reward functions, and their weighted sum."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from harness.config import TaskOptions
from harness.errors import UserError
from harness.records import Grade, Judgement, Response
from harness.tasks.functions import load_function
from harness.tasks.rewards.conventions import Context, Convention, Score, convention_of
from harness.tasks.verifiers import grade_of_reward, judgement_with_solution
from harness.user_calls import exit_as_error

NONE_APPLIES = "no reward function applies"


class Rewards:
    def __init__(self, options: TaskOptions) -> None:
        self._correct_at = options.correct_at
        # Loaded now, so that an edit cannot reach a running sweep.
        functions = [convention_of(load_function(each, "task.rewards")) for each in options.reward_functions]
        self.functions = dict(zip(_names(options.reward_functions), functions, strict=True))
        self._weights = options.reward_weights or [1.0] * len(functions)

    def check(self, columns: Collection[str]) -> None:
        for name, function in self.functions.items():
            if missing := function.missing(columns):
                raise UserError(
                    f"task.rewards: {name} needs {missing[0]!r}, and can be given only "
                    f"{', '.join(function.supplied(columns))}"
                )

    def judge(
        self, responses: Sequence[Response], truth: Sequence[Judgement] | None, context: Context
    ) -> list[Judgement]:
        """The ground truth keeps its grades. Without any, a reward of `task.correct_at` or more is correct."""
        if not responses:
            return []
        # All are started before any is waited for, so that async ones overlap.
        pending = [_started(function, responses, context) for function in self.functions.values()]
        verdicts: Sequence[Judgement | None] = [None] * len(responses) if truth is None else truth
        by_reply = zip(*(finish() for finish in pending), strict=True)
        return [
            self._judgement(response, dict(zip(self.functions, scores, strict=True)), verdict)
            for response, scores, verdict in zip(responses, by_reply, verdicts, strict=True)
        ]

    def _judgement(self, response: Response, scores: dict[str, Score], truth: Judgement | None) -> Judgement:
        details: dict[str, Any] = {"rewards": {name: score.value for name, score in scores.items()}}
        if extras := {f"{name}/{key}": value for name, own in scores.items() for key, value in own.extras.items()}:
            details["reward_extras"] = json.loads(json.dumps(extras, default=_plain))
        errors = [f"{name} failed: {score.error}" for name, score in scores.items() if score.error]
        weighted = zip(self._weights, scores.values(), strict=True)
        parts = [weight * score.value for weight, score in weighted if score.value is not None]
        reward = math.fsum(parts) if parts and not errors else None
        if truth is None:
            details["graded_by"] = "reward"
            truth = self._graded_by_reward(response, reward, errors)
        verdict = replace(truth, reward=reward, details={**truth.details, **details})
        if reward is not None or verdict.grade is None:
            return verdict
        problem = errors[0] if errors else NONE_APPLIES
        withheld = "judge_error" if errors else "no_reward"
        return replace(verdict, has_reward=False, withheld=withheld, details={**verdict.details, "no_reward": problem})

    def _graded_by_reward(self, response: Response, reward: float | None, errors: Sequence[str]) -> Judgement:
        if errors:
            return Judgement(grade=None, reason=errors[0])
        if reward is None:
            return Judgement(grade=Grade.AMBIGUOUS, reason=NONE_APPLIES)
        return judgement_with_solution(response, grade_of_reward(reward, self._correct_at), f"earned {reward:.6g}")


def _names(settings: Sequence[str]) -> list[str]:
    """Each function's own name, numbered where two share one."""
    names = [setting.replace(":", ".").rpartition(".")[2] for setting in settings]
    counts = Counter(names)
    return [f"{name}_{number}" if counts[name] > 1 else name for number, name in enumerate(names, 1)]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _started(function: Convention, responses: Sequence[Response], context: Context) -> Callable[[], list[Score]]:
    """If the batch fails, each prompt's replies are tried alone, so that one odd reply costs only its own group."""
    result = None
    with suppress(Exception), exit_as_error():  # the second try records the cause
        result = function.start(responses, context)

    def finish() -> list[Score]:
        with suppress(Exception), exit_as_error():
            if result:
                return result()
        groups = defaultdict(list)
        for index, response in enumerate(responses):
            groups[response.task.id].append(index)
        scores: dict[int, Score] = {}
        for indices in groups.values():
            scores.update(zip(indices, _alone(function, [responses[each] for each in indices], context), strict=True))
        return [scores[index] for index in range(len(responses))]

    return finish


def _alone(function: Convention, responses: Sequence[Response], context: Context) -> list[Score]:
    try:
        with exit_as_error():
            return function.start(responses, context)()
    except Exception as error:
        return [Score(error=f"{type(error).__name__}: {error}") for _ in responses]
