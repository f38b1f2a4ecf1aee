"""The report's two tables, from finished runs: results by arm, and routes by arm and objective."""

from typing import Any

import pandas as pd

from harness.errors import UserError

from .intervals import paired_change
from .load import load_table

RESULT_COLUMNS = [
    "arm", "seeds", "cold_accuracy", "accuracy", "delta", "delta_low", "delta_high", "mcnemar_p", "tasks",
    "steps", "updates", "runs_left_out",
]  # fmt: skip
OBJECTIVE_COLUMNS = ["arm", "objective", "weight", "opened", "submitted", "dropped", "tokens", "drop_reasons"]


def with_exclusions(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds `left_out`: why a run does not count, or "" if it does."""
    finished = runs[runs["status"] == "finished"].sort_values("started", kind="stable")
    repeats = finished.index[finished.duplicated(["label", "seed"], keep="last")]
    left_out = runs["status"].map({"finished": "", "running": "unfinished", "failed": "failed"})
    if "error" in runs:
        left_out = left_out.mask(runs["error"].notna(), "failed: " + runs["error"].astype(str))
    return runs.assign(left_out=left_out.mask(runs.index.isin(repeats), "repeated by a later run of the same seed"))


def results(runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for label, arm in runs.groupby("label", sort=False):
        counted = arm[arm["left_out"] == ""]
        row = {"arm": label, "seeds": len(counted), "runs_left_out": len(arm) - len(counted)}
        if len(counted):
            commits = pd.concat(load_table(path, "steps", ["commit"])["commit"] for path in counted["path"])
            row |= {"steps": len(commits) / len(counted), "updates": commits.count() / len(counted)}
            row |= _heldout_change(counted)
        rows.append(row)
    return pd.DataFrame(rows, columns=RESULT_COLUMNS).astype({"tasks": "Int64"})


def _heldout_change(runs: pd.DataFrame) -> dict[str, Any]:
    cold, final = [], []
    for path, last_step in zip(runs["path"], runs["steps"], strict=True):
        evals = load_table(path, "evals", ["step", "split", "task_id", "grade"])
        heldout = evals[evals["split"] == "heldout"].set_index("task_id")
        correct = (heldout["grade"] == "correct").astype(float)
        cold.append(correct[heldout["step"] == 0])
        final.append(correct[heldout["step"] == last_step])
    cold_ST, final_ST = pd.concat(cold, axis=1, ignore_index=True).T, pd.concat(final, axis=1, ignore_index=True).T
    differences_ST = final_ST - cold_ST
    if differences_ST.empty:
        return {}
    if differences_ST.isna().any(axis=None):
        raise UserError(
            f"evals.jsonl in {', '.join(map(str, runs['path']))} must score the same held-out tasks throughout"
        )
    change = paired_change(differences_ST.to_numpy())
    return {
        "cold_accuracy": cold_ST.to_numpy().mean(),
        "accuracy": final_ST.to_numpy().mean(),
        "delta": change.delta,
        "delta_low": change.low,
        "delta_high": change.high,
        "mcnemar_p": change.mcnemar_p,
        "tasks": differences_ST.shape[1],
    }


def objectives(runs: pd.DataFrame) -> pd.DataFrame:
    """Counts are summed over seeds."""
    rows = []
    for label, arm in runs[runs["left_out"] == ""].groupby("label", sort=False):
        ledger = pd.concat(
            load_table(path, "ledger", ["objective", "status", "reason", "tokens"]) for path in arm["path"]
        )
        for objective, weight in arm["config"].iloc[0]["arm"]["weights"].items():
            routes = ledger[ledger["objective"] == objective]
            submitted = int((routes["status"] == "submitted").sum())
            reasons = "; ".join(
                f"{count} {reason}" for reason, count in routes["reason"].value_counts().sort_index().items()
            )
            tokens = int(routes["tokens"].sum())
            rows.append([label, objective, weight, len(routes), submitted, len(routes) - submitted, tokens, reasons])
    return pd.DataFrame(rows, columns=OBJECTIVE_COLUMNS)
