"""Trains runs that share a base model, as many at a time as fit, and closes their folders whatever happens."""

import json
import logging
import resource
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from harness.engine.engine import Engine
from harness.engine.hardware import peak_device_bytes
from harness.errors import UserError
from harness.identity import Description, differences
from harness.loop import train_pack
from harness.sweep.placement import Placed, has_work, refuse_changes
from harness.tracking import provenance
from harness.tracking.folder import RunFolder, locked, now
from harness.tracking.mirror import RunMirror, SweepMirror
from harness.training.checkpoints import Checkpoint, resume_points
from harness.training.context import check_fits
from harness.training.evaluation import Evaluator
from harness.training.regrading import is_graded_differently, regrade
from harness.training.run import Run

log = logging.getLogger(__name__)

_SPARE_FILES = 96
_FILES_PER_RUN = 4
"""Its lock, and what W&B holds open."""


def train_on_one_model(group: Sequence[Placed]) -> None:
    """Does whatever is left of these runs, so it can be called again after any interruption."""
    engine = Engine(group[0].setup.config)
    log.info("%(name)s on %(device)s in %(dtype)s", engine.description)
    for setup in {repr((run.setup.config.task, run.setup.config.sampling)): run.setup for run in group}.values():
        check_fits(
            engine.tokenizer, engine.context_tokens, setup.source.all_tasks(), setup.config.sampling.max_new_tokens
        )
    todo = {}
    descriptions = {}
    for placed in group:
        with locked(placed.path):
            folder = RunFolder(placed.path)
            if has_work(placed):
                todo[folder] = placed
                place = {"position": placed.position, "siblings": placed.siblings}
                descriptions[folder] = describe(folder, placed.description, engine) | place
            _bring_to_one_grader(folder, placed, engine, goes_on=folder in todo)
    points = resume_points({folder: placed.setup.config.train.steps for folder, placed in todo.items()})
    evaluator = Evaluator(engine)
    mirrors = {out: SweepMirror(out) for out in {folder.path.parent for folder in todo}}
    for pack in _packs(points, min(engine.pack_size, _runs_that_can_be_open())):
        if point := points[pack[0]]:
            log.info("Going on from step %d", point.step)
        with _locking(pack), closing_folders(engine) as opened:
            runs = []
            for folder in pack:
                setup = todo[folder].setup
                opened[folder] = RunMirror(folder)
                begin(folder, descriptions[folder], points[folder])
                opened[folder] = mirrors[folder.path.parent].open(folder, setup.config.wandb)
                runs.append(Run(setup, engine, folder, opened[folder], points[folder]))
            train_pack(engine, evaluator, runs)


def _runs_that_can_be_open() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else max(1, (limit - _SPARE_FILES) // _FILES_PER_RUN)


@contextmanager
def _locking(pack: Sequence[RunFolder]) -> Iterator[None]:
    """One pack at a time, since each lock is an open file."""
    with ExitStack() as locks:
        for folder in pack:
            locks.enter_context(locked(folder.path))
            if json.dumps(RunFolder(folder.path).description) != json.dumps(folder.description):
                raise UserError(f"out: another process has written {folder.path} meanwhile. Run the command again")
        yield


def _packs(points: Mapping[RunFolder, Checkpoint | None], size: int) -> Iterator[list[RunFolder]]:
    """Runs that were saved together go on together."""
    together: dict[object, list[RunFolder]] = defaultdict(list)
    for folder, point in points.items():
        together[point and (point.step, *point.mates)].append(folder)
    for folders in together.values():
        yield from (folders[start : start + size] for start in range(0, len(folders), size))


def begin(folder: RunFolder, description: Mapping[str, Any], point: Checkpoint | None) -> None:
    was_there = bool(folder.description)
    folder.begin(description, point.step if point else 0, point.sizes if point else {})
    if was_there:
        folder.note(f"went on from step {point.step if point else 0} at {now()}")


@contextmanager
def closing_folders(engine: Engine) -> Iterator[dict[RunFolder, RunMirror]]:
    opened: dict[RunFolder, RunMirror] = {}
    try:
        yield opened
    except BaseException as error:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else f"{type(error).__name__}: {error}"
        for folder in opened:
            if folder.status == "running":
                with suppress(OSError):  # on a full disk it stays `running`, and the error below says why
                    folder.describe(status="failed", finished=now(), error=cause)
        if isinstance(error, OSError) and opened:
            where = error.filename or next(iter(opened)).path.parent
            raise UserError(f"out: cannot write {where}: {error.strerror}. The same command goes on later") from error
        raise
    finally:
        for folder, mirror in opened.items():
            with suppress(OSError):
                folder.note(*engine.notes)
                folder.describe(peak_device_bytes=peak_device_bytes(engine.device))
            mirror.finish()


def _bring_to_one_grader(folder: RunFolder, run: Placed, engine: Engine, *, goes_on: bool) -> None:
    """Also for a finished run, which is about to be compared with new ones. A user's code may read any file."""
    if is_graded_differently(folder) or (goes_on and folder.description and run.setup.source.runs_user_code):
        regrade(folder, run.setup, engine.tokenizer.answer_mark)
    if is_graded_differently(folder):
        folder.note(f"it was trained under grader {folder.description.get('grader', 1)} until {now()}")
        folder.describe(grader=run.description["grader"], contents=run.description["contents"])


def describe(folder: RunFolder, run: Description, engine: Engine) -> dict[str, Any]:
    """The fields of run.json."""
    config = run["config"]
    description = {
        "arm": config["arm"]["name"],
        "seed": config["seed"],
        "started": now(),
        **run,
        "model": engine.description,
        "notes": list(engine.notes),
        **provenance.software(),
    }
    if folder.description:  # only loading shows the precision, and whether the hub has a newer revision
        changes = differences(folder.description, description)
        refuse_changes(folder, {key: change for key, change in changes.items() if key.startswith("model.")})
    return description
