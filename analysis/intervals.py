"""Intervals and tests for a difference in accuracy that is paired by task."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

_POWER = 0.8
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Change:
    delta: float
    low: float
    high: float
    p: float
    """McNemar's for one seed. For several, the level at which the interval would just reach zero."""
    mcnemar_p: float
    """Exact, and NaN for several seeds."""
    detectable: float
    """The smallest true change that this design would find at the 5% level, 8 times in 10."""


def paired_change(differences_ST: NDArray[np.float64]) -> Change:
    """The 95% interval, from a seeds × tasks array of differences in correctness.

    Seeds and tasks each add a t interval's half-width in quadrature. One seed adds none, and so says nothing of others.
    """
    seeds, tasks = differences_ST.shape
    delta = float(differences_ST.mean())
    gained, lost = int((differences_ST > 0).sum()), int((differences_ST < 0).sum())
    mcnemar = min(1.0, 2 * float(special.bdtr(min(gained, lost), gained + lost, 0.5))) if gained + lost else 1.0
    mcnemar_p = mcnemar if seeds == 1 else math.nan
    if tasks == 1:
        return Change(delta, -1.0, 1.0, 1.0, mcnemar_p, math.nan)
    means = [differences_ST.mean(axis=0), *[differences_ST.mean(axis=1)] * (seeds > 1)]
    errors = [(len(each) - 1, float(each.std(ddof=1)) / math.sqrt(len(each))) for each in means]

    def width(*quantiles: float) -> float:
        return math.hypot(*(error * sum(special.stdtrit(df, q) for q in quantiles) for df, error in errors))

    if seeds == 1:
        p = mcnemar
    elif abs(delta) < _SMALLEST_P:
        p = 1.0
    elif width(1 - _SMALLEST_P / 2) <= abs(delta):
        p = _SMALLEST_P
    else:
        p = optimize.brentq(lambda level: width(1 - level / 2) - abs(delta), _SMALLEST_P, 1.0)
    half_width = width(0.975)
    low, high = max(-1.0, delta - half_width), min(1.0, delta + half_width)
    return Change(delta, low, high, p, mcnemar_p, width(0.975, _POWER) or math.nan)


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's step-down adjustment. A NaN is no test, and stays NaN."""
    values = np.asarray(p_values, dtype=float)
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    adjusted = np.full_like(values, np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)))
    return adjusted
