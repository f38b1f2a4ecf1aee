"""Finds each run of a sweep its folder: its own from an earlier command, or a new one. Never another run's."""

import dataclasses
import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.analysis.variants import labels, method_settings
from harness.config import Config
from harness.errors import UserError
from harness.setup import Setup
from harness.tracking.folder import RunFolder
from harness.training import checkpoints

_LONGEST_NAME = 120


def variant_labels(configs: Sequence[Config]) -> list[str]:
    found: list[str] = labels([dataclasses.asdict(config) for config in configs])
    return found


def _folder_name(label: str, seed: int) -> str:
    """Safe in a path, and as a Hydra value."""
    readable = re.sub(r"[^\w.-]+", "_", label).strip("._")
    if len(readable) > _LONGEST_NAME:
        readable = f"{readable[:_LONGEST_NAME]}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return f"{readable}-seed{seed}"


def identity(config: Mapping[str, Any]) -> dict[str, str]:
    return {**method_settings(config), "seed": str(config["seed"])}


def place(setups: Sequence[Setup]) -> list[Path]:
    earlier = {
        (out, json.dumps(identity(folder.description["config"]), sort_keys=True)): folder.path
        for out in {Path(setup.config.out) for setup in setups}
        for folder in (RunFolder(file.parent) for file in sorted(out.glob("*/run.json")))
    }
    paths = []
    for setup, label in zip(setups, variant_labels([setup.config for setup in setups]), strict=True):
        config, out = setup.config, Path(setup.config.out)
        if setup.swept is not None:
            label = " ".join([config.arm.name, *setup.swept])
        own = earlier.get((out, json.dumps(identity(dataclasses.asdict(config)), sort_keys=True)))
        paths.append(own or out / _folder_name(label, config.seed))
    for path, count in Counter(paths).items():
        if count > 1 and setups[0].swept is None:  # a search may well try one point twice
            raise UserError(f"seed: the sweep holds {path.name} more than once, with the same method and seed")
    return paths


def has_work(folder: RunFolder, setup: Setup) -> bool:
    """False for a finished run. Refuses a folder that holds anything but this run, or a shorter form of it."""
    if not folder.description:
        if folder.path.exists() and (folder.path.is_file() or any(folder.path.glob("[!.]*"))):
            raise UserError(f"out: {folder.path} exists and is no run folder. Choose another out")
        return True
    saved, wanted = identity(folder.description["config"]), identity(dataclasses.asdict(setup.config))
    longer = int(wanted["train.steps"]) > int(saved["train.steps"])
    refuse_changes(folder, saved, wanted | ({"train.steps": saved["train.steps"]} if longer else {}))
    if longer and folder.status == "finished" and not checkpoints.usable(folder):
        raise UserError(f"train.steps: {folder.path} has no checkpoint to go on from. Choose another out")
    return longer or folder.status != "finished"


def refuse_changes(folder: RunFolder, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    changes = [
        f"{key} is {saved.get(key, 'unset')} there and {wanted.get(key, 'unset')} here"
        for key in sorted({*saved, *wanted})
        if saved.get(key) != wanted.get(key)
    ]
    if changes:
        raise UserError(
            f"out: {folder.path} already holds a run that differs: {'; '.join(changes)}. Choose another out"
        )
