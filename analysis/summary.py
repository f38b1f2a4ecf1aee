"""The report in short: in Markdown for results.md, and as plain text for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from harness.terminal import paragraph, plain_table
from harness.wording import counted

from .diagnosis import Finding, Rank
from .formats import Cell, Display, markdown_text, shown
from .mixture import Mixture
from .tables import leading_columns

_WIDTH = 100
_FINDINGS_PER_ARM = 2
_MOST_OBJECTIVE_COLUMNS = 8
_CELL_NOTE = "An objective's cell is its requested weight, then routes submitted / opened. The others were dropped."
_LEFT_TO_THE_PAGE = ("constant", "cut off", "correct")


@dataclass(frozen=True)
class Words:
    verdict: Sequence[str]
    standing: Sequence[str]
    """Of a comparison."""
    findings: Sequence[Finding]
    caveats: Sequence[str]
    absences: Sequence[str]


def _route_cells(mixture: Mixture) -> dict[tuple[Any, Any], str]:
    requested = mixture.objectives[mixture.objectives["weight"] > 0]
    return {
        (row["arm"], row["objective"]): f"{row['weight']:g}: {row['submitted']}/{row['opened']}"
        for row in requested.to_dict("records")
    }


def _all_routes(cells: dict[tuple[Any, Any], str]) -> Cell:
    return lambda row: ", ".join(f"{name} {cell}" for (arm, name), cell in cells.items() if arm == row["arm"])


def markdown(mixture: Mixture, words: Words) -> str:
    cells = _route_cells(mixture)

    def routes(name: str) -> Cell:
        return lambda row: cells.get((row["arm"], name), "-")

    columns = {"arm": shown("arm"), "seeds": shown("seeds")}
    if len({name for _, name in cells}) <= _MOST_OBJECTIVE_COLUMNS:
        columns |= {name: routes(name) for name in mixture.objectives["objective"].unique()}
    else:
        columns["objectives"] = _all_routes(cells)
    table = Display.of(mixture.outcomes.lead, columns | leading_columns(mixture.outcomes)).markdown()
    notes = [*words.standing, _CELL_NOTE, *(each.text for each in words.findings), *words.caveats, *words.absences]
    bullets = "".join(f"- {markdown_text(note)}\n" for note in notes)
    return f"{table}\n{markdown_text(' '.join(words.verdict))}\n\n{bullets}"


def plain(mixture: Mixture, words: Words) -> str:
    def trained_on(row: dict[Any, Any]) -> str:
        own = mixture.objectives[(mixture.objectives["arm"] == row["arm"]) & (mixture.objectives["weight"] > 0)]
        return ", ".join(f"{each['objective']}:{each['submitted']}/{each['opened']}" for each in own.to_dict("records"))

    figures = {name: cell for name, cell in leading_columns(mixture.outcomes).items() if name not in _LEFT_TO_THE_PAGE}
    columns = {"arm": shown("arm"), "seeds": shown("seeds"), **figures, "submitted/opened": trained_on}
    display = Display.of(mixture.outcomes.lead, columns)
    table = plain_table(display.header, display.rows, _WIDTH, wrapping=("arm", "submitted/opened"))
    findings = list(_foremost(words.findings))
    notes = [paragraph(note, _WIDTH, "- ") for note in (*words.standing, *findings, *words.caveats, *words.absences)]
    return "\n".join([table, "", paragraph(" ".join(words.verdict), _WIDTH), "", *notes])


def _foremost(findings: Sequence[Finding]) -> Iterator[str]:
    """Nothing that an arm failed to train on is left to the page."""
    left = 0
    for _, own in groupby(findings, lambda finding: finding.arm):
        for place, finding in enumerate(own):
            if finding.rank in (Rank.UNTRAINED, Rank.DROPS) or (
                place < _FINDINGS_PER_ARM and finding.rank < Rank.DETAIL
            ):
                yield finding.text
            else:
                left += 1
    if left:
        yield f"The report has {counted(left, 'more finding')}."
