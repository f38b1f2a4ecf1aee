"""Reads a user's table of JSONL, JSON, CSV or Parquet, gzipped or not. Values stay as they were typed."""

import csv
import gc
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from harness.errors import UserError

MOST_BYTES = 2**30
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d{1,2})?")


class _Typed(float):
    """A JSON number that remembers its spelling: 1.50, or 1e3."""

    def __init__(self, text: str) -> None:
        self.text = text


_JSON = json.JSONDecoder(parse_float=_Typed)


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """The file and line, for messages."""
    cells: dict[str, Any]
    """By `column_key`."""
    record: dict[str, Any]
    """As `datasets` would give it to a reward function: under the file's own names, and a CSV's numbers as numbers."""
    separator: str = ""

    def has(self, column: str) -> bool:
        return column_key(column) in self.cells or self.value(column) is not None

    def value(self, column: str) -> Any:
        """`a.b` is the column of that name, or else the field `b` of the column `a`."""
        if (key := column_key(column)) in self.cells:
            return self.cells[key]
        value: Any = self.cells
        for name in key.split("."):
            if not isinstance(value, dict):
                return None
            value = (
                value[name] if name in value else next((value[own] for own in value if column_key(own) == name), None)
            )
        return value

    def text(self, column: str) -> str | None:
        return as_text(self.value(column))

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {problem}")


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """While many rows are made, it would walk them again and again and find nothing to free."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def as_text(value: object) -> str | None:
    """A list or mapping comes as JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, _Typed):
        return value.text
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value != value else str(value)  # pandas writes a missing number as NaN


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    return name.strip().casefold()


def read_bytes(path: Path, key: str) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if path.stat().st_size > MOST_BYTES or len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise UserError(f"{key}: {path} holds more than the limit of {MOST_BYTES // 2**20} MB")
            return data
    except (EOFError, OSError, zlib.error) as error:
        raise UserError(f"{key}: cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_rows(path: Path, key: str, header: Collection[str], encoding: str | None = None) -> list[Row]:
    """`header` names columns that the table must have. `key` is the config key that gave the path."""
    kind = _kind(path)
    data = read_bytes(path, key)
    if kind == ".parquet":
        rows = list(_parquet_rows(path, data))
    elif kind in (".jsonl", ".ndjson", ".json"):
        rows = list(_json_rows(path, _decode(path, data, encoding)))
    elif kind in (".csv", ".tsv", ".txt"):
        rows = list(_csv_rows(path, _decode(path, data, encoding), header))
        _read_numbers(rows)
    else:
        raise UserError(f"{key}: {path} must end in .jsonl, .json, .csv, .tsv or .parquet. Save a workbook as CSV")
    return check_rows(rows, f"{key}: {path}", header)


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    return _kind(path) in _TABLES


def check_rows(rows: list[Row], source: str, header: Collection[str]) -> list[Row]:
    if not rows:
        raise UserError(f"{source} has no rows")
    for column in header:
        if not any(row.has(column) for row in rows):
            raise rows[0].error(f"there is no column {column!r}, only {', '.join(map(repr, rows[0].cells))}")
    return rows


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or json.detect_encoding(data))
    except LookupError as error:
        raise UserError(f"task.encoding: {error}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path} line {line}: the text is not {encoding or 'UTF-8'}. Save it as UTF-8 (in Excel, as CSV UTF-8), "
            "or for a task file name its encoding, as in task.encoding=cp1252"
        ) from error


def _row(place: str, record: Any) -> Row:
    if not isinstance(record, dict):
        raise UserError(f"{place}: a row must be an object with named columns")
    cells = record if _are_keys(tuple(record)) else {column_key(name): value for name, value in record.items()}
    if len(cells) < len(record):
        raise UserError(f"{place}: two columns differ only in letter case or spacing")
    return Row(place, cells, record)


@lru_cache(maxsize=256)
def _are_keys(names: tuple[str, ...]) -> bool:
    return all(name == column_key(name) for name in names)


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """Objects one after another, or in one array, on any number of lines."""
    in_array = text.lstrip().startswith("[")
    gap = re.compile(r"[\s,\ufeff]*")
    position = text.index("[") + 1 if in_array else 0
    counted = 0
    line = 1
    while (position := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if in_array and text[position] == "]":
            in_array = False
            position = position + 1
            continue
        line = line + text.count("\n", counted, position)
        counted = position
        try:
            record, position = _JSON.raw_decode(text, position)
        except (RecursionError, ValueError) as error:
            raise UserError(f"{path} line {line}: the row is not valid JSON: {error}") from error
        yield _row(f"{path} line {line}", record)
    if in_array:
        raise UserError(f"{path} line {line}: the file ends before its list does")


def _csv_rows(path: Path, text: str, header: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(MOST_BYTES)
    wanted = {column_key(name) for name in header}
    lines = io.StringIO(text, newline="")
    opening = list(islice(lines, _ROWS_ABOVE_HEADER))
    candidates = [
        (number, separator, [column_key(cell) for cell in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(opening, 1)
        for separator in _SEPARATORS
    ]
    headers = [candidate for candidate in candidates if wanted <= set(candidate[2])]
    if not headers:
        if text.strip():
            widest = max((cells for *_, cells in candidates[: 5 * len(_SEPARATORS)]), key=len)
            raise UserError(f"{path}: no header row names {' and '.join(map(repr, header))}. It has {widest}")
        return
    above, separator, columns = min(headers, key=lambda found: (found[0], -len(found[2])))
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise UserError(f"{path} line {above}: the column {repeated[0]!r} is there twice")
    names = [cell.strip() for cell in next(csv.reader([opening[above - 1]], delimiter=separator))]
    lines.seek(0)
    reader = csv.reader(islice(lines, above, None), delimiter=separator, strict=True, skipinitialspace=True)
    while True:
        place = f"{path} line {above + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UserError(f"{place}: a quote is unclosed or stray ({error})") from error
        if cells is None:
            return
        if any(map(str.strip, cells[len(columns) :])):
            raise UserError(f"{place}: it has more cells than the header. Quote any text with {separator!r} in it")
        if any(map(str.strip, cells)):
            cells = [cell.replace("\r\n", "\n") for cell in cells] + [""] * len(columns)
            record = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            yield Row(place, dict(zip(columns, cells, strict=False)), record, separator)


def _read_numbers(rows: Sequence[Row]) -> None:
    """In the records of columns that hold nothing else. 007 is text. An empty cell becomes None."""
    for name in list(rows[0].record) if rows else ():
        cells = [row.record[name] for row in rows]
        kinds: tuple[tuple[re.Pattern[str], Any], ...] = ((_INTEGER, int), (_DECIMAL, _Typed))
        kind = next((kind for form, kind in kinds if all(map(form.fullmatch, filter(None, cells)))), str)
        for row, cell in zip(rows, cells, strict=True):
            row.record[name] = kind(cell) if cell else None


def _parquet_rows(path: Path, data: bytes) -> Iterator[Row]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        if sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)) > MOST_BYTES:
            raise UserError(f"{path} holds more than the limit of {MOST_BYTES // 2**20} MB")
        records = file.read().to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error
    return rows_of_records(str(path), records)


def rows_of_records(source: str, records: Iterable[dict[str, Any]]) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        if any(value is not None for value in record.values()):
            yield _row(f"{source} row {number}", record)
