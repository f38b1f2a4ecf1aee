"""Trains runs that share a base model, as many at a time as fit."""

import json
import logging
import resource
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from harness.engine.engine import Engine
from harness.errors import UserError
from harness.loop import train_pack
from harness.runs.folder import RunFolder, locked, now
from harness.setup import Setup
from harness.sweep.liveness import unread_rewards
from harness.sweep.placement import Placed, has_work
from harness.training.checkpoints import Checkpoint, resume_points
from harness.training.evaluation import Evaluator
from harness.training.fitting import Fitter
from harness.training.opening import Opener, describe
from harness.training.regrading import is_graded_differently, regrade

log = logging.getLogger(__name__)

_SPARE_FILES = 96
_FILES_PER_RUN = 4
"""Its lock, and what W&B holds open."""


def train_on_one_model(group: Sequence[Placed]) -> None:
    """Does whatever is left of these runs, so it can be called again after any interruption."""
    config = group[0].setup.config
    engine = Engine(config.model, config.lora, config.engine)
    log.info("%(name)s on %(device)s in %(dtype)s", engine.description)
    fitter = Fitter(engine.tokenizer, engine.context_tokens)
    group = [
        replace(run, setup=fitter.fit(run.setup, training_tasks=run.setup.config.train.prompts_per_step))
        for run in group
    ]
    for note in dict.fromkeys(note for run in group for note in run.setup.all_notes()):
        log.warning("Note: %s", note)
    for arm, unread in {run.setup.config.arm.name: unread_rewards(run.setup) for run in group}.items():
        if unread:
            log.warning("Note: for %s, %s", arm, unread)
    todo = {}
    descriptions = {}
    for placed in group:
        with locked(placed.path):
            folder = RunFolder(placed.path)
            if has_work(placed):
                todo[folder] = placed
                place = {"position": placed.position, "siblings": placed.siblings}
                descriptions[folder] = describe(folder, placed.description, engine) | place | _data_record(placed.setup)
            _bring_to_one_grader(folder, placed, engine, goes_on=folder in todo)
    points = resume_points({folder: placed.setup.config.train.steps for folder, placed in todo.items()})
    evaluator = Evaluator(engine)
    opener = Opener(engine)
    for placed in todo.values():  # now, so that an adapter that does not fit leaves no folder behind
        opener.start_of(placed.setup)
    for pack in _packs(points, min(engine.pack_size, _runs_that_can_be_open())):
        if point := points[pack[0]]:
            log.info("Going on from step %d", point.step)
        with _locking(pack), opener.closing():
            runs = [opener.open(todo[folder].setup, folder, descriptions[folder], points[folder]) for folder in pack]
            for run in runs:
                run.rung = todo[run.folder].rung
            train_pack(engine, evaluator, runs)


def _data_record(setup: Setup) -> dict[str, Any]:
    """The fields of run.json that say what became of the data."""
    further = {name: dict(each.setup.too_long) for name, each in setup.further.items() if each.setup.too_long}
    record = {"data_notes": setup.all_notes(), "too_long": dict(setup.too_long), "further_too_long": further}
    return {key: value for key, value in (record | {"rewards_note": unread_rewards(setup)}).items() if value}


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


def _runs_user_code(setup: Setup) -> bool:
    return setup.source.runs_user_code or any(each.setup.source.runs_user_code for each in setup.further.values())


def _bring_to_one_grader(folder: RunFolder, run: Placed, engine: Engine, *, goes_on: bool) -> None:
    """Also for a finished run, which is about to be compared with new ones. A user's code may read any file."""
    if is_graded_differently(folder) or (goes_on and folder.description and _runs_user_code(run.setup)):
        regrade(folder, run.setup, engine.tokenizer)
    if is_graded_differently(folder):
        folder.note(f"it was trained under grader {folder.description.get('grader', 1)} until {now()}")
        folder.describe(grader=run.description["grader"], contents=run.description["contents"])
