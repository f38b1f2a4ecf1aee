"""What a run's past steps say about going on. It reads rows alone, so a resumed run decides as the first one did."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from harness.config import TrainConfig

IDLE_STEPS_TO_WARN = 10


class History:
    def __init__(self, train: TrainConfig) -> None:
        self._train = train
        self.steps = self.idle_steps = self.failed_steps = self.last_measured = 0
        self.rollouts = 0
        self.ever_graded = False
        self._correct_rates: list[float] = []
        self._labels: dict[str, str] = {}
        """The latest prompts' winning answers, the oldest first."""

    def add_step(self, row: Mapping[str, Any]) -> None:
        self.steps += 1
        self.rollouts += row.get("rollouts", 0)
        rate = row["judged_correct_rate"] if row["correct_rate"] is None else row["correct_rate"]
        self._correct_rates = [*self._correct_rates, rate or 0.0][-self._train.halt_window :]
        self.idle_steps = self.idle_steps + 1 if row["commit"] is None else 0
        self.last_measured = self.steps if row.get("gradient") else self.last_measured
        # An answer from the cache says nothing of whether the judge works now.
        judge = row["judge"]
        if judge["graded"] > judge.get("cached", 0):
            self.failed_steps = 0
        elif judge["errors"]:
            self.failed_steps += 1
        self.ever_graded |= judge["graded"] > 0

    def add_votes(self, rows: Sequence[Mapping[str, Any]]) -> None:
        for row in rows:
            if row["label"] is not None:
                self._labels.pop(row["task_id"], None)
                self._labels[row["task_id"]] = row["label"]
        self._labels = dict(list(self._labels.items())[-self._train.collapse_window :])

    @property
    def halted(self) -> bool:
        train = self._train
        window = self._correct_rates
        # The margin keeps a rate of exactly halt_rate from being lost to rounding.
        return train.halt and len(window) == train.halt_window and fmean(window) >= train.halt_rate - 1e-9

    @property
    def collapse(self) -> str | None:
        """Says so if one answer has been winning the votes on unrelated prompts."""
        if len(self._labels) < self._train.collapse_window:
            return None
        [(label, wins)] = Counter(self._labels.values()).most_common(1)
        if wins < self._train.collapse_share * len(self._labels):
            return None
        return f"one answer ({label[:40]}) won the vote on {wins} of the last {len(self._labels)} prompts"
