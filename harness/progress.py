"""Progress bars with the time left."""

import logging
import sys
from typing import Any, TextIO

from tqdm import tqdm


class AboveBars(logging.StreamHandler[TextIO]):
    """Gives each message a line of its own, where it would follow a bar's last word."""

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)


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
