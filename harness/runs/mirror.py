"""Mirrors run folders to W&B, live or later, by reading their files. A failure here is noted, and never stops a run.

A run keeps one W&B id, and each step is one row at that step. Mirroring again therefore adds only what is missing.
"""

import hashlib
import io
import json
import logging
import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import wandb

from harness.config import WandbConfig
from harness.runs.folder import RunFolder, run_folders
from harness.runs.measures import measures

log = logging.getLogger(__name__)
# Or W&B's library reports its use and its errors to the server, even when every run is offline.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

DEFAULT_PROJECT = "rlvr-harness"
_ENTRY_COLUMNS = ("task_id", "sample", "objective", "weight", "divisor", "advantage", "context", "target", "avoid")
_DROP_COLUMNS = ("step", "task_id", "sample", "objective", "reason", "weight")
_VOTE_COLUMNS = ("step", "task_id", "sizes", "kind", "label", "reason", "label_correct")
_SERVER_TIMEOUT_SECONDS = 60
_LONGEST_NAME = 128
_LONGEST_JOB_TYPE = 64
_MOST_DELETIONS = 10


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _shortened(name: str, limit: int) -> str:
    """Within one of W&B's limits, and still distinct."""
    if len(name.encode()) <= limit:
        return name
    suffix = f"~{_digest(name)[:8]}"
    return name.encode()[: limit - len(suffix)].decode(errors="ignore") + suffix


def run_id(folder: RunFolder) -> str:
    """The same on any machine, wherever the folder is."""
    about = folder.description
    return str(about.get("wandb", {}).get("id") or _digest(about["started"], about["config"]))


def group_of(out: Path) -> str:
    return _shortened(wandb.setup().settings.run_group or out.resolve().name, _LONGEST_NAME)


def may_send_text(folder: RunFolder) -> bool:
    """A server's prompts and replies are its users', and stay on the machine unless they ask otherwise."""
    return "served" not in folder.description or bool(folder.description["config"]["wandb"]["served_text"])


def history(folder: RunFolder, read: Mapping[str, int] | None = None) -> dict[int, dict[str, Any]]:
    """W&B's rows by step, from the tables past the bytes already `read`. They hold numbers alone."""
    steps, evals = (folder.rows(table, (read or {}).get(table, 0)) for table in ("steps", "evals"))
    return measures(folder.description["config"]["arm"]["weights"], steps, evals)


class SweepMirror:
    """The W&B runs of one sweep."""

    def __init__(self, out: Path, *, offline: bool = False, may_go_offline: bool = True) -> None:
        self._may_go_offline = may_go_offline
        self._announced = False
        self._shown = out
        self._out = out.resolve()
        self.why_offline: str | None = "its runs are" if offline else None

    def open(self, folder: RunFolder, config: WandbConfig) -> "RunMirror":
        mirror = RunMirror(folder)
        with mirror.guard():
            about = folder.description
            # The method's label is not known yet in a live run, so seeds are grouped by their folders' names.
            settings = about["config"] | {"variant": folder.path.name.rpartition("-seed")[0] or about["arm"]}
            run = self._start(config, folder.note, run_id(folder), folder.path.name, about["arm"], settings)
            if run is not None:
                mirror.attach(run)
        return mirror

    def log_results(self, config: WandbConfig) -> bool:
        """The report's tables, as one more run of the sweep's group."""
        try:
            first = min(run_folders(self._out), key=_seniority)
            run = self._start(config, lambda _: None, _digest("results", run_id(first)), "results", "report", {})
            if run is not None:
                texts = {name: (self._out / "report" / f"{name}.csv").read_text("utf-8") for name in _REPORT_TABLES}
                with run:
                    if run.summary.get("digest") != _digest(texts):  # type: ignore[no-untyped-call]
                        _stage_in(self._out)
                        run.log({key: table for name in texts for key, table in _csv_tables(name, texts[name]).items()})
                        run.summary["digest"] = _digest(texts)
        except Exception as error:
            log.warning("W&B failed to take the result table: %s", error)
            return False
        return True

    def sync_hint(self) -> str:
        folder = shlex.quote(str(self._shown))
        return f"W&B ran offline. To upload: harness sync {folder} (or: wandb sync {folder}/wandb/offline-run-*)"

    def _start(self, config: WandbConfig, note: Callable[[str], None], *about: Any) -> wandb.Run | None:
        mode = config.mode or wandb.setup().settings.mode
        if mode == "disabled":
            return None
        if mode not in ("offline", "dryrun"):
            if self.why_offline is None:
                try:
                    if wandb.login(prompt=False, verify=False):
                        return self._init_online(config, mode, note, *about)
                    self.why_offline = "not logged in"
                except wandb.Error as error:
                    if not self._may_go_offline:
                        raise
                    self.why_offline = str(error)
                    log.warning("W&B goes offline: %s", error)
            note(f"W&B is offline: {self.why_offline}")
        return self._init(config, "offline", *about)

    def _init_online(
        self, config: WandbConfig, mode: Any, note: Callable[[str], None], id: str, *about: Any
    ) -> wandb.Run:
        """W&B never frees the id of a deleted run, so that run's successor gets an id derived from it."""
        for _ in range(_MOST_DELETIONS):
            try:
                run = self._init(config, mode, id, *about)
            except wandb.Error as error:
                wandb.setup().ensure_service().inform_finish(run_id=id)  # or the id stays in use
                if "deleted" not in str(error):
                    raise
                note(f"W&B's run {id} was deleted there, and is uploaded anew")
                id = _digest(id, "after deletion")
            else:
                if not self._announced:
                    log.info("W&B gets the config, curves and token ids of what is trained on, in %s", run.project)
                self._announced = True
                return run
        raise wandb.Error(f"the run was deleted {_MOST_DELETIONS} times")

    def _init(self, config: WandbConfig, mode: Any, id: str, name: str, kind: str, settings: Any) -> wandb.Run:
        environment = wandb.setup().settings
        if mode == "offline":  # an offline run cannot be resumed, so it is written anew from the folder
            for stale in (self._out / "wandb").glob(f"offline-run-*-{id}"):
                shutil.rmtree(stale)
        run = wandb.init(
            id=id,
            resume=None if mode == "offline" else "allow",
            name=_shortened(name, _LONGEST_NAME),
            project=config.project or environment.project or DEFAULT_PROJECT,
            entity=config.entity,
            group=group_of(self._out),
            job_type=_shortened(kind, _LONGEST_JOB_TYPE),
            config=settings,
            allow_val_change=True,  # train.steps may have been raised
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
        run.define_metric("*", step_metric="step")
        return run


_REPORT_TABLES = ("results", "objectives")


def _seniority(folder: RunFolder) -> tuple[str, str]:
    return folder.description["started"], folder.path.name


class RunMirror:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.run: wandb.Run | None = None
        self._first_new_step = 0
        self._first_free_step = 0
        """Of W&B's own. It drops a row at a step that it has passed, so a row sent again shifts the later ones."""
        self.failure: str | None = None
        self._read: Mapping[str, int] = {}
        self._last_step = 0
        self._last_row: dict[str, Any] = {}

    def attach(self, run: wandb.Run) -> None:
        self.run = run
        if run.resumed:  # `run.step` is 0 until something is logged, so the summary has to tell
            summary = dict(run.summary)
            self._first_new_step = summary.get("step", -1) + 1
            self._first_free_step = max(summary.get("_step", -1) + 1, self._first_new_step)
        url = None if run.offline else run.url
        earlier = self._folder.description.get("wandb", {})
        has_tables = earlier.get("tables") if run.resumed and earlier.get("url") == url else None
        mode = "offline" if run.offline else "online"
        self._folder.describe(wandb={"id": run.id, "mode": mode, "url": url, "tables": has_tables})

    @property
    def _wandb_step(self) -> int:
        return self._first_free_step + max(0, self._last_step - self._first_new_step)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failure:
                self.failure = f"{type(error).__name__}: {error}"
                log.warning("W&B failed for %s, whose folder stays complete: %s", self._folder.path.name, error)
                with suppress(OSError):  # the disk may be what failed
                    self._folder.note(f"W&B failed: {self.failure}")

    def catch_up(self) -> None:
        """Logs the steps that the folder has gained."""
        if self.run is None:
            return
        with self.guard():
            rows = history(self._folder, self._read)
            self._read = self._folder.sizes()
            for step, row in sorted(rows.items()):
                self._last_row = self._last_row | row if step == self._last_row.get("step") else row
                self._last_step = max(self._last_step, step)
                if step >= self._first_new_step:
                    self.run.log(row, step=self._wandb_step)

    def finish(self) -> None:
        if self.run is None:
            return
        run = self.run
        self.run = None
        about = self._folder.description.get("wandb", {})
        contents = _digest(self._read)
        with self.guard():
            if self._last_row and may_send_text(self._folder) and about.get("tables") != contents:
                _stage_in(self._folder.path.resolve().parent)
                # With the last step's scores, which may have come after the server had that step.
                run.log(self._last_row | self._tables(), step=self._wandb_step)
        with self.guard():
            run.finish(exit_code=int(self._folder.status not in ("finished", "stopped")))
            if not self.failure:  # only now are the tables known to have arrived
                self._folder.describe(wandb=about | {"tables": contents})

    def _tables(self) -> dict[str, wandb.Table]:
        specs = [
            [spec["step"], spec["commit"], *(_cell(entry[column]) for column in _ENTRY_COLUMNS)]
            for spec in self._folder.rows("specs")
            for entry in spec["entries"]
        ]
        dropped = (row for row in self._folder.rows("ledger") if row["status"] == "dropped")
        drops = [[row[column] for column in _DROP_COLUMNS] for row in dropped]
        votes = [[_cell(row[column]) for column in _VOTE_COLUMNS] for row in self._folder.rows("votes")]
        tables = _tables("specs", ("step", "commit", *_ENTRY_COLUMNS), specs) | _tables("drops", _DROP_COLUMNS, drops)
        return tables | (_tables("votes", _VOTE_COLUMNS, votes) if votes else {})


def _stage_in(out: Path) -> None:
    # Tables are staged here, and an offline run cannot be synced without them.
    os.environ["WANDB_DATA_DIR"] = str(out / "wandb" / "data")


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value


def _csv_tables(name: str, text: str) -> dict[str, wandb.Table]:
    import pandas as pd

    table = pd.read_csv(io.StringIO(text), dtype={"arm": str}, keep_default_na=False, na_values=[""])
    return _tables(name, list(table.columns), table.astype(object).where(table.notna(), None).to_numpy().tolist())


def _tables(name: str, columns: Sequence[str], rows: list[Any]) -> dict[str, wandb.Table]:
    """In as many parts as it takes, since W&B cuts a longer table short."""
    limit = wandb.Table.MAX_ROWS
    return {
        f"tables/{name}{f'_{start // limit + 1}' if start else ''}": wandb.Table(
            list(columns), rows[start : start + limit]
        )
        for start in range(0, max(1, len(rows)), limit)
    }
