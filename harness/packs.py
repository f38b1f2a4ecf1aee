"""Trains runs that share a base model, as many at a time as fit, and closes their folders whatever happens."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from harness.engine.engine import Engine
from harness.engine.hardware import peak_device_bytes
from harness.evaluation import Evaluator, check_fits
from harness.loop import train_pack
from harness.records import Split
from harness.run import Run, now
from harness.setup import Setup
from harness.tracking import provenance
from harness.tracking.folder import RunFolder
from harness.tracking.mirror import RunMirror, SweepMirror

log = logging.getLogger(__name__)


def train_on_one_model(setups: Mapping[Path, Setup], mirrors: Mapping[Path, SweepMirror]) -> dict[Path, float | None]:
    """Each run's final validation accuracy, by its folder."""
    engine = Engine(next(iter(setups.values())).config)
    log.info("%(name)s on %(device)s in %(dtype)s", engine.description)
    checksums = {}
    for setup in {repr((setup.config.task, setup.config.sampling)): setup for setup in setups.values()}.values():
        tasks = [task for split in get_args(Split) for task in setup.source.tasks(split)]
        check_fits(engine, tasks, setup.config.sampling.max_new_tokens)
        checksums[repr(setup.config.task)] = provenance.data_checksum(setup.source)

    evaluator, paths = Evaluator(engine), list(setups)
    accuracies: dict[Path, float | None] = {}
    for start in range(0, len(paths), engine.pack_size):
        opened: dict[RunFolder, RunMirror] = {}
        try:
            runs = []
            for position, path in list(enumerate(paths))[start : start + engine.pack_size]:
                setup = setups[path]
                description = _description(setup, engine, position, checksums[repr(setup.config.task)])
                folder = RunFolder(path, description)
                opened[folder] = mirrors[path.parent].open(folder, setup.config.wandb)
                runs.append(Run(setup, engine, folder, opened[folder]))
            train_pack(engine, evaluator, runs)
            accuracies |= {run.folder.path: run.accuracies.get("validation") for run in runs}
        except BaseException as error:
            for folder in opened:
                if folder.description["status"] == "running":
                    folder.describe(status="failed", finished=now(), error=f"{type(error).__name__}: {error}")
            raise
        finally:
            for folder, mirror in opened.items():
                folder.note(*engine.notes)
                folder.describe(peak_device_bytes=peak_device_bytes(engine.device))
                mirror.finish()
    return accuracies


def _description(setup: Setup, engine: Engine, position: int, data_checksum: str) -> dict[str, Any]:
    return {
        "arm": setup.config.arm.name,
        "seed": setup.config.seed,
        "position": position,
        "started": now(),
        "config": dataclasses.asdict(setup.config),
        "model": engine.description,
        "data_checksum": data_checksum,
        "notes": list(engine.notes),
        **provenance.software(),
    }
