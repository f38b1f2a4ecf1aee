"""`harness run`: checks a sweep, packs the runs that can share a model, and trains each pack."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from harness.errors import UserError, require
from harness.liveness import refuse_dead_arms
from harness.naming import folder_names
from harness.setup import Setup

log = logging.getLogger(__name__)


def run_sweep(setups: Sequence[Setup]) -> list[float | None]:
    """Each run's final validation accuracy."""
    refuse_dead_arms(setups)
    names = folder_names([setup.config for setup in setups])
    paths = [Path(setup.config.out, name) for setup, name in zip(setups, names, strict=True)]
    _check(setups, paths)
    by_model: dict[str, dict[Path, Setup]] = defaultdict(dict)
    for path, setup in zip(paths, setups, strict=True):
        by_model[repr((setup.config.model, setup.config.lora, setup.config.engine))][path] = setup

    # Imported this late so that a mistake is reported before torch takes its seconds to load.
    from harness.analysis.report import write_report
    from harness.packs import train_on_one_model
    from harness.tracking.mirror import SweepMirror

    mirrors = {out: SweepMirror(out) for out in dict.fromkeys(path.parent for path in paths)}
    accuracies: dict[Path, float | None] = {}
    for runs in by_model.values():
        accuracies |= train_on_one_model(runs, mirrors)
    for out, mirror in mirrors.items():
        print(f"\n{write_report(out)}")
        log.info("Runs are in %s, and this table in %s", out, out / "report")
        if hint := mirror.sync_hint():
            log.info(hint)
    return [accuracies[path] for path in paths]


def _check(setups: Sequence[Setup], paths: Sequence[Path]) -> None:
    repeats = Counter(paths)
    for setup, path in zip(setups, paths, strict=True):
        config, available = setup.config, len(setup.source.tasks("train"))
        require(config.adapter is None, "adapter", "unset, since only `harness eval` reads it", config.adapter)
        prompts = config.train.prompts_per_step
        require(prompts <= available, "train.prompts_per_step", f"at most the {available} training tasks", prompts)
        if repeats[path] > 1:
            raise UserError(f"seed: the sweep holds {path.name} more than once, with the same method and seed")
        if path.exists():
            raise UserError(f"out: {path} already holds a run, and runs are never overwritten. Choose another out")
