"""Mirrors run folders to W&B. A failure here is noted in run.json, and never stops a run."""

import json
import logging
import os
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from harness.config import WandbConfig
from harness.tracking.folder import RunFolder

log = logging.getLogger(__name__)

_ENTRY_COLUMNS = ("task_id", "sample", "objective", "weight", "divisor", "advantage", "context", "target", "avoid")
_DROP_COLUMNS = ("step", "task_id", "sample", "objective", "reason", "weight")
_SERVER_TIMEOUT_SECONDS = 60


class SweepMirror:
    """The W&B runs of one sweep."""

    def __init__(self, out: Path) -> None:
        self._shown, self._out = out, out.resolve()
        self._why_offline: str | None = None
        self._has_offline_runs = False

    def open(self, folder: RunFolder, config: WandbConfig) -> "RunMirror":
        mirror = RunMirror(folder)
        if config.mode != "disabled":
            with mirror.guard():
                mirror.run = self._start(folder, config)
        return mirror

    def sync_hint(self) -> str | None:
        if not self._has_offline_runs:
            return None
        return f"W&B ran offline. To upload: wandb sync {shlex.quote(str(self._shown / 'wandb'))}/offline-run-*"

    def _start(self, folder: RunFolder, config: WandbConfig) -> wandb.Run | None:
        mode = config.mode or wandb.setup().settings.mode
        if mode == "disabled":
            return None
        if mode not in ("offline", "dryrun"):
            if self._why_offline is None:
                try:
                    if wandb.login(prompt=False, verify=False):
                        return self._init(folder, config, mode)
                    self._why_offline = "not logged in"
                except wandb.Error as error:
                    self._why_offline = str(error)
                    log.warning("W&B goes offline: %s", error)
            folder.note(f"W&B is offline: {self._why_offline}")
        run = self._init(folder, config, "offline")
        self._has_offline_runs = True
        return run

    def _init(self, folder: RunFolder, config: WandbConfig, mode: Any) -> wandb.Run:
        environment = wandb.setup().settings
        run = wandb.init(
            id=uuid.uuid4().hex[:12],
            name=folder.path.name,
            project=config.project or environment.project or "rlvr-harness",
            entity=config.entity,
            group=environment.run_group or self._out.name,
            job_type=folder.description["arm"],
            config=folder.description["config"],
            dir=self._out,
            mode=mode,
            reinit="create_new",
            # A pack's runs share one process, so its console and system figures belong to none of them.
            settings=wandb.Settings(
                silent=True,
                console="off",
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
                disable_git=True,
                save_code=False,
                init_timeout=_SERVER_TIMEOUT_SECONDS,
                finish_timeout=_SERVER_TIMEOUT_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        # Our own x axis: W&B drops whatever is logged to an earlier step of its own.
        run.define_metric("*", step_metric="step")
        folder.describe(wandb={"id": run.id, "mode": mode, "url": None if run.offline else run.url})
        return run


class RunMirror:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.run: wandb.Run | None = None
        self._failed = False

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                log.warning("W&B failed for %s, whose folder stays complete: %s", self._folder.path.name, error)
                self._folder.note(f"W&B failed: {type(error).__name__}: {error}")
            self._failed = True

    def log(self, row: Mapping[str, Any]) -> None:
        if self.run is not None:
            with self.guard():
                self.run.log(dict(_flat(row)))

    def finish(self) -> None:
        run, self.run = self.run, None
        if run is None:
            return
        # Tables are staged here, and an offline run cannot be synced without them.
        os.environ["WANDB_DATA_DIR"] = str(self._folder.path.resolve().parent / "wandb" / "data")
        with self.guard():
            specs = [
                [spec["step"], spec["commit"], *(_cell(entry[column]) for column in _ENTRY_COLUMNS)]
                for spec in self._folder.rows("specs")
                for entry in spec["entries"]
            ]
            dropped = (row for row in self._folder.rows("ledger") if row["status"] == "dropped")
            drops = [[row[column] for column in _DROP_COLUMNS] for row in dropped]
            run.log(
                _tables("specs", ("step", "commit", *_ENTRY_COLUMNS), specs) | _tables("drops", _DROP_COLUMNS, drops)
            )
        with self.guard():
            run.finish(exit_code=int(self._folder.description["status"] != "finished"))


def _flat(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}/")
        elif value is not None:
            yield prefix + key, value


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value


def _tables(name: str, columns: Sequence[str], rows: list[Any]) -> dict[str, wandb.Table]:
    """In as many parts as it takes, since W&B cuts a longer table short."""
    limit = wandb.Table.MAX_ROWS
    return {
        f"tables/{name}{f'_{start // limit + 1}' if start else ''}": wandb.Table(
            list(columns), rows[start : start + limit]
        )
        for start in range(0, max(1, len(rows)), limit)
    }
