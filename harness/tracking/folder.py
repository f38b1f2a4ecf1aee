"""The run folder: the truth from which W&B and the report are derived. docs/run-folder.md describes each file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.errors import UserError

FORMAT = 1
TABLES = ("rollouts", "specs", "ledger", "steps", "evals")


class RunFolder:
    def __init__(self, path: Path, description: Mapping[str, Any]) -> None:
        self.path = path
        try:
            path.mkdir(parents=True)
        except OSError as error:
            raise UserError(f"out: cannot create {path}: {error.strerror}") from error
        for table in TABLES:
            (path / f"{table}.jsonl").touch()
        self.description: dict[str, Any] = {"format": FORMAT, "status": "running", "notes": []}
        self.describe(**description)

    def describe(self, **changes: Any) -> None:
        """Updates run.json, atomically."""
        self.description |= changes
        draft = self.path / "run.json.tmp"
        draft.write_text(json.dumps(self.description, indent=2) + "\n", encoding="utf-8")
        draft.replace(self.path / "run.json")

    def note(self, *notes: str) -> None:
        if new := [note for note in notes if note not in self.description["notes"]]:
            self.describe(notes=[*self.description["notes"], *new])

    def append(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        with (self.path / f"{table}.jsonl").open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))

    def rows(self, table: str) -> Iterator[dict[str, Any]]:
        with (self.path / f"{table}.jsonl").open(encoding="utf-8") as file:
            yield from map(json.loads, file)
