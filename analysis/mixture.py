"""What each arm really trained on: from the weight that it requested to its share of the gradient."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from .costs import Costs
from .load import read_rows
from .outcomes import Outcomes
from .reasons import meaning

OBJECTIVE_COLUMNS = [
    "arm", "objective", "weight", "opened", "submitted", "dropped", "tokens", "drop_reasons",
    "weight_share", "loss_share", "gradient_share", "gradient_steps", "gradient_share_low", "gradient_share_high",
    "requested_share", "clipped_share",
]  # fmt: skip
_VOTE_KINDS = ["majority", "plurality", "tie", "none"]


@dataclass
class Mixture:
    outcomes: Outcomes

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.outcomes)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The counted runs. An arm that has none yet is shown by what its other runs have done so far."""
        runs = self.outcomes.sweep.runs
        counted = runs["left_out"] == ""
        return runs[counted | ~runs["arm"].isin(runs["arm"][counted])]

    @cached_property
    def steps(self) -> dict[Any, pd.DataFrame]:
        steps = self.outcomes.steps
        return dict(list(steps[steps["run"].isin(self.runs["run"])].groupby("arm", sort=False)))

    @cached_property
    def routes(self) -> pd.DataFrame:
        """By arm, objective and outcome, which is `submitted` or the reason for a drop. Sums over seeds."""
        counts: Counter[tuple[str, str, str]] = Counter()
        tokens: Counter[tuple[str, str, str]] = Counter()
        heaviest: dict[tuple[str, str, str], float] = defaultdict(float)
        for run in self.runs.to_dict("records"):
            for row in read_rows(run, "ledger"):
                key = run["arm"], row["objective"], row["reason"] or row["status"]
                counts[key] += 1
                tokens[key] += row["tokens"]
                heaviest[key] = max(heaviest[key], row.get("weight", 0))
        rows = [[*key, counts[key], tokens[key], heaviest[key]] for key in sorted(counts)]
        return pd.DataFrame(rows, columns=["arm", "objective", "outcome", "routes", "tokens", "weight"])

    def _cells(self, arm: Any, column: str) -> list[dict[str, Any]]:
        return [cell for cell in self.steps[arm][column] if isinstance(cell, dict)] if arm in self.steps else []

    @cached_property
    def objectives(self) -> pd.DataFrame:
        outcomes = defaultdict(list)
        for route in self.routes.to_dict("records"):
            outcomes[route["arm"], route["objective"]].append(route)
        rows = []
        clipped = self._clipped_shares()
        for arm, runs in self.runs.groupby("arm", sort=False):
            weights = runs["config"].iloc[0]["arm"]["weights"]
            gradients = self._cells(arm, "gradient")
            # A served spec can name an objective that its arm does not.
            own_routes = self.routes[(self.routes["arm"] == arm) & ~self.routes["objective"].isin(weights)]
            extra = own_routes.groupby("objective")["weight"].max()
            weights = weights | extra[extra > 0].to_dict()
            # Absolute values, since GRPO's loss has either sign.
            losses = pd.DataFrame(self._cells(arm, "losses")).abs().sum()
            for objective, weight in weights.items():
                own = outcomes[arm, objective]
                opened = sum(route["routes"] for route in own)
                drops = [route for route in own if route["outcome"] != "submitted"]
                dropped = sum(route["routes"] for route in drops)
                shares = [each["share"].get(objective, 0.0) for each in gradients] or [np.nan]
                rows.append(
                    [
                        *(arm, objective, weight, opened, opened - dropped, dropped),
                        sum(route["tokens"] for route in own),
                        "; ".join(f"{route['routes']} {route['outcome']}" for route in drops),
                        weight / sum(weights.values()),
                        losses.get(objective, 0.0) / losses.sum() if losses.sum() else np.nan,
                        fmean(shares),
                        len(gradients),
                        min(shares),
                        max(shares),
                        self._requested_share(arm, objective),
                        clipped[arm, objective],
                    ]
                )
        return pd.DataFrame(rows, columns=OBJECTIVE_COLUMNS)

    @cached_property
    def drops(self) -> pd.DataFrame:
        """By arm, requested objective and reason. A share is of that objective's own routes."""
        requested = self.objectives.loc[self.objectives["weight"] > 0, ["arm", "objective", "opened"]]
        dropped = self.routes[self.routes["outcome"] != "submitted"]
        table = requested.merge(dropped.rename(columns={"outcome": "reason", "routes": "dropped"}))
        table = table.assign(meaning=table["reason"].map(meaning), share=table["dropped"] / table["opened"])
        return table[["arm", "objective", "reason", "meaning", "dropped", "opened", "share"]]

    def _requested_share(self, arm: Any, objective: str) -> float:
        """Under balancing: its weight's share among the objectives that had entries, as a mean over the steps."""
        shares = [cell["requested_share"].get(objective, 0.0) for cell in self._cells(arm, "balance")]
        return fmean(shares) if any(shares) else np.nan

    def _clipped_shares(self) -> dict[tuple[Any, str], float]:
        """By arm and objective, of the tokens in a batch's later updates. The first has nothing to clip."""
        shares: dict[tuple[Any, str], float] = defaultdict(lambda: np.nan)
        repeats = {
            run["arm"]: run["config"]["arm"].get("updates_per_batch", 1) - 1 for run in self.runs.to_dict("records")
        }
        for route in self.routes[self.routes["tokens"] > 0].to_dict("records"):
            arm = route["arm"]
            if repeats[arm]:
                clipped = sum(cell.get(route["objective"], 0) for cell in self._cells(arm, "clipped_tokens"))
                shares[arm, route["objective"]] = clipped / (repeats[arm] * route["tokens"])
        return shares

    @cached_property
    def cosines(self) -> pd.DataFrame:
        """The mean cosine between two objectives' gradients, over the measured steps that had both."""
        rows = []
        for arm in self.steps:
            pairs = defaultdict(list)
            for gradient in self._cells(arm, "gradient"):
                for pair, cosine in gradient["cosine"].items():
                    pairs[pair].append(cosine)
            rows += [[arm, *pair.split("/", 1), fmean(own), len(own)] for pair, own in sorted(pairs.items())]
        return pd.DataFrame(rows, columns=["arm", "objective", "other", "cosine", "steps"])

    @cached_property
    def votes(self) -> pd.DataFrame:
        """By arm and kind of vote, and for all kinds together."""
        columns = ["kind", "label", "label_correct", "majority_correct", "pass_rate"]
        votes = self.outcomes.sweep.table("votes", columns, self.runs).astype(dict.fromkeys(columns[2:], float))
        rows = [
            [arm, kind, len(own), own["label"].count(), *own[["label_correct", "pass_rate", "majority_correct"]].mean()]
            for arm, cast in votes.groupby("arm", sort=False)
            for kind, own in [*((kind, cast[cast["kind"] == kind]) for kind in _VOTE_KINDS), ("all", cast)]
            if len(own)
        ]
        names = ["arm", "kind", "prompts", "labelled", "label_accuracy", "pass_at_1", "majority_at_k"]
        return pd.DataFrame(rows, columns=names)

    @cached_property
    def gate(self) -> pd.DataFrame:
        """A served run's retention checks."""
        columns = ["first_commit", "last_commit", "fate", "accuracy", "accepted_accuracy", "starting_accuracy", "tasks"]
        return self.outcomes.sweep.table("gate", columns, self.runs)[["arm", *columns]]
