"""The data behind the page's chart: each logged measure of each run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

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
    axes: dict[tuple[float, ...], int] = {}
    encoded = []
    for run, own in zip(runs, curves, strict=True):
        shortened = {
            name: (axes.setdefault(_thinned(list(curve), longest), len(axes)), _thinned(list(curve.values()), longest))
            for name, curve in own.items()
        }
        encoded.append({"arm": run["arm"], "seed": run["seed"], "counts": not run["left_out"], "curves": shortened})
    return {
        "runs": encoded,
        "steps": list(axes),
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


def _thinned(values: Sequence[float], longest: int) -> tuple[float, ...]:
    """At most so many means of neighbours, rounded."""
    size = math.ceil(len(values) / longest)
    if size > 1:
        values = [fmean(values[start : start + size]) for start in range(0, len(values), size)]
    return tuple(int(value) if value.is_integer() or abs(value) >= 1e4 else float(f"{value:.5g}") for value in values)
