"""Tables as CSV, Markdown and LaTeX. In each, a name or an error stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .phrases import ACCURACY, Measure, p_text

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "’": "'",
}
Cell = Callable[[dict[Any, Any]], str]


@dataclass(frozen=True)
class Display:
    """A table for reading: rounded, and with its first `labels` columns set left."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    @classmethod
    def of(cls, table: pd.DataFrame, columns: dict[str, Cell], labels: int = 1) -> "Display":
        """Columns with nothing in them are left out."""
        records = table.to_dict("records")
        cells = {name: [cell(row) for row in records] for name, cell in columns.items()}
        kept = {name: own for name, own in cells.items() if set(own) != {"-"}}
        return cls(list(kept), list(zip(*kept.values(), strict=True)), labels)

    def markdown(self) -> str:
        rows = [[markdown_text(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(
            1, ["-" * (width - 1) + ("-" if index < self.labels else ":") for index, width in enumerate(widths)]
        )
        aligned = (
            [(cell.ljust if index < self.labels else cell.rjust)(widths[index]) for index, cell in enumerate(row)]
            for row in rows
        )
        return "".join(f"| {' | '.join(row)} |\n" for row in aligned)

    def latex(self) -> str:
        """For the booktabs package."""
        header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in (self.header, *self.rows))
        columns = r"@{\hspace{6pt}}".join("l" * self.labels + "r" * (len(self.header) - self.labels))
        lines = [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])


def markdown_text(value: str) -> str:
    # Brackets around numbers are an interval, and no link. Nor does a < before a space open a tag.
    return re.sub(r"([\\`*>|&]|<(?! )|\](?=[(\[:])|!(?=\[))", r"\\\1", " ".join(value.split()))


def _latex_text(value: str) -> str:
    text = "".join(map(_latex_character, " ".join(value.split())))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at most of what lies outside ASCII, but for accented letters."""
    if character in _LATEX:
        return _LATEX[character]
    is_known = (character.isascii() and character.isprintable()) or re.match("[À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]", character)
    return character if is_known else f"U+{ord(character):04X}"


def csv(table: pd.DataFrame) -> str:
    # A spreadsheet would run a name that starts like a formula.
    safe = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    return safe.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def shown(column: str, form: str | Callable[[Any], str] = "{}") -> Cell:
    write = form.format if isinstance(form, str) else form
    return lambda row: "-" if pd.isna(row[column]) or row[column] == "" else write(row[column])


def percent(column: str) -> Cell:
    return shown(column, "{:.1%}")


def change(row: dict[Any, Any], measure: Measure = ACCURACY) -> str:
    return "-" if pd.isna(row["delta"]) else measure.interval(row)


def p_value(column: str) -> Cell:
    return shown(column, p_text)


ACCURACIES = {"cold": percent("cold_accuracy"), "trained": percent("accuracy")}
CHANGE: dict[str, Cell] = {**ACCURACIES, "change [95%]": change}
DETECTABLE = {"detectable": shown("detectable", lambda size: f"{100 * size:.1f}")}
