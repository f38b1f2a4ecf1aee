"""Intervals and tests for a change in accuracy, paired by task against the cold model."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats


@dataclass(frozen=True)
class Change:
    delta: float
    low: float
    high: float
    mcnemar_p: float
    """Exact, and NaN for several seeds."""


def paired_change(differences_ST: NDArray[np.float64]) -> Change:
    """The 95% interval, from a seeds × tasks array of final minus cold correctness.

    Seeds and tasks each add a t interval's half-width in quadrature. One seed adds none, and so says nothing of others.
    """
    seeds, tasks = differences_ST.shape
    delta = float(differences_ST.mean())
    half_width = math.hypot(
        _half_width(differences_ST.mean(axis=1)) if seeds > 1 else 0.0,
        _half_width(differences_ST.mean(axis=0)) if tasks > 1 else math.inf,
    )
    gained, lost = int((differences_ST > 0).sum()), int((differences_ST < 0).sum())
    p = stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1.0
    return Change(
        delta, max(-1.0, delta - half_width), min(1.0, delta + half_width), float(p) if seeds == 1 else math.nan
    )


def _half_width(means: NDArray[np.float64]) -> float:
    return float(stats.t.ppf(0.975, len(means) - 1) * means.std(ddof=1) / math.sqrt(len(means)))
