"""`harness report`: writes a sweep's tables from its run folders alone."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from . import tables
from .load import load_runs


def write_report(folder: Path) -> str:
    """Writes results.csv, objectives.csv and results.md to `folder`/report, and returns the Markdown."""
    runs = tables.with_exclusions(load_runs(folder))
    results, objectives = tables.results(runs), tables.objectives(runs)
    markdown = render(results, objectives)
    for run in runs[runs["left_out"] != ""].to_dict("records"):
        markdown += f"- Left out: {_text(run['path'].relative_to(folder).as_posix())}, {_text(run['left_out'])}\n"
    report = folder / "report"
    report.mkdir(exist_ok=True)
    for name, table in (("results", results), ("objectives", objectives)):
        # A spreadsheet would run a name that starts like a formula.
        safe = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        safe.to_csv(report / f"{name}.csv", index=False, float_format="%.10g", lineterminator="\n")
    (report / "results.md").write_text(markdown, encoding="utf-8", newline="\n")
    return markdown


def render(results: pd.DataFrame, objectives: pd.DataFrame) -> str:
    requested = objectives[objectives["weight"] > 0]
    names = [name for name in objectives["objective"].unique() if name in set(requested["objective"])]
    cells = {
        (row["arm"], row["objective"]): f"{row['weight']:g}: {row['submitted']}/{row['opened']}"
        for row in requested.to_dict("records")
    }
    rows = [["arm", "seeds", *map(_text, names), "cold", "trained", "change [95%]"]]
    for row in results.to_dict("records"):
        scores = ["-"] * 3
        if pd.notna(row["accuracy"]):
            change = "{:+.1f} [{:+.1f}, {:+.1f}]".format(
                *(100 * row[key] for key in ("delta", "delta_low", "delta_high"))
            )
            scores = [f"{row['cold_accuracy']:.1%}", f"{row['accuracy']:.1%}", change]
        rows.append(
            [_text(row["arm"]), str(row["seeds"]), *(cells.get((row["arm"], name), "-") for name in names), *scores]
        )
    return f"{_table(rows)}\n\n" + "".join(f"- {note}\n" for note in _notes(results, requested))


def _notes(results: pd.DataFrame, requested: pd.DataFrame) -> Iterator[str]:
    yield "An objective's cell is its requested weight, then routes submitted / opened. The others were dropped."
    for verb, rows in (
        ("never trained on", requested[requested["submitted"] == 0]),
        ("dropped some", requested[(requested["submitted"] > 0) & (requested["dropped"] > 0)]),
    ):
        for arm, own in rows.groupby("arm", sort=False):
            reasons = own["drop_reasons"].replace("", "no grade opened its route")
            yield _text(f"{arm} {verb} {', '.join(own['objective'] + ' (' + reasons + ')')}.")
    for row in results[results["updates"] < results["steps"] / 2].to_dict("records"):
        yield _text(f"{row['arm']} updated its weights in only {row['updates']:.3g} of {row['steps']:.3g} steps.")
    scored = results.dropna(subset="accuracy")
    if len(scored):
        tasks = " or ".join(str(count) for count in scored["tasks"].unique())
        yield f"Accuracy is greedy, on {tasks} held-out tasks. Changes are in points, paired by task."
    if (scored["delta_low"] == scored["delta_high"]).any():
        yield "An interval of no width means that every task changed alike. It does not rule out a small effect."
    if (scored["seeds"] == 1).any():
        yield "With one seed, an interval covers the choice of tasks and says nothing of other seeds."


def _text(value: str) -> str:
    """Names and errors stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", " ".join(value.split()))


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        [row[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))]
        for row in rows
    ]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
