"""Loads the tables of `task=file` into three splits that share no prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from harness.errors import UserError
from harness.records import Split, Task
from harness.tasks.datafile import Row, without_garbage_collection
from harness.tasks.splits import Splits, prompt_key, split_tasks
from harness.tasks.tables import Table
from harness.tasks.task_rows import first_without_plain_answer, task_of
from harness.wording import counted

VERLS_ANSWER = "reward_model.ground_truth"
_VERLS_DOMAIN = "data_source"


@dataclass(frozen=True, kw_only=True)
class Reading:
    tables: tuple[tuple[Split, Table], ...]
    names: tuple[tuple[str, str | None], ...]
    verifier: str
    encoding: str | None
    seed: int
    heldout_fraction: float
    validation_fraction: float
    drop_overlap: bool
    has_rewards: bool


@dataclass(frozen=True)
class Loaded:
    splits: Splits
    has_fixed_heldout: bool
    notes: list[str]


Placed = list[tuple[Task, Row]]


@lru_cache(maxsize=4)  # a sweep's runs share one reading
@without_garbage_collection()
def load(reading: Reading) -> Loaded:
    notes: list[str] = []
    rows = _rows_by_split(reading, notes)
    columns = _columns([row for own in rows.values() for row in own], reading, notes)
    parts: dict[Split, Placed] = {}
    ids: set[str] = set()
    for split, own in rows.items():
        parts[split] = _tasks(own, split, columns, reading.verifier, ids)
    if len(parts) > 1:
        parts = _kept_apart(parts, reading.drop_overlap, notes)
    tasks = {split: [task for task, _ in own] for split, own in parts.items()}
    splits = split_tasks(
        tasks.pop("train"),
        seed=reading.seed,
        heldout=0 if "heldout" in tasks else reading.heldout_fraction,
        validation=0 if "validation" in tasks else reading.validation_fraction,
    )
    for split, fixed in tasks.items():  # shuffled, so that the first few are a fair sample
        splits[split] = split_tasks(fixed, seed=reading.seed, heldout=0, validation=0)["train"]
    return Loaded(splits, "heldout" in parts, notes)


def _rows_by_split(reading: Reading, notes: list[str]) -> dict[Split, list[Row]]:
    """`train` comes first, and is all that no fixed split has."""
    # A column that the user has named must be there.
    header = [name for role, name in reading.names if name and (role == "prompt" or name != role)]
    rows: dict[Split, list[Row]] = {}
    for split, table in reading.tables:
        parts = table.rows(header, reading.encoding)
        if len(parts) == 1:
            parts = {split: next(iter(parts.values()))}
        if split not in parts:
            raise UserError(f"{table.key}: {table.name} has parts for {' and '.join(parts)}, and none for {split}")
        if split == "train":
            rows = {split: parts[split]} | parts
        else:
            if split in rows:
                notes.append(f"the {split} part of task.path is unused, since {table.key} is given")
            rows[split] = parts[split]
    return rows


def _columns(rows: Sequence[Row], reading: Reading, notes: list[str]) -> dict[str, str]:
    """The column of each role that the table fills."""
    names = dict(reading.names)
    layouts = list({tuple(row.cells): row for row in rows}.values())
    # A name with a point in it was checked with the header.
    columns = {role: name for role, name in reading.names if name and (name != role or _has(layouts, name))}
    if names["answer"] and "answer" not in columns and rows[0].has(VERLS_ANSWER):
        columns["answer"] = VERLS_ANSWER
    is_mixed = _has(layouts, _VERLS_DOMAIN) and len({row.text(_VERLS_DOMAIN) for row in rows}) > 1
    if names["domain"] and "domain" not in columns and is_mixed:
        columns["domain"] = _VERLS_DOMAIN
    if reading.has_rewards and reading.verifier == "auto" and "answer" in columns:
        for_a_model = (row for row in rows[:1] if row.text("reward_model.style") == "model")
        if odd := first_without_plain_answer(rows, columns["answer"]) or next(for_a_model, None):
            column = columns.pop("answer")
            notes.append(f"{column} is no plain answer at {odd.place}, so replies are graded by their reward alone")
    return columns


def _has(rows: Sequence[Row], column: str) -> bool:
    return any(row.has(column) for row in rows)


def _tasks(rows: Sequence[Row], split: Split, columns: Mapping[str, str], verifier: str, taken: set[str]) -> Placed:
    """Where an id is `taken` by another split, as when each file counts from 0, all ids get their split's name."""
    by_id: dict[str, tuple[Task, Row]] = {}
    for number, row in enumerate(rows, 1):
        task = task_of(row, f"row-{number}", columns, verifier)
        if task.id in by_id:
            raise row.error(f"the id {task.id!r} is already that of {by_id[task.id][1].place}")
        by_id[task.id] = task, row
    placed = list(by_id.values())
    if not taken.isdisjoint(by_id):
        placed = [(replace(task, id=f"{split}/{task.id}"), row) for task, row in placed]
    taken.update(task.id for task, _ in placed)
    return placed


def _kept_apart(parts: Mapping[Split, Placed], drop_overlap: bool, notes: list[str]) -> dict[Split, Placed]:
    kept: dict[Split, Placed] = {}
    taken: dict[str, tuple[Split, Row]] = {}
    in_order: tuple[Split, ...] = ("heldout", "validation", "train")
    for split in (split for split in in_order if split in parts):
        kept[split] = [(task, row) for task, row in parts[split] if prompt_key(task.prompt) not in taken]
        if count := len(parts[split]) - len(kept[split]):
            task, row = next((task, row) for task, row in parts[split] if prompt_key(task.prompt) in taken)
            other, twin = taken[prompt_key(task.prompt)]
            overlap = f"{row.place} has the prompt of {twin.place}, which is in the {other} split"
            if not drop_overlap:
                raise UserError(
                    f"task: {overlap}. The {split} split has {counted(count, 'such row')}. "
                    "Remove them, or leave them out with task.drop_overlap=true"
                )
            notes.append(f"the {split} split is without {counted(count, 'row')} that another split has: {overlap}")
        taken |= {prompt_key(task.prompt): (split, row) for task, row in kept[split]}
    return kept
