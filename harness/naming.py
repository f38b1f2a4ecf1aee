"""Names the runs of a sweep by their arm and by the settings in which they differ."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence

from harness.analysis.variants import labels
from harness.config import Config

_LONGEST_NAME = 120


def variant_labels(configs: Sequence[Config]) -> list[str]:
    found: list[str] = labels([dataclasses.asdict(config) for config in configs])
    return found


def folder_names(configs: Sequence[Config]) -> list[str]:
    """Safe in a path, and as a Hydra value."""
    names = []
    for config, label in zip(configs, variant_labels(configs), strict=True):
        readable = re.sub(r"[^\w.-]+", "_", label).strip("._")
        if len(readable) > _LONGEST_NAME:
            readable = f"{readable[:_LONGEST_NAME]}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"
        names.append(f"{readable}-seed{config.seed}")
    return names
