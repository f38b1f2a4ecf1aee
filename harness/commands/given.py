"""Turns the rows and functions that `api.run` is handed into overrides, so that one path serves it and the shell."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from harness.cache import atomic_write
from harness.commands.overrides import quoted
from harness.errors import UserError
from harness.tasks.functions import GIVEN
from harness.tasks.tables import split_named

Rows = Iterable[Mapping[str, Any]] | Mapping[str, Any] | pd.DataFrame
"""A list of rows, a `datasets.Dataset` or a DataFrame. For `data`, also a `DatasetDict`."""
Reward = Callable[..., Any] | str
"""A function, or its name as `task.rewards` takes it."""

_KEYS = {"train": "path", "validation": "validation_path", "heldout": "heldout_path"}


def data_overrides(out: Path, data: Rows | None, validation: Rows | None, heldout: Rows | None) -> list[str]:
    parts: dict[str, list[Rows]] = {}
    if isinstance(data, Mapping) and all(map(_is_table, data.values())):
        for name, rows in data.items():
            parts.setdefault(split_named(str(name)) if len(data) > 1 else "train", []).append(rows)
    elif data is not None:
        parts["train"] = [data]
    parts |= {split: [rows] for split, rows in (("validation", validation), ("heldout", heldout)) if rows is not None}
    if parts and "train" not in parts:
        raise UserError("data: there are no rows to train on")
    paths = [f"task.{_KEYS[split]}={quoted(str(_saved(out, split, tables)))}" for split, tables in parts.items()]
    return ["task=file", *paths] if paths else []


def _is_table(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(row, Mapping) and "role" not in row for row in value)
    return isinstance(value, pd.DataFrame) or hasattr(value, "column_names")


def _saved(out: Path, split: str, tables: Sequence[Any]) -> Path:
    """Under its checksum, so that other rows never replace those of an earlier run."""
    records = (row for table in tables for row in _records(table))
    content = "".join(json.dumps(row, default=_plain) + "\n" for row in records).encode()
    path = out.resolve() / "data" / f"{split}-{hashlib.sha256(content).hexdigest()[:12]}.jsonl"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    except OSError as error:
        raise UserError(f"out: cannot write {path}: {error.strerror}") from error
    return path


def _records(table: Any) -> Iterable[Any]:
    if isinstance(table, str | Path | Mapping):
        raise UserError("data: give a list of rows, a Dataset or a DataFrame. A file is named by task.path")
    if isinstance(table, pd.DataFrame):
        return table.astype(object).where(table.notna(), None).to_dict("records")
    return (row for batch in table.iter(1024) for row in _rows_in(batch)) if hasattr(table, "features") else table


def _rows_in(columns: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date | Decimal):
        return str(value)
    raise UserError(f"data: a row holds a {type(value).__name__}. Use text, numbers, lists and mappings")


@contextmanager
def given_rewards(
    rewards: Reward | Sequence[Reward], weights: Sequence[float] | None, overrides: Sequence[str]
) -> Iterator[list[str]]:
    """The overrides that name them, for as long as the block lasts."""
    rewards = [rewards] if isinstance(rewards, str) or not isinstance(rewards, Sequence) else rewards
    functions: dict[str, Reward] = {}
    settings = []
    for reward in rewards:
        if isinstance(reward, str):
            settings.append(reward)
        else:
            name = _name_of(reward)
            name = f"{name}_{len(settings) + 1}" if name in functions else name
            functions[name] = reward
            settings.append(f"{GIVEN.__name__}:{name}")
    if functions and any(re.match(r"hydra/launcher=(?!(?:pack|basic)$)", each) for each in overrides):
        raise UserError("rewards: another process cannot be handed a function. Name it as 'file.py:function'")
    found = [f"task.rewards=[{','.join(map(quoted, settings))}]"] if settings else []
    if weights is not None:
        found.append(f"task.reward_weights=[{','.join(str(float(weight)) for weight in weights)}]")
    vars(GIVEN).update(functions)
    try:
        yield found
    finally:
        for name in functions:
            delattr(GIVEN, name)


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"\W", "", name).strip("_") or "reward"
