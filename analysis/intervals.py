"""Intervals and tests for a change in accuracy or reward, paired by task. docs/reference/report.md has the method."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

LEVEL = 0.05
MOST_SEEDS = 100
_POWER = 0.8
_SMALLEST_P = 1e-12
_RESIDUAL_WITH_TASKS = 0.85
"""Seed × task noise is in both variances, and must count once. This share of it takes the tasks' degrees of freedom,
and the rest the seeds'. At 1, two seeds that agree by chance give false verdicts; at 0, intervals cover 99%."""
_SMALLEST_ERROR_IN_TASKS = 1.88
"""Gives the exact binomial limit, 3.69 tasks, where every task changed alike."""
_SIGN_FLIP_LEVELS = 32


@dataclass(frozen=True)
class Change:
    delta: float
    low: float
    high: float
    p: float
    """Under 5% exactly when the interval is clear of zero. For one seed's accuracy it is McNemar's."""
    mcnemar_p: float
    """Exact, and NaN for several seeds or for rewards."""
    detectable: float
    """The smallest true change that would be found 8 times in 10, corrected for the number of changes tested."""


def paired_changes(grids: Sequence[NDArray[np.float64]], span: float = 1.0) -> list[Change]:
    """For each seeds × tasks array of differences, of at most `span`. Each borrows the others' spread over seeds."""
    grids = [grid / span for grid in grids]
    degrees = np.array([len(grid) - 1 for grid in grids])
    squares = np.array([len(grid) * grid.mean(axis=1).var() for grid in grids])
    changes = []
    for index, grid in enumerate(grids):
        others = degrees.sum() - degrees[index]
        borrowed = max(0.0, squares.sum() - squares[index]) / others if others else None
        change = paired_change(grid, others_seed_variance=borrowed, tests=len(grids))
        sizes = {name: span * getattr(change, name) for name in ("delta", "low", "high", "detectable")}
        changes.append(replace(change, **sizes))
    return changes


def paired_change(
    differences_ST: NDArray[np.float64], *, others_seed_variance: float | None = None, tests: int = 1
) -> Change:
    """The 95% interval. Seeds and tasks each add a t interval's half-width in quadrature."""
    seeds, tasks = differences_ST.shape
    delta = float(differences_ST.mean())
    exact_p = sign_flip_p(differences_ST)
    is_mcnemar = seeds == 1 and np.isin(differences_ST, (-1, 0, 1)).all()
    mcnemar_p = exact_p if is_mcnemar else math.nan
    if tasks == 1:
        return Change(delta, -1.0, 1.0, 1.0, mcnemar_p, math.nan)
    errors = _standard_errors(differences_ST, others_seed_variance)

    def width(*quantiles: float) -> float:
        return math.hypot(*(error * sum(special.stdtrit(df, q) for q in quantiles) for df, error in errors))

    if is_mcnemar or width(1 - max(exact_p, _SMALLEST_P) / 2) <= abs(delta):
        p = max(exact_p, _SMALLEST_P)
    else:
        p = optimize.brentq(lambda level: width(1 - level / 2) - abs(delta), _SMALLEST_P, 1.0)
    half_width = width(1 - LEVEL / 2)
    low = max(-1.0, delta - half_width)
    high = min(1.0, delta + half_width)
    if p >= LEVEL:  # too few tasks changed for the exact test
        low = min(low, 0.0)
        high = max(high, 0.0)
    fewest_changed = math.ceil(1 - math.log2(LEVEL / tests))
    detectable = max(width(1 - LEVEL / tests / 2, _POWER), fewest_changed / tasks)
    return Change(delta, low, high, p, mcnemar_p, detectable)


def seeds_to_settle(differences_ST: NDArray[np.float64], tests: int) -> int | None:
    """The fewest seeds in all that would find a change of the size seen 8 times in 10, on the same tasks.

    None if that takes more than MOST_SEEDS, or if there is no spread to go by.
    """
    seeds, tasks = differences_ST.shape
    if seeds == 1 or tasks == 1:
        return None
    size = abs(differences_ST.mean())

    def is_enough(planned: int) -> bool:
        errors = _standard_errors(differences_ST, None, planned)
        # The tasks stay, so their term widens the interval and adds nothing to the luck of the next seeds.
        half_width = math.hypot(*(error * special.stdtrit(df, 1 - LEVEL / tests / 2) for df, error in errors))
        luck = math.sqrt(differences_ST.mean(axis=1).var(ddof=1) / planned) * special.ndtri(_POWER)
        return bool(half_width + luck <= size)

    counts = range(seeds + 1, MOST_SEEDS + 1)
    if not counts or not is_enough(MOST_SEEDS):
        return None
    return counts[bisect_left(counts, True, key=is_enough)]


def _standard_errors(
    differences_ST: NDArray[np.float64], borrowed: float | None, planned: int | None = None
) -> list[tuple[int, float]]:
    """Degrees of freedom and standard error, for tasks and, if there are several, for seeds.

    They are those to expect of so many `planned` seeds, if that is given.
    """
    seen, tasks = differences_ST.shape
    seeds = planned or seen
    task_means_T = differences_ST.mean(axis=0)
    task_variance = float(task_means_T.var(ddof=1)) / tasks
    errors = []
    if seen > 1:
        residuals_ST = differences_ST - task_means_T
        residual = float(residuals_ST.var(axis=1, ddof=1).sum()) / (seen - 1) / tasks / seeds
        task_variance -= residual * (seeds / seen - 1)
        degrees = seeds - 1
        seed_variance = float(differences_ST.mean(axis=1).var(ddof=1))
        if borrowed is not None:  # as one more seed; it never makes a noisy arm look quiet
            seed_variance = max(seed_variance, (degrees * seed_variance + borrowed) / seeds)
            degrees += 1
        errors.append((degrees, math.sqrt(max(seed_variance / seeds, residual) - _RESIDUAL_WITH_TASKS * residual)))
        task_variance = max(task_variance, residual) - (1 - _RESIDUAL_WITH_TASKS) * residual
    # Half a task gained and half a task lost, as in Agresti and Min's interval for paired proportions.
    task_error = math.sqrt(task_variance + 1 / seeds / tasks**2)
    return [(tasks - 1, max(task_error, _SMALLEST_ERROR_IN_TASKS / tasks)), *errors]


def sign_flip_p(differences_ST: NDArray[np.float64]) -> float:
    """The exact test that each task was as likely to change the other way. For one seed that is McNemar's."""
    sums_T = differences_ST.sum(axis=0)
    if not np.array_equal(sums_T, np.rint(sums_T)):  # rewards; the test stays exact for their rounded values
        sums_T = sums_T * _SIGN_FLIP_LEVELS / abs(sums_T).max()
    changes_T = np.rint(sums_T).astype(int)
    gained = int(changes_T.clip(min=0).sum())
    fewer = min(gained, gained - int(changes_T.sum()))
    chances = np.ones(1)
    for size, count in zip(*np.unique(abs(changes_T[changes_T != 0]), return_counts=True), strict=True):
        own = np.zeros(size * count + 1)
        own[::size] = np.diff(special.bdtr(np.arange(count + 1), count, 0.5), prepend=0)
        chances = np.convolve(chances, own[: fewer + 1])[: fewer + 1]
    return min(1.0, 2 * float(chances.sum()))


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's step-down adjustment. A NaN is no test, and stays NaN."""
    values = np.asarray(p_values, dtype=float)
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    adjusted = np.full_like(values, np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)))
    return adjusted
