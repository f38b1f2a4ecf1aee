"""Grades replies outside of training, and sums the rows up: for evaluation, `harness eval` and `harness grade`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from harness.records import Grade, Judgement

Row = Mapping[str, Any]

SAMPLED = "heldout_samples"
"""The `split` of the replies that `eval.samples` asks for."""
FURTHER = "task/"
"""Before a name in `eval.tasks`, the `split` of that task's replies."""


def verdict_columns(verdict: Judgement) -> dict[str, Any]:
    return {"grade": verdict.grade, "reason": verdict.reason, "reward": verdict.earned, **verdict.details}


def pass_at(k: int, samples: int, correct: int) -> float:
    """The unbiased estimate that at least one of k samples is correct (Chen et al., 2021)."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def reported_ks(samples: int) -> list[int]:
    """1, 2, 4 and so on, and the number of samples itself."""
    return sorted({samples, *(2**power for power in range(samples.bit_length()))})


def pass_rates(rows: Sequence[Row]) -> dict[int, float]:
    """By k, for rows with equally many samples of each task."""
    correct = Counter(row["task_id"] for row in rows if row["grade"] == Grade.CORRECT)
    samples = Counter(row["task_id"] for row in rows)
    ks = reported_ks(min(samples.values()))
    return {k: fmean(pass_at(k, count, correct[task]) for task, count in samples.items()) for k in ks}


def accuracy(rows: Sequence[Row]) -> float:
    return fmean(row["grade"] == Grade.CORRECT for row in rows)


def reward_of(row: Row) -> float | None:
    """None without a grade, or where no function gave one. A row that records no reward has that of its grade."""
    if row["grade"] is None or row.get("no_reward"):
        return None
    return float(row.get("reward", row["grade"] == Grade.CORRECT))


def mean_reward(rows: Sequence[Row]) -> float:
    """A reply that got none counts as 0, or as the lowest reward among the others if that is less."""
    rewards = [reward for row in rows if (reward := reward_of(row)) is not None]
    return (sum(rewards) + min([0.0, *rewards]) * (len(rows) - len(rewards))) / len(rows)


def leading_score(rows: Sequence[Row]) -> float:
    """What a choice between adapters goes by: the reward, unless there is a ground truth apart from it."""
    has_truth_apart = "rewards" in rows[0] and rows[0].get("graded_by") != "reward"
    return accuracy(rows) if has_truth_apart else mean_reward(rows)


def validation_error(evals: Iterable[Row]) -> float:
    """The standard error of the latest validation score."""
    rows = [row for row in evals if row["split"] == "validation"]
    scores = [leading_score([row]) for row in rows if row["step"] == rows[-1]["step"]]
    return pstdev(scores) / math.sqrt(len(scores))


def validation_score(evals: Iterable[Row], step: int) -> float | None:
    rows = [row for row in evals if (row["split"], row["step"]) == ("validation", step)]
    return leading_score(rows) if rows else None


def numeric_means(mappings: Iterable[Mapping[str, Any] | None]) -> dict[str, float]:
    """By key, over the values that are numbers, as of each reward function where it applies."""
    values = defaultdict(list)
    for mapping in filter(None, mappings):
        for key, value in mapping.items():
            if isinstance(value, int | float) and math.isfinite(value):
                values[key].append(value)
    return {key: fmean(own) for key, own in values.items()}


def summary(rows: Sequence[Row]) -> Iterator[str]:
    by_domain: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_domain[row.get("domain", "")].append(row)
    for name, own in [*((name, own) for name, own in by_domain.items() if name), ("all", rows)]:
        grades = Counter(row["grade"] for row in own)
        counts = ", ".join(f"{grades[grade]} {grade}" for grade in Grade)
        if grades[None]:
            counts += f", {grades[None]} judge errors"
        yield f"  {name:<14}{accuracy(own):>7.1%}  ({counts})"

    if any(reward_of(row) not in (None, row["grade"] == Grade.CORRECT) for row in rows):
        yield f"  {'mean reward':<14}{mean_reward(rows):>7.4g}"
    for name, mean in numeric_means(row.get("rewards") for row in rows).items():
        yield f"    {name:<12}{mean:>7.4g}"
    if missing := [row["no_reward"] for row in rows if row.get("no_reward")]:
        yield f"  {len(missing)} replies got no reward, the first because {missing[0]}"

    by_task: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_task[row["task_id"]].append(row)
    fewest = min(map(len, by_task.values()))
    is_code = any("base" in row for row in rows)
    for k in sorted({k for k in (1, 10, 100, fewest) if k <= fewest and (is_code or len(rows) > len(by_task))}):

        def rate(column: str, passing: object, k: int = k) -> str:
            passed = ((len(own), sum(row.get(column) == passing for row in own)) for own in by_task.values())
            return f"{fmean(pass_at(k, *counts) for counts in passed):>7.1%}"

        rates = f"{rate('base', True)} on the base tests, {rate('plus', True).strip()} on base and plus"
        yield f"  {f'pass@{k}':<14}{rates if is_code else rate('grade', Grade.CORRECT)}, over {len(by_task)} tasks"

    for judged, true in (("grade", "true_grade"), ("judge_grade", "grade")):
        if both := [row for row in rows if row.get(judged) and row.get(true)]:
            agreed = fmean((row[judged] == Grade.CORRECT) == (row[true] == Grade.CORRECT) for row in both)
            yield f"  The judge agrees with the ground truth on {agreed:.1%} of {len(both)} replies."
    if any("prompt_tokens" in row for row in rows):
        read, wrote = (sum(row.get(name, 0) for row in rows) for name in ("prompt_tokens", "completion_tokens"))
        yield f"  The teacher read {read:,} tokens and wrote {wrote:,}."
