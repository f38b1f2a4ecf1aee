"""`harness report`: writes a sweep's page, tables and figures from its run folders alone."""

from dataclasses import dataclass
from pathlib import Path

from harness.cache import atomic_write
from harness.errors import UserError

from . import diagnosis, summary
from .flips import Flips
from .formats import csv
from .load import load
from .mixture import Mixture
from .outcomes import Outcomes
from .standing import standing
from .tables import all_tables, for_a_paper
from .verdict import verdict
from .webpage import webpage

Files = dict[str, bytes | None]
"""By name. None is for one that this sweep has nothing to put in."""


@dataclass(frozen=True)
class Report:
    files: Files
    for_terminal: str


def write_report(*folders: Path, out: Path | None = None, is_live: bool = False) -> str:
    """Writes `out`, by default report/ in the first folder, and returns a summary. A live page reloads itself."""
    report = build_report(Mixture(Outcomes(load(*folders))), is_live=is_live)
    _write(out or folders[0] / "report", report.files)
    return report.for_terminal


def build_report(mixture: Mixture, *, is_live: bool = False) -> Report:
    outcomes = mixture.outcomes
    flips = Flips.of(outcomes.sweep)
    words = summary.Words(
        verdict=verdict(mixture),
        standing=list(standing(outcomes)) if outcomes.sweep.contest else [],
        findings=diagnosis.findings(mixture, flips),
        caveats=list(diagnosis.caveats(outcomes)),
        absences=list(diagnosis.absences(outcomes)),
    )
    tables = all_tables(mixture)
    files: Files = {}
    for name, (data, display) in tables.items():
        texts = {"csv": csv(data), "md": display.markdown(), "tex": display.latex()}
        files |= {f"{name}.{kind}": _encoded(text) if len(data) else None for kind, text in texts.items()}
    files["results.md"] = _encoded(summary.markdown(mixture, words))
    files["results.tex"] = _encoded(for_a_paper(outcomes).latex())
    files |= draw_figures(mixture)
    written = {name: content for name, content in files.items() if content}
    files["index.html"] = _encoded(webpage(mixture, words, tables, written, flips, is_live=is_live))
    return Report(files, summary.plain(mixture, words))


def draw_figures(mixture: Mixture) -> Files:
    from .figures import all_figures

    return all_figures(mixture)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _write(out: Path, files: Files) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if content is None:
                (out / name).unlink(missing_ok=True)
            else:
                with atomic_write(out / name) as file:
                    file.write(content)
    except OSError as error:
        raise UserError(f"cannot write the report to {out}: {error.strerror}") from error
