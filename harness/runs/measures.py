"""Every number that a run logs, by step, under the names that W&B and the report's curves share."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from harness.runs.folder import flat
from harness.runs.scoring import Row, accuracy, mean_reward, numeric_means, pass_rates


def measures(objectives: Iterable[str], steps: Iterable[Row], evals: Iterable[Row]) -> dict[int, dict[str, Any]]:
    rows: dict[int, dict[str, Any]] = defaultdict(dict)
    # Zeros too, or a curve would skip the very steps at which an objective went missing.
    nothing = dict.fromkeys(objectives, 0)
    for row in steps:
        cells = flat({**row, "submitted": nothing | row.get("submitted", {})})
        rows[row["step"]] = {key: value for key, value in cells if isinstance(value, int | float)}
    scored = defaultdict(list)
    for row in evals:
        scored[row["step"], row["split"]].append(row)
    for (step, split), own in scored.items():
        rows[step] |= {"step": step, f"{split}/accuracy": accuracy(own), f"{split}/reward": mean_reward(own)}
        functions = numeric_means(row.get("rewards") for row in own)
        rows[step] |= {f"{split}/rewards/{name}": mean for name, mean in functions.items()}
        if "sample" in own[0]:
            rows[step] |= {f"{split}/pass@{k}": rate for k, rate in pass_rates(own).items()}
    return rows
