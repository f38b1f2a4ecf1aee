"""Tables and sentences as plain text of a given width. A name or a reply cannot steer the terminal."""

import io
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.split()))


def paragraph(text: str, width: int, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        printable(text), width, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def plain_table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int, wrapping: Sequence[str]) -> str:
    """The `wrapping` columns are set left, and take the room that the others leave."""
    table = Table(box=None, pad_edge=False)
    for name in header:
        wraps = name in wrapping
        table.add_column(Text(name), justify="left" if wraps else "right", no_wrap=not wraps, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
