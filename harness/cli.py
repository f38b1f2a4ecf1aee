"""The `harness` command. Each subcommand imports what it needs, so that the quick ones never load torch."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from harness.errors import RunsFailed, UserError
from harness.sweep.garbage import collect_garbage_less_often

_EXAMPLES = """\
examples:
  harness run arm=default seed=0 out=runs/try
  harness run -m arm=buggy,no_unlike seed=0,1,2 out=runs/x
  harness compare arm=grpo,dapo,dpo out=runs/c
  harness plan -m experiment=mixture
  harness watch runs/x
  harness stop runs/x/buggy-seed0
  harness report runs/x
  harness eval adapter=runs/x/buggy-seed0 task.difficulty=2
  harness export runs/x/buggy-seed0 --out model
  harness grade task=humaneval samples=replies.jsonl out=grades.jsonl

`harness run --help` lists every config group and key."""


def _run(arguments: Sequence[str]) -> None:
    """train one run, or a sweep with -m"""
    from harness.commands.adapter_settings import with_adapters_model
    from harness.commands.hydra_app import Command, run_command
    from harness.commands.run import run_sweep

    run_command("run", Command(run_sweep, with_adapters_model), arguments)


def _compare(arguments: Sequence[str]) -> None:
    """tune each arm equally, then judge the winners on fresh seeds"""
    from harness.commands.adapter_settings import with_adapters_model
    from harness.commands.compare import compare
    from harness.commands.hydra_app import Command, run_command

    run_command("compare", Command(compare, with_adapters_model), arguments, config_name="compare")


def _watch(arguments: Sequence[str]) -> None:
    """follow a running sweep, from its files"""
    parser = argparse.ArgumentParser(prog="harness watch", description=_watch.__doc__)
    parser.add_argument("folder", type=Path, help="a sweep's `out`")
    parser.add_argument("--once", action="store_true", help="print the table as it is now, and exit")
    parser.add_argument("--report", action="store_true", help="also keep report/index.html fresh")
    options = parser.parse_args(arguments)
    from harness.commands.watch import watch

    watch(**vars(options))


def _stop(arguments: Sequence[str]) -> None:
    """end a run at its next step, while its pack goes on"""
    parser = argparse.ArgumentParser(prog="harness stop", description=_stop.__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="run", help="a run folder")
    parser.add_argument("--undo", action="store_true", help="let the sweep's command take it up again")
    options = parser.parse_args(arguments)
    from harness.commands.watch import stop

    stop(**vars(options))


def _plan(arguments: Sequence[str]) -> None:
    """say what each arm can train on, without loading weights"""
    from harness.commands.adapter_settings import with_adapters_model
    from harness.commands.hydra_app import Command, run_command
    from harness.commands.plan import print_plan

    overrides = [argument for argument in arguments if argument != "compare"]
    compares = any(argument.lstrip("+").partition(".")[0] == "compare" for argument in arguments)
    run_command("plan", Command(print_plan, with_adapters_model), overrides, "compare" if compares else "config")


def _eval(arguments: Sequence[str]) -> None:
    """score a model or an adapter on a task"""
    from harness.commands.adapter_settings import with_adapter_settings, with_open_task_keys
    from harness.commands.evaluate import evaluate_all
    from harness.commands.hydra_app import Command, run_command

    run_command("eval", Command(evaluate_all, with_adapter_settings), with_open_task_keys(arguments))


def _grade(arguments: Sequence[str]) -> None:
    """grade replies that were made anywhere"""
    from harness.commands.grade import grade_all
    from harness.commands.hydra_app import Command, run_command

    run_command("grade", Command(grade_all), arguments)


def _export(arguments: Sequence[str]) -> None:
    """merge an adapter into its model, and save that with its tokenizer"""
    parser = argparse.ArgumentParser(prog="harness export", description=_export.__doc__)
    parser.add_argument("adapter", type=Path, help="a run folder, or its adapter folder")
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder")
    rounding = "default: float32. bfloat16 is half the size, and rounds part of the adapter away"
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32", help=rounding)
    options = parser.parse_args(arguments)
    from harness.commands.export import export

    export(**vars(options))


def _report(arguments: Sequence[str]) -> None:
    """rebuild the page, tables and figures from run folders"""
    parser = argparse.ArgumentParser(prog="harness report", description=_report.__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="a sweep's `out`, or several")
    parser.add_argument("--out", type=Path, help="where the report goes (default: report/ in the first folder)")
    options = parser.parse_args(arguments)
    from harness.analysis.report import write_report

    out = options.out or options.folders[0] / "report"
    print(write_report(*options.folders, out=out))
    logging.getLogger("harness").info("The report is %s", out / "index.html")


def _wandb_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"harness {name}", description=description)
    parser.add_argument("folder", type=Path, help="a sweep's `out`")
    parser.add_argument("--project", help="default: the sweep's own, else W&B's setting, else rlvr-harness")
    parser.add_argument("--entity", help="default: the sweep's own, else W&B's setting")
    return parser


def _sync(arguments: Sequence[str]) -> None:
    """rebuild a sweep's W&B runs from its run folders"""
    parser = _wandb_parser("sync", _sync.__doc__)
    parser.add_argument("--offline", action="store_true", help="write offline runs, for `wandb sync` later")
    options = parser.parse_args(arguments)
    from harness.commands.sync import sync

    sync(**vars(options))


def _dashboard(arguments: Sequence[str]) -> None:
    """create a W&B workspace for a sweep"""
    parser = _wandb_parser("dashboard", _dashboard.__doc__)
    parser.add_argument("--dry-run", action="store_true", help="list the panels, and contact no server")
    options = parser.parse_args(arguments)
    from harness.commands.dashboard import create_dashboard

    create_dashboard(**vars(options))


def _serve(arguments: Sequence[str]) -> None:
    """serve a model for chat and training, with TTRL while idle"""
    from harness.commands.adapter_settings import with_adapters_model
    from harness.commands.hydra_app import Command, run_command
    from harness.commands.serve import serve

    run_command("serve", Command(serve, with_adapters_model), arguments, config_name="serve")


_COMMANDS = {
    command.__name__.removeprefix("_"): command
    for command in (_run, _compare, _plan, _watch, _stop, _eval, _grade, _export, _report, _dashboard, _sync, _serve)
}


class Terminated(KeyboardInterrupt):
    """SIGTERM, which closes the run folders as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise Terminated


class _Outliving:
    """A stream that goes on when its reader has gone, as `head` does. The run folders have everything anyway."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._reader_may_go():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._reader_may_go():
            self._stream.flush()

    @contextmanager
    def _reader_may_go(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


class _ToStderr(logging.Handler):
    """Looks the stream up each time, since a live table replaces it with one that writes above the table."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.StreamHandler(sys.stderr).emit(record)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is ours, and not a notebook's
        collect_garbage_less_often()
    arguments = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:<11}{command.__doc__}" for name, command in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="harness",
        usage="harness COMMAND [ARGUMENTS]",
        description=f"Sweep RLVR loss mixtures, and see what each arm really trained on.\n\ncommands:\n{listing}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help=argparse.SUPPRESS)
    command = _COMMANDS[parser.parse_args(arguments[:1] or ["--help"]).command]

    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (cast(TextIO, _Outliving(stream)) for stream in streams)
    log = logging.getLogger("harness")
    handler = _ToStderr()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    on_termination = signal.signal(signal.SIGTERM, _terminate)
    try:
        command(arguments[1:])
    except (UserError, RunsFailed) as error:
        print(f"harness: {' '.join(str(error).split())}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as interrupt:
        print("harness: interrupted", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, on_termination)
        log.removeHandler(handler)
        sys.stdout.flush()
        sys.stdout, sys.stderr = streams
    return 0
