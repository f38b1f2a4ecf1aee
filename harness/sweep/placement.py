"""Finds each run of a sweep its folder: its own from an earlier command, or a new one. Never another run's."""

import dataclasses
import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config import Config
from harness.errors import UserError
from harness.runs.contents import describe_runs
from harness.runs.folder import RunFolder
from harness.runs.identity import Description, differences, refuse_changes
from harness.runs.variants import labels, methods
from harness.schedules import depends_on_length
from harness.setup import Setup
from harness.training import checkpoints

log = logging.getLogger(__name__)

_LONGEST_NAME = 120


@dataclass(frozen=True)
class Placed:
    path: Path
    setup: Setup
    description: Description
    """What the run is made of."""
    position: int
    siblings: Sequence[str]
    """The folders of the whole sweep, so that a report can tell which never started."""
    rung: int | None = None
    """In a search, the steps that it is to reach for now."""


def variant_labels(configs: Sequence[Config]) -> list[str]:
    return labels([{"config": dataclasses.asdict(config)} for config in configs])


def _folder_name(label: str, seed: int) -> str:
    """Safe in a path, and as a Hydra value."""
    readable = re.sub(r"[^\w.-]+", "_", label).strip("._")
    if len(readable) > _LONGEST_NAME:
        readable = f"{readable[:_LONGEST_NAME]}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return f"{readable}-seed{seed}"


def place(setups: Sequence[Setup]) -> list[Placed]:
    """One for each setup. Setups share one if they differ only in what the run never uses."""
    earlier: dict[object, list[RunFolder]] = defaultdict(list)
    for out in {Path(setup.config.out) for setup in setups}:
        for folder in (RunFolder(file.parent) for file in sorted(out.glob("*/run.json"))):
            earlier[out, folder.description["arm"], folder.description["seed"]].append(folder)
    descriptions = describe_runs(setups)
    names = variant_labels([setup.config for setup in setups])
    known = methods(
        [each | {"model": each["model"] | {"dtype": each["config"]["model"]["dtype"]}} for each in descriptions]
    )
    siblings: dict[Path, list[str]] = defaultdict(list)
    distinct: dict[object, Placed] = {}
    placed = []
    for setup, description, label, method in zip(setups, descriptions, names, known, strict=True):
        config = setup.config
        out = Path(config.out)
        key = (out, config.seed, frozenset(method.items()))
        if key not in distinct:
            if setup.swept is not None:
                label = " ".join([config.arm.name, *setup.swept])
            saved = earlier[out, config.arm.name, config.seed]
            own = (each.path for each in saved if not differences(each.description, description))
            path = next(own, out / _folder_name(label, config.seed))
            if path.name in siblings[out]:
                raise UserError(f"out: two runs of the sweep would share {path}. Give them different arm names")
            siblings[out].append(path.name)
            distinct[key] = Placed(path, setup, description, len(distinct), siblings[out])
        elif setup.swept is None:  # a search may well try one point twice
            _refuse_repeat(distinct[key], setup)
        placed.append(distinct[key])
    return placed


def _refuse_repeat(first: Placed, repeat: Setup) -> None:
    configs = [dataclasses.replace(setup.config, engine=first.setup.config.engine) for setup in (first.setup, repeat)]
    if configs[0] == configs[1]:
        raise UserError(f"seed: the sweep holds {first.path.name} more than once, with the same method and seed")
    log.info("%s runs once, since the sweep's settings for it differ in nothing that it uses", first.path.name)


def has_work(run: Placed) -> bool:
    """Refuses a folder that holds anything but this run, at some number of steps."""
    folder = RunFolder(run.path)
    if not folder.description:
        if folder.path.exists() and (folder.path.is_file() or any(folder.path.glob("[!.]*"))):
            raise UserError(f"out: {folder.path} exists and is no run folder. Choose another out")
        return True
    changes = differences(folder.description, run.description)
    steps = run.setup.config.train.steps
    finish = folder.last_finish
    saved = [checkpoint.step for checkpoint in checkpoints.usable(folder)] if "train.steps" in changes else []
    if "train.steps" in changes and depends_on_length(run.setup.config):
        changes["train.steps"] += ", and train.lr_decay, train.count_refills and arm.schedule depend on it"
    elif steps >= (finish["asked"] if finish else min(saved, default=0)):
        changes.pop("train.steps", None)
    refuse_changes(folder.path, changes)
    if finish and steps > finish["asked"] and folder.status == "finished" and not saved:
        raise UserError(f"train.steps: {folder.path} has no checkpoint to go on from. Choose another out")
    if run.rung is not None and (str(run.rung) in folder.description.get("rungs", {}) or folder.has_diverged):
        return False
    if folder.is_held:
        return False
    return not finish or steps > finish["asked"]
