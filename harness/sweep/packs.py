"""Trains runs that share a base model, as many at a time as fit, and closes their folders whatever happens."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from harness.engine.engine import Engine
from harness.engine.hardware import peak_device_bytes
from harness.errors import UserError
from harness.loop import train_pack
from harness.setup import Setup
from harness.sweep.placement import has_work, refuse_changes
from harness.sweep.runner import Placed
from harness.tracking import provenance
from harness.tracking.folder import RunFolder, locked, now
from harness.tracking.mirror import RunMirror, SweepMirror
from harness.training.checkpoints import Checkpoint, resume_points
from harness.training.evaluation import Evaluator, check_fits
from harness.training.run import Run

log = logging.getLogger(__name__)


def train_on_one_model(group: Sequence[Placed]) -> None:
    """Does whatever is left of these runs, so it can be called again after any interruption."""
    engine = Engine(group[0].setup.config)
    log.info("%(name)s on %(device)s in %(dtype)s", engine.description)
    checksums = _checked_data(engine, [placed.setup for placed in group])
    with ExitStack() as locks:
        todo, descriptions = {}, {}
        for placed in group:
            locks.enter_context(locked(placed.path))
            if has_work(folder := RunFolder(placed.path), placed.setup):
                checksum, todo[folder] = checksums[repr(placed.setup.config.task)], placed
                place = {"position": placed.position, "siblings": placed.siblings}
                descriptions[folder] = describe(folder, placed.setup, engine, checksum) | place
        points, evaluator = resume_points(list(todo)), Evaluator(engine)
        mirrors = {out: SweepMirror(out) for out in {folder.path.parent for folder in todo}}
        for pack in _packs(points, engine.pack_size):
            if point := points[pack[0]]:
                log.info("Going on from step %d", point.step)
            with closing_folders(engine) as opened:
                runs = []
                for folder in pack:
                    setup, opened[folder] = todo[folder].setup, RunMirror(folder)
                    begin(folder, descriptions[folder], points[folder])
                    opened[folder] = mirrors[folder.path.parent].open(folder, setup.config.wandb)
                    runs.append(Run(setup, engine, folder, opened[folder], points[folder]))
                train_pack(engine, evaluator, runs)


def _packs(points: Mapping[RunFolder, Checkpoint | None], size: int) -> Iterator[list[RunFolder]]:
    """Runs that were saved together go on together."""
    together: dict[object, list[RunFolder]] = defaultdict(list)
    for folder, point in points.items():
        together[point and (point.step, *point.mates)].append(folder)
    for folders in together.values():
        yield from (folders[start : start + size] for start in range(0, len(folders), size))


def begin(folder: RunFolder, description: Mapping[str, Any], point: Checkpoint | None) -> None:
    was_there = bool(folder.description)
    folder.begin(description, point.sizes if point else {})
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


def _checked_data(engine: Engine, setups: Sequence[Setup]) -> dict[str, str]:
    """Each task's checksum, once its prompts are known to fit the model."""
    checksums = {}
    for setup in {repr((setup.config.task, setup.config.sampling)): setup for setup in setups}.values():
        check_fits(engine, setup.source.all_tasks(), setup.config.sampling.max_new_tokens)
        checksums[repr(setup.config.task)] = provenance.data_checksum(setup.source)
    return checksums


def describe(folder: RunFolder, setup: Setup, engine: Engine, data_checksum: str) -> dict[str, Any]:
    description = {
        "arm": setup.config.arm.name,
        "seed": setup.config.seed,
        "started": now(),
        "config": dataclasses.asdict(setup.config),
        "model": engine.description,
        "data_checksum": data_checksum,
        "notes": list(engine.notes),
        **provenance.software(),
    }
    if folder.description:  # the same config can mean other data or weights on another day
        refuse_changes(folder, _inputs(folder.description), _inputs(description))
    return description


def _inputs(description: Mapping[str, Any]) -> dict[str, Any]:
    model = description["model"]
    return {
        "the data's checksum": description["data_checksum"][:12],
        "the model's revision": model["revision"],
        "the precision": model["dtype"],
    }
