"""The `harness` command. Each subcommand imports what it needs, so that the quick ones never load torch."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.errors import UserError

_EXAMPLES = """\
examples:
  harness run arm=default seed=0 out=runs/try
  harness run -m arm=buggy,no_unlike seed=0,1,2 out=runs/x
  harness plan -m experiment=mixture
  harness report runs/x
  harness eval adapter=runs/x/buggy-seed0 task.difficulty=2

`harness run --help` lists every config group and key."""


def _run(arguments: Sequence[str]) -> None:
    """train one run, or a sweep with -m"""
    from harness.hydra_app import Command, run_command
    from harness.sweep import run_sweep

    run_command("run", Command(run_sweep), arguments)


def _plan(arguments: Sequence[str]) -> None:
    """say what each arm can train on, without loading weights"""
    from harness.hydra_app import Command, run_command
    from harness.plan import print_plan

    # Hydra's sweeper always writes a file, and its parser wants all overrides side by side.
    at = next((index for index, item in enumerate(arguments) if "=" in item and item[0] != "-"), len(arguments))
    with TemporaryDirectory() as scratch:
        run_command("plan", Command(print_plan), [*arguments[:at], f"hydra.sweep.dir='{scratch}'", *arguments[at:]])


def _eval(arguments: Sequence[str]) -> None:
    """score a model or an adapter on a task"""
    from harness.eval_command import evaluate_all, with_adapter_settings
    from harness.hydra_app import Command, run_command

    run_command("eval", Command(evaluate_all, with_adapter_settings), arguments)


def _report(arguments: Sequence[str]) -> None:
    """rebuild a sweep's tables from its run folders"""
    parser = argparse.ArgumentParser(prog="harness report", description=_report.__doc__)
    parser.add_argument("folder", type=Path, help="the sweep's `out`; the tables go to its report/")
    folder = parser.parse_args(arguments).folder
    from harness.analysis.report import write_report

    print(write_report(folder))


_COMMANDS = {"run": _run, "plan": _plan, "eval": _eval, "report": _report}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:<8}{command.__doc__}" for name, command in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="harness",
        usage="harness COMMAND [ARGUMENTS]",
        description=f"Sweep RLVR loss mixtures, and see what each arm really trained on.\n\ncommands:\n{listing}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help=argparse.SUPPRESS)
    command = _COMMANDS[parser.parse_args(arguments[:1] or ["--help"]).command]

    log, handler = logging.getLogger("harness"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        command(arguments[1:])
    except UserError as error:
        print(f"harness: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("harness: interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0
