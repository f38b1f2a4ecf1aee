"""The data behind the page's chart: each logged measure of each run."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from harness.runs.measures import measures

from .load import Sweep, read_rows

_MOST_POINTS = 1_000_000
_FEWEST_IN_A_CURVE = 50
_NOT_MEASURES = ("step", "time", "commit")


def curve_data(sweep: Sweep) -> dict[str, Any]:
    """A curve is its values, and the place of its steps in `steps`, which many curves share."""
    runs = sweep.runs.to_dict("records")
    curves = list(map(_curves, runs))
    longest = max(_FEWEST_IN_A_CURVE, _MOST_POINTS // max(1, sum(map(len, curves))))
    axes: dict[tuple[int, ...], int] = {}
    encoded = []
    for run, own in zip(runs, curves, strict=True):
        shortened = {
            name: (axes.setdefault(tuple(curve), len(axes)), _thinned(curve.values(), longest))
            for name, curve in own.items()
        }
        encoded.append({"arm": run["arm"], "seed": run["seed"], "counts": not run["left_out"], "curves": shortened})
    return {
        "runs": encoded,
        "steps": [_thinned(steps, longest) for steps in axes],
        "measures": sorted({name for own in curves for name in own}),
        "thinned_to": longest if any(len(curve) > longest for own in curves for curve in own.values()) else None,
    }


def _curves(run: dict[Any, Any]) -> dict[str, dict[int, float]]:
    rows = measures(run["config"]["arm"]["weights"], read_rows(run, "steps"), read_rows(run, "evals"))
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for step, row in sorted(rows.items()):
        for name, value in row.items():
            if name not in _NOT_MEASURES and math.isfinite(value):
                curves[name][step] = value
    for name in [name for name in curves if name.startswith("dropped/")]:  # a step logs only the drops that it had
        curves[name] = {step: curves[name].get(step, 0) for step in sorted(rows) if step}
    return curves


def _thinned(values: Iterable[float], longest: int) -> list[float]:
    """At most so many means of neighbours, rounded to five digits."""
    whole = np.fromiter(values, float)
    starts = np.arange(0, len(whole), math.ceil(len(whole) / longest))
    means = np.add.reduceat(whole, starts) / np.diff(starts, append=len(whole))
    scales = 10.0 ** (4 - np.floor(np.log10(abs(means).clip(1e-16, 1e4))))
    rounded: list[float] = (np.rint(means * scales) / scales).tolist()
    return rounded
