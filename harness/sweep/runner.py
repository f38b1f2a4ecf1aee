"""`harness run`: checks a sweep, has its unfinished runs trained, and reports on all of them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import RunsFailed, require
from harness.setup import Setup
from harness.sweep.liveness import refuse_dead_arms
from harness.sweep.placement import has_work, place
from harness.tracking.folder import RunFolder, check_writable
from harness.tracking.scoring import accuracy
from harness.training.judging import check_ready

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placed:
    path: Path
    setup: Setup
    position: int
    siblings: Sequence[str]
    """The folders of the whole sweep, so that a report can tell which never started."""


Dispatch = Callable[[Sequence[Sequence[Placed]]], None]
"""Trains groups of runs. Each group can share a model."""


def train_here(groups: Sequence[Sequence[Placed]]) -> None:
    # Imported this late so that a mistake is reported before torch takes its seconds to load.
    from harness.sweep.packs import train_on_one_model

    for group in groups:
        train_on_one_model(group)


def run_sweep(setups: Sequence[Setup], dispatch: Dispatch = train_here) -> list[float | None]:
    """Each run's final validation accuracy."""
    refuse_dead_arms(setups)
    for setup in setups:
        _check(setup)
    paths = place(setups)
    placed = dict(zip(paths, setups, strict=True))
    groups: dict[str, list[Placed]] = defaultdict(list)
    unfinished = {path for path, setup in placed.items() if has_work(RunFolder(path), setup)}
    names = {out: [path.name for path in placed if path.parent == out] for out in {path.parent for path in placed}}
    for position, (path, setup) in enumerate(placed.items()):
        groups[repr((setup.config.model, setup.config.lora, setup.config.engine))].append(
            Placed(path, setup, position, names[path.parent])
        )
        if path in unfinished:
            check_ready(setup)
            check_writable(path)
    if skipped := len(placed) - len(unfinished):
        log.info("Skipping %d finished run%s", skipped, "s" * (skipped > 1))
    dispatch([group for group in groups.values() if any(run.path in unfinished for run in group)])

    folders = [RunFolder(path) for path in placed]
    _report(placed, [folder for folder in folders if folder.path in unfinished])
    if failed := [folder for folder in folders if folder.status != "finished"]:
        causes = "; ".join(f"{each.path.name}: {each.description.get('error', 'it did not finish')}" for each in failed)
        raise RunsFailed(f"{len(failed)} of {len(folders)} runs failed. The same command tries them again. {causes}")
    return [_validation_accuracy(RunFolder(path)) for path in paths]


def _check(setup: Setup) -> None:
    config, available = setup.config, len(setup.source.tasks("train"))
    require(config.adapter is None, "adapter", "unset, since `harness run` starts from the base model", config.adapter)
    prompts = config.train.prompts_per_step
    require(prompts <= available, "train.prompts_per_step", f"at most the {available} training tasks", prompts)


def _report(placed: Mapping[Path, Setup], trained: Sequence[RunFolder]) -> None:
    from harness.analysis.report import write_report
    from harness.tracking.mirror import SweepMirror

    for out, setup in {path.parent: setup for path, setup in placed.items()}.items():
        print(f"\n{write_report(out)}")
        log.info("Runs are in %s, and the report is %s", out, out / "report" / "index.html")
        modes = {folder.description.get("wandb", {}).get("mode") for folder in trained if folder.path.parent == out}
        if modes - {None}:
            SweepMirror(out, offline="offline" in modes).log_results(setup.config.wandb)
        if "offline" in modes:
            log.info(SweepMirror(out).sync_hint())


def _validation_accuracy(folder: RunFolder) -> float | None:
    last = ("validation", folder.description["steps"])
    rows = [row for row in folder.rows("evals") if (row["split"], row["step"]) == last]
    return accuracy(rows) if rows else None
