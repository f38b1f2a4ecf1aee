"""Reads run folders into DataFrames."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from harness.errors import UserError

from .variants import labels

NEWEST_FORMAT = 1


def _parse(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{where} is not valid JSON: {error}") from error


def load_runs(folder: Path) -> pd.DataFrame:
    """A row per run below `folder`: its run.json, its `path`, and the `label` that its seeds share."""
    runs = []
    for file in sorted(folder.rglob("run.json")):
        run = _parse(file.read_bytes(), str(file))
        if not isinstance(run, dict) or run.get("format") not in range(1, NEWEST_FORMAT + 1):
            raise UserError(f"{file} is not in a format that this version of the harness reads")
        runs.append({**run, "path": file.parent})
    if not runs:
        raise UserError(f"{folder} holds no run folders")
    runs.sort(key=lambda run: run["position"])
    # The same config can mean other data or weights on another day.
    methods = [
        run["config"] | {"data": run["data_checksum"][:8], "model_revision": (run["model"]["revision"] or "")[:8]}
        for run in runs
    ]
    for run, method in zip(runs, methods, strict=True):
        method["model"] = method["model"] | {"dtype": run["model"]["dtype"]}
    return pd.DataFrame(runs).assign(label=labels(methods))


def load_table(run_folder: Path, table: str, columns: Sequence[str]) -> pd.DataFrame:
    """`columns` of one run's `table`, such as "ledger". Values keep their JSON types: the id "007" stays text."""
    path = run_folder / f"{table}.jsonl"
    if not path.is_file():
        raise UserError(f"{path} is missing")
    with path.open("rb") as file:
        rows = [_parse(line, f"{path} line {number}") for number, line in enumerate(file, 1) if line.strip()]
    return pd.DataFrame(rows, columns=list(columns))
