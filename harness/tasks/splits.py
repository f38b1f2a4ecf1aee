"""A seeded split in which no prompt is on two sides."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from harness.errors import require
from harness.records import Split, Task

Splits = dict[Split, Sequence[Task]]


def check_fractions(heldout: float, validation: float) -> None:
    require(0 <= heldout <= 1, "task.heldout_fraction", "from 0 to 1", heldout)
    fits = validation >= 0 and heldout + validation <= 1
    require(fits, "task.validation_fraction", "from 0 to 1 less task.heldout_fraction", validation)


def split_tasks(tasks: Sequence[Task], *, seed: int, heldout: float, validation: float) -> Splits:
    """The order of the rows does not matter. Prompts that differ only in case or spacing stay together."""
    by_prompt: dict[bytes, list[Task]] = defaultdict(list)
    for task in tasks:
        prompt = " ".join(task.prompt.casefold().split())
        by_prompt[hashlib.sha256(f"{seed}/{prompt}".encode()).digest()].append(task)
    groups = [by_prompt[key] for key in sorted(by_prompt)]
    first = max(round(heldout * len(groups)), heldout > 0 and len(groups) > 1)
    second = first + round(validation * len(groups))
    parts: dict[Split, list[list[Task]]] = {
        "heldout": groups[:first],
        "validation": groups[first:second],
        "train": groups[second:],
    }
    return {split: [task for group in part for task in group] for split, part in parts.items()}
