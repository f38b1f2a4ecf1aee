"""`harness run`: checks a sweep, has its unfinished runs trained, and reports on all of them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import RunsFailed
from harness.runs.folder import RunFolder
from harness.runs.scoring import leading_score
from harness.setup import Setup
from harness.sweep.checks import checked_runs
from harness.sweep.dispatch import Dispatch, train_here
from harness.sweep.liveness import refuse_dead_arms
from harness.sweep.placement import Placed
from harness.wording import counted

log = logging.getLogger(__name__)


def run_sweep(setups: Sequence[Setup], dispatch: Dispatch = train_here) -> list[float | None]:
    """Each run's score on the validation split: its accuracy, or its mean reward where that is all the task gives."""
    refuse_dead_arms(setups)
    placed, unfinished = checked_runs(setups, runs_here=dispatch is train_here)
    runs = {run.path: run for run in placed}
    groups: dict[str, list[Placed]] = defaultdict(list)
    for run in runs.values():
        groups[_model_key(run)].append(run)
    if skipped := len(runs) - len(unfinished):
        log.info("Skipping %s", counted(skipped, "finished run"))
    busy = set(map(_model_key, unfinished))
    dispatch([group for key, group in groups.items() if key in busy])

    _report({path: run.setup for path, run in runs.items()}, [RunFolder(run.path) for run in unfinished])
    folders = [RunFolder(path) for path in runs]
    busy_paths = {run.path for run in unfinished}
    if failed := [folder for folder in folders if folder.path in busy_paths and folder.status != "finished"]:
        causes = "; ".join(f"{each.path.name}: {each.description.get('error', 'it did not finish')}" for each in failed)
        raise RunsFailed(f"{len(failed)} of {len(folders)} runs failed. The same command tries them again. {causes}")
    return [_validation_score(RunFolder(run.path)) for run in placed]


def _model_key(run: Placed) -> str:
    config = run.setup.config
    return repr((config.model, config.lora, config.engine))


def _report(placed: Mapping[Path, Setup], trained: Sequence[RunFolder]) -> None:
    from harness.analysis.report import write_report
    from harness.runs.mirror import SweepMirror

    for out, setup in {path.parent: setup for path, setup in placed.items()}.items():
        print(f"\n{write_report(out)}")
        log.info("Runs are in %s, and the report is %s", out, out / "report" / "index.html")
        modes = {folder.description.get("wandb", {}).get("mode") for folder in trained if folder.path.parent == out}
        if modes - {None}:
            SweepMirror(out, offline="offline" in modes).log_results(setup.config.wandb)
        if "offline" in modes:
            log.info(SweepMirror(out).sync_hint())


def _validation_score(folder: RunFolder) -> float | None:
    assert folder.last_finish
    last = ("validation", folder.description.get("kept_step", folder.last_finish["steps"]))
    rows = [row for row in folder.rows("evals") if (row["split"], row["step"]) == last]
    return leading_score(rows) if rows else None
