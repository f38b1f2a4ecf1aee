"""Turns what a path setting names into rows: a file, a folder or glob of shards, or a Hugging Face dataset.

A file or dataset split whose name says `test` or `validation` stays apart, so that it is never trained on.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cache import file_version
from harness.errors import UserError, first_line
from harness.records import Split
from harness.tasks.datafile import MOST_BYTES, Row, check_rows, is_table, read_rows, rows_of_records

_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "heldout"), "heldout"),
}
_SAVED_DATASET = ("dataset_dict.json", "state.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?")
_PATTERN = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Table:
    """Equal for as long as its files stay as they are."""

    key: str
    name: str
    subset: str | None
    files: tuple[Path, ...]
    versions: tuple[object, ...]
    is_dataset: bool

    def rows(self, header: Collection[str], encoding: str | None) -> dict[Split, list[Row]]:
        """Those that name no split count as `train`."""
        parts: dict[Split, list[Row]] = defaultdict(list)
        if self.is_dataset:
            for name, records in _dataset_records(self).items():
                rows = list(rows_of_records(f"{self.name} {name}".strip(), records))
                parts[split_named(name)] += check_rows(rows, f"{self.key}: {self.name}", header)
        else:
            for file, split in zip(self.files, _splits_of(self.files), strict=True):
                parts[split] += read_rows(file, self.key, header, encoding)
        return parts


def find_table(key: str, name: str, subset: str | None) -> Table:
    path = Path(name).expanduser()
    if path.is_dir():
        files = _visible(path.rglob("*"), path)
        card = path / "README.md"
        has_card = card.is_file() and re.search(rb"(?m)^configs:", card.read_bytes())
        is_dataset = bool(has_card or any((path / each).is_file() for each in _SAVED_DATASET))
    elif not path.exists() and _PATTERN.search(name):
        files = _visible(map(Path, glob.glob(str(path), recursive=True)), None)  # noqa: PTH207
        is_dataset = False
    else:
        is_dataset = not path.exists() and not is_table(path) and bool(_HUB_NAME.fullmatch(name))
        return _table(key, name, subset, [] if is_dataset else [path], is_dataset)
    files = files if is_dataset else [file for file in files if is_table(file)]
    if not files:
        raise UserError(f"{key}: {name} holds no .jsonl, .json, .csv, .tsv or .parquet file")
    if not is_dataset and sum(file.stat().st_size for file in files) > MOST_BYTES:
        raise UserError(f"{key}: {name} holds more than the limit of {MOST_BYTES // 2**20} MB")
    return _table(key, str(path), subset, files, is_dataset)


def _table(key: str, name: str, subset: str | None, files: list[Path], is_dataset: bool) -> Table:
    return Table(key, name, subset, tuple(files), tuple(map(file_version, files)), is_dataset)


def _visible(paths: Any, folder: Path | None) -> list[Path]:
    """Without what version control, editors and Spark leave beside the data."""
    return sorted(
        path
        for path in paths
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in (path.relative_to(folder).parts if folder else [path.name]))
    )


def _splits_of(files: tuple[Path, ...]) -> list[Split]:
    """By the words in which the files' paths differ, so that a folder called `test-data` decides nothing."""
    words = [re.findall("[a-z]+", str(file).lower()) for file in files]
    shared = next((index for index, own in enumerate(zip(*words, strict=False)) if len(set(own)) > 1), None)
    shared = min(map(len, words)) if shared is None else shared
    return [split_named(" ".join(own[shared:])) for own in words]


def split_named(name: str) -> Split:
    named = [_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _WORDS]
    return named[-1] if named else "train"


def _dataset_records(table: Table) -> dict[str, list[dict[str, Any]]]:
    import datasets

    is_saved = any(Path(table.name, each).is_file() for each in _SAVED_DATASET)
    try:
        loaded = datasets.load_from_disk(table.name) if is_saved else datasets.load_dataset(table.name, table.subset)
    except Exception as error:  # the hub, the network and each file format have their own classes
        what = "cannot load" if table.files else "there is no file or folder, and no dataset to be had, called"
        hint = ". Name a subset with task.subset" if "config" in str(error).lower() else ""
        raise UserError(f"{table.key}: {what} {table.name}: {first_line(error)}{hint}") from error
    parts = loaded if isinstance(loaded, dict) else {"": loaded}
    if sum(part.data.nbytes for part in parts.values()) > MOST_BYTES:
        raise UserError(f"{table.key}: {table.name} holds more than the limit of {MOST_BYTES // 2**20} MB")
    return {str(name): part.with_format("arrow")[:].to_pylist() for name, part in parts.items()}
