"""`harness watch` and `harness stop`. They need only the sweep's files, so any machine that sees those will do."""

import logging
from collections.abc import Iterator
from pathlib import Path
from time import monotonic, sleep

from harness.commands.board import Board
from harness.errors import UserError
from harness.progress import terminal_width
from harness.runs.contest import read_contest
from harness.runs.folder import RunFolder

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_REST_PER_REPORT = 100
_LEAST_SECONDS_BETWEEN_REPORTS = 20


def _run_paths(folder: Path) -> Iterator[Path]:
    for parent, folders, files in folder.resolve().walk():
        if "run.json" in files:
            folders.clear()
            yield parent
        folders[:] = sorted(name for name in folders if name != "wandb" and not name.startswith("."))


def _is_over(folder: Path) -> bool:
    runs = list(map(RunFolder, _run_paths(folder)))
    if any(run.status == "running" for run in runs):
        return False
    if contest := read_contest(folder):
        return not contest.running
    if any(run.description.get("error") == "interrupted" for run in runs):
        return True
    asked = (run.path.with_name(name) for run in runs for name in run.description.get("siblings", ()))
    return bool(runs) and all(path.exists() for path in asked if path.is_relative_to(folder.resolve()))


def watch(folder: Path, *, once: bool, report: bool) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder")
    board = Board(lambda: _run_paths(folder))
    if not board.glances():
        if once:
            raise UserError(f"{folder} holds no run folders")
        log.info("Waiting for a run to start in %s", folder)
    if once or _is_over(folder):
        print(board.table(terminal_width() or 100))
    else:
        _follow(board, folder, report=report)
    if report:
        _write_report(folder)


def _follow(board: Board, folder: Path, *, report: bool) -> None:
    if not terminal_width():
        board.print_changes()
    report_due = 0.0
    with board.shown(leave=True):
        while not _is_over(folder):
            if report and monotonic() >= report_due and any(_run_paths(folder)):
                began = monotonic()
                try:
                    _write_report(folder, is_live=True)
                except UserError as error:  # a run may be cut back or regraded while it is read
                    log.warning("The report stays as it was, until the next try: %s", error)
                report_due = monotonic() + max(_LEAST_SECONDS_BETWEEN_REPORTS, _REST_PER_REPORT * (monotonic() - began))
            sleep(_POLL_SECONDS)


def _write_report(folder: Path, *, is_live: bool = False) -> None:
    from harness.analysis.report import write_report

    write_report(folder, is_live=is_live)


def stop(runs: list[Path], *, undo: bool) -> None:
    folders = [RunFolder(path) for path in runs]
    for folder in folders:
        if not folder.description:
            inside = ", ".join(path.name for path in _run_paths(folder.path))
            raise UserError(f"{folder.path} is no run folder{f'. It holds {inside}' if inside else ''}")
        if "served" in folder.description:
            raise UserError(f"{folder.path} is a server's. Ctrl-C or SIGTERM ends that")
        if folder.status == "finished" and not undo:
            raise UserError(f"{folder.path} has finished already")
    for folder in folders:
        try:
            if undo:
                folder.stop_request.unlink(missing_ok=True)
            else:
                folder.stop_request.touch()
        except OSError as error:
            raise UserError(f"cannot write in {folder.path}: {error.strerror}") from error
        if undo:
            log.info("%s goes on when its sweep's command is next run", folder.path)
        else:
            log.info("%s %s", folder.path, "stays stopped" if folder.is_held else "ends after its next step")
