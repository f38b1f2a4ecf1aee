"""The one loader: run folders to DataFrames.

sweep = load("runs/x", "runs/y")
sweep.runs                                      # a row per run
sweep.table("evals", ["step", "split", "grade"])  # that table of every run, with `arm`, `seed` and `run`
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from harness.runs.contest import Contest, read_contest
from harness.runs.folder import flat, read_table, run_folders
from harness.runs.variants import labels

_ABSENT: dict[str, Any] = {
    "error": None,
    "steps": None,
    "grader": 1,
    "contents": {},
    "constant_reply": {},
    "extending_to": 0,
    "data_notes": [],
    "rewards_note": None,
    "command": None,
    "git_commit": None,
    "versions": {},
    "notes": [],
}
_KEYS = ("arm", "seed", "run")


@dataclass(frozen=True)
class Sweep:
    runs: pd.DataFrame
    """run.json's fields, and `run` (its name), `path`, `arm` (the label that its seeds share) and `left_out` (why it
    does not count, or "" if it does)."""
    missing: Sequence[str]
    """The runs that were asked for and have no folder."""
    contest: Contest | None = None
    """The search of `harness compare`, where the sweep is one comparison."""

    @property
    def counted(self) -> pd.DataFrame:
        return self.runs[self.runs["left_out"] == ""]

    def table(self, name: str, columns: Sequence[str] | None = None, runs: pd.DataFrame | None = None) -> pd.DataFrame:
        """One of the .jsonl tables, of all runs or of `runs`. Values keep their JSON types: the id "007" stays text.

        Without `columns` it has all of them, and nested ones are spread out, as in `losses/sft`.
        """
        parts = []
        for run in (self.runs if runs is None else runs)[["path", "status", "steps", "extending_to", *_KEYS]].to_dict(
            "records"
        ):
            if rows := read_rows(run, name):
                part = (
                    pd.DataFrame(rows, columns=list(columns)) if columns else pd.DataFrame(map(dict, map(flat, rows)))
                )
                parts.append(part.assign(**{key: run[key] for key in _KEYS}))
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*(columns or ()), *_KEYS])


def read_rows(run: Mapping[Any, Any], table: str) -> list[dict[str, Any]]:
    """`run` is a row of `Sweep.runs`."""
    rows = read_table(run["path"], table, is_closed=run["status"] == "finished" and not run["extending_to"])
    return [row for row in rows if row["step"] <= run["steps"]] if run["extending_to"] else list(rows)


def load(*folders: str | Path) -> Sweep:
    """Every run below the folders, finished or not."""
    roots = [Path(folder).resolve() for folder in folders]
    top = Path(os.path.commonpath(roots))
    runs: dict[Path, dict[str, Any]] = {}
    for order, folder in enumerate(folders):
        for run in run_folders(folder):
            name = top.name if run.path == top else run.path.relative_to(top).as_posix()
            own = _as_last_finished(run.description)
            runs[run.path] = {
                **_ABSENT,
                "kept_step": own.get("steps"),
                **own,
                "run": name,
                "path": run.path,
                "order": order,
            }
    ordered = sorted(runs.values(), key=lambda run: (run["order"], run["position"]))
    table = pd.DataFrame(ordered).drop(columns="order").assign(arm=labels(ordered))
    siblings = (
        run["path"].with_name(name) for run in ordered if run["path"] != top for name in run.get("siblings", ())
    )
    missing = [path.relative_to(top).as_posix() for path in dict.fromkeys(siblings) if path not in runs]
    return Sweep(table.assign(left_out=_left_out(table)), missing, read_contest(top))


def _as_last_finished(run: dict[str, Any]) -> dict[str, Any]:
    """A run that is being extended, or whose extension was stopped, counts as it was when it finished."""
    if not (finish := run.get("last_finish")):
        return run
    config = run["config"] | {"train": run["config"]["train"] | {"steps": finish["asked"]}}
    outcome = {"status": "finished", "steps": finish["steps"], "error": None, "config": config}
    return run | outcome | {"extending_to": run["config"]["train"]["steps"]}


def _left_out(runs: pd.DataFrame) -> "pd.Series[str]":
    finished = runs[runs["status"] == "finished"].sort_values("started", kind="stable")
    repeats = finished.index[finished.duplicated(["arm", "seed"], keep="last")]
    left_out = runs["status"].map({"finished": "", "running": "unfinished", "failed": "failed"})
    stopped_at = runs["steps"].map("stopped at step {:.0f}".format, na_action="ignore")
    left_out = left_out.mask(runs["status"] == "stopped", stopped_at)
    left_out = left_out.mask(runs["error"].notna(), "failed: " + runs["error"].astype(str))
    return left_out.mask(runs.index.isin(repeats), "repeated by a later run of the same seed")
