"""What is shown while work goes on: redrawn in place on a terminal, and as a plain line now and then elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

SECONDS_BETWEEN_LINES = 20
_BAR_WIDTH = 20
_CONSOLE = Console(stderr=True, force_jupyter=False)


def terminal_width() -> int | None:
    """None where the output goes to a file or a pipe."""
    return _CONSOLE.width if sys.stderr.isatty() else None


def redrawn(content: RenderableType, *, leave: bool) -> Live:
    """These nest, and messages appear above them."""
    return Live(
        content, console=_CONSOLE, transient=not leave, refresh_per_second=2, redirect_stdout=sys.stdout.isatty()
    )


class Bar:
    def __init__(self, title: str, total: int, unit: str, *, prints: bool) -> None:
        self._title = title
        self._total = total
        self._unit = unit
        self._prints = prints
        self._done = 0
        self._began = self._printed = monotonic()

    def update(self, count: int = 1) -> None:
        self._done += count
        if self._prints and self._done < self._total and monotonic() - self._printed >= SECONDS_BETWEEN_LINES:
            self._printed = monotonic()
            print(self, file=sys.stderr)

    def _figures(self) -> str:
        spent = monotonic() - self._began
        figures = f"{self._done}/{self._total} {self._unit}, {timedelta(seconds=round(spent))} spent"
        if not 0 < self._done < self._total:
            return figures
        return f"{figures}, {timedelta(seconds=round(spent * (self._total / self._done - 1)))} left"

    def __str__(self) -> str:
        return f"{self._title}: {self._figures()}"

    def __rich__(self) -> Text:
        filled = "#" * min(_BAR_WIDTH, _BAR_WIDTH * self._done // max(1, self._total))
        return Text(f"{self._title}: [{filled:<{_BAR_WIDTH}}] {self._figures()}")


@contextmanager
def progress_bar(title: str, total: int, unit: str, *, leave: bool = True) -> Iterator[Bar]:
    """One that is not to be left shows only on a terminal."""
    if terminal_width():
        bar = Bar(title, total, unit, prints=False)
        with redrawn(bar, leave=leave):
            yield bar
    else:
        bar = Bar(title, total, unit, prints=leave)
        if leave:
            print(bar, file=sys.stderr)
        yield bar
        if leave:
            print(bar, file=sys.stderr)
