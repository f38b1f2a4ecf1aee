"""The run folder: the truth behind W&B and the report. docs/reference/run-folder.md has each file."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from harness.cache import atomic_write
from harness.errors import UserError

FORMAT = 1
TABLES = ("rollouts", "specs", "ledger", "steps", "evals", "votes", "gate")
CONTEST = "compare.json"
"""In the `out` of `harness compare`, whose search runs lie in the folder SEARCH."""
SEARCH = "search"
_IN_EVERY_RUN = TABLES[:5]
_BLOCK_BYTES = 2**20
_OUTCOME = ("finished", "steps", "halted", "error", "traceback", "diverged")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _lines(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes from writing the run at `path`. The lock goes with the process, however that ends."""
    lock = FileLock(path.parent / ".locks" / path.name)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"out: another process is writing {path}") from error
    except OSError as error:
        raise UserError(f"out: cannot write in {path.parent}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def check_writable(path: Path) -> None:
    """Says, before a model has loaded, that a run could not be written at `path`. Creates nothing that lasts."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.exists(folder))  # noqa: PTH110
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(f"out: cannot write in {nearest}: {error.strerror}") from error
    if nearest == path:
        with locked(path):
            pass


def _parse(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{where} is not valid JSON: {error}") from error


def read_table(run: Path, table: str, *, is_closed: bool, start: int = 0) -> Iterator[dict[str, Any]]:
    """From the byte `start`. Unless the run is closed, a table may be missing and its last line half written."""
    path = run / f"{table}.jsonl"
    if not path.is_file():
        if is_closed and table in _IN_EVERY_RUN:
            raise UserError(f"{path} is missing")
        return
    with path.open("rb") as file:
        file.seek(start)
        first_number = 1
        while lines := file.readlines(_BLOCK_BYTES):
            whole = {
                number: line
                for number, line in enumerate(lines, first_number)
                if line.strip() and (is_closed or line.endswith(b"\n"))
            }
            try:
                rows = json.loads(b"[" + b",".join(whole.values()) + b"]")
            except ValueError:  # again line by line, to name the one at fault
                rows = [_parse(line, f"{path} line {number}") for number, line in whole.items()]
            yield from rows
            if not lines[-1].endswith(b"\n"):  # whatever comes next is the rest of that line
                return
            first_number += len(lines)


def flat(row: Mapping[str, Any], prefix: str = "", separator: str = "/") -> Iterator[tuple[str, Any]]:
    """A row's cells, with nested ones named as in `losses/sft`."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from flat(value, prefix + key + separator, separator)
        else:
            yield prefix + key, value


def run_folders(folder: str | Path) -> list["RunFolder"]:
    """Every run below the folder, finished or not. A comparison's search counts only where it is all there is."""
    runs = [RunFolder(file.parent) for file in sorted(Path(folder).resolve().rglob("run.json"))]
    if not runs:
        raise UserError(f"{folder} holds no run folders")
    return [run for run in runs if not run.is_of_search] or runs


class RunFolder:
    """Reads what is there, and writes nothing until `begin`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.description: dict[str, Any] = {}
        if (file := path / "run.json").is_file():
            self.description = _parse(file.read_bytes(), str(file))
            if not isinstance(self.description, dict) or self.description.get("format") != FORMAT:
                raise UserError(f"{file} is not in a format that this version of the harness reads")

    @property
    def status(self) -> str | None:
        return self.description.get("status")

    @property
    def is_of_search(self) -> bool:
        return self.path.parent.name == SEARCH and (self.path.parent.parent / CONTEST).is_file()

    @property
    def stop_request(self) -> Path:
        """While this file exists, the run ends at its next step, and is not taken up again."""
        return self.path / "stop"

    @property
    def is_held(self) -> bool:
        return self.status == "stopped" and self.stop_request.exists()

    @property
    def has_diverged(self) -> bool:
        return "diverged" in self.description

    @property
    def last_finish(self) -> dict[str, Any] | None:
        """Its `steps` when it last finished, and those `asked` for. That result stands while it is being extended."""
        if self.status != "finished":
            return self.description.get("last_finish")
        return {"steps": self.description["steps"], "asked": self.description["config"]["train"]["steps"]}

    def begin(self, description: Mapping[str, Any], step: int, sizes: Mapping[str, int]) -> None:
        """Marks the run as running, with each table cut back to its size at the point that it goes on from."""
        self.path.mkdir(parents=True, exist_ok=True)
        kept: dict[str, Any] = {
            key: self.description[key] for key in ("started", "position", "notes") if key in self.description
        }
        kept["last_finish"] = None if "served" in description else self.last_finish
        earlier = {key: value for key, value in self.description.items() if key not in _OUTCOME}
        self.description = {"format": FORMAT, "notes": [], **earlier, **description, **kept}
        self.describe(status="running")
        for table in TABLES:
            with self._table(table).open("ab") as file:
                file.truncate(self._end_of_evals(step) if sizes and table == "evals" else sizes.get(table, 0))
        for draft in self.path.rglob(".*.tmp"):
            draft.unlink()

    def _end_of_evals(self, step: int) -> int:
        """In bytes. Regrading lengthens the table, so a checkpoint's size for it is only a lower bound."""
        with self._table("evals").open("rb") as file:
            kept = takewhile(lambda line: line.endswith(b"\n") and json.loads(line)["step"] <= step, file)
            return sum(map(len, kept))

    def rewrite_evals(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with atomic_write(self._table("evals")) as file:
            file.write(_lines(rows).encode())
            file.flush()
            os.fsync(file.fileno())

    def describe(self, **changes: Any) -> None:
        self.description |= changes
        with atomic_write(self.path / "run.json") as file:
            file.write(json.dumps(self.description, indent=2).encode() + b"\n")

    def note(self, *notes: str) -> None:
        if new := [note for note in notes if note not in self.description["notes"]]:
            self.describe(notes=[*self.description["notes"], *new])

    def _table(self, table: str) -> Path:
        return self.path / f"{table}.jsonl"

    def append(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        if lines := _lines(rows):
            with self._table(table).open("a", encoding="utf-8") as file:
                file.write(lines)

    def rows(self, table: str, start: int = 0) -> Iterator[dict[str, Any]]:
        return read_table(self.path, table, is_closed=False, start=start)

    def last_rows(self, table: str, size: int) -> list[dict[str, Any]]:
        """The whole ones in the table's last `size` bytes."""
        with self._table(table).open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return list(self.rows(table, start + len(file.readline()) if start else 0))

    def new_rows(self, table: str, start: int) -> tuple[list[dict[str, Any]], int]:
        """The whole ones from the byte `start`, and where they end."""
        with self._table(table).open("rb") as file:
            file.seek(start)
            lines = [line for line in file if line.endswith(b"\n")]
        return [_parse(line, str(self._table(table))) for line in lines], start + sum(map(len, lines))

    def sizes(self) -> dict[str, int]:
        return {table: self._table(table).stat().st_size if self._table(table).exists() else 0 for table in TABLES}

    def flush_to_disk(self) -> None:
        for table in TABLES:
            with self._table(table).open("ab") as file:
                os.fsync(file.fileno())
