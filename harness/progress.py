"""Progress bars with the time left."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, *, leave: bool = True) -> Any:
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        leave=leave,
        smoothing=0.05,
        mininterval=0.2 if interactive else 20,  # a log file keeps every update
        maxinterval=60,
        disable=not (leave or interactive),
        bar_format="{desc}: {bar:20} {n}/{total} {unit}, {elapsed} spent, {remaining} left",
    )
