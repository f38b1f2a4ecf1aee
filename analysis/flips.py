"""The held-out tasks that training turned right or wrong, with the reply before and after."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from .load import Sweep, read_rows

_MOST_ON_THE_PAGE = 8000
_MOST_CHARACTERS = 20_000_000


@dataclass
class Flips:
    runs: list[dict[str, Any]] = field(default_factory=list)
    """Per run: its totals, and the flips that are shown, whose texts are positions in `texts`."""
    texts: dict[str, int] = field(default_factory=dict)
    commonest: dict[str, list[tuple[float, float, str]]] = field(default_factory=dict)
    """By arm, for each run: the share of tasks that got the commonest reply, before and after, and that reply."""

    @classmethod
    def of(cls, sweep: Sweep) -> "Flips":
        flips = cls()
        runs = sweep.counted.to_dict("records")
        for run in runs:
            heldout = [row for row in read_rows(run, "evals") if row["split"] == "heldout"]
            cold = {row["task_id"]: row for row in heldout if row["step"] == 0}
            if pairs := [(cold[row["task_id"]], row) for row in heldout if row["step"] == run["steps"]]:
                flips._add(run, pairs, len(runs))
        return flips

    def _add(self, run: dict[Any, Any], pairs: list[tuple[dict[str, Any], dict[str, Any]]], runs: int) -> None:
        (_, before), (reply, after) = (
            Counter(row.get("text", "") for row in side).most_common(1)[0] for side in zip(*pairs, strict=True)
        )
        self.commonest.setdefault(run["arm"], []).append((before / len(pairs), after / len(pairs), reply))
        flipped = [pair for pair in pairs if (pair[0]["grade"] == "correct") != (pair[1]["grade"] == "correct")]
        shown = []
        room = _MOST_CHARACTERS // runs
        for cold, final in flipped[: max(20, _MOST_ON_THE_PAGE // runs)]:
            texts = [str(row.get(key) or "") for row, key in _shown_cells(cold, final)]
            if (room := room - sum(len(text) for text in texts if text not in self.texts)) < 0:
                break
            shown.append([self.texts.setdefault(text, len(self.texts)) for text in texts])
        gained = sum(final["grade"] == "correct" for _, final in flipped)
        about = {"name": f"{run['arm']}, seed {run['seed']}", "has_text": "text" in pairs[0][0]}
        self.runs.append(about | {"gained": gained, "lost": len(flipped) - gained, "flips": shown})


def _shown_cells(cold: dict[str, Any], final: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    sides = [(row, key) for row in (cold, final) for key in ("text", "grade", "reason")]
    return [(final, "task_id"), (final, "prompt"), *sides]
