"""The commands, for a notebook or a script. They take the command line's overrides, and raise its errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict, Unpack

import pandas as pd

from harness.analysis.load import Sweep, load
from harness.analysis.mixture import Mixture
from harness.analysis.outcomes import Outcomes
from harness.analysis.report import write_report
from harness.commands.adapter_settings import with_adapters_model
from harness.commands.compare import compare as run_comparison
from harness.commands.given import Reward, Rows, data_overrides, given_rewards
from harness.commands.hydra_app import Command, run_command
from harness.commands.overrides import quoted
from harness.commands.run import run_sweep
from harness.errors import RunsFailed, UserError

__all__ = [
    "RunsFailed",
    "Sweep",
    "UserError",
    "compare",
    "comparisons",
    "load",
    "objectives",
    "report",
    "results",
    "run",
]


class _Inputs(TypedDict, total=False):
    config_dir: str | Path | None
    data: Rows | None
    validation: Rows | None
    heldout: Rows | None
    rewards: Reward | Sequence[Reward]
    reward_weights: Sequence[float] | None


def run(*overrides: str, out: str | Path, **inputs: Unpack[_Inputs]) -> Sweep:
    """As `harness run -m`. Returns every run in `out`.

    `data`, `validation` and `heldout` are the rows of `task=file`, which are saved below `out`. `rewards` are functions
    as TRL or verl takes them, with `reward_weights`. `config_dir` holds your own configs.
    """
    with _arguments(overrides, out, **inputs) as arguments:
        run_command("run", Command(run_sweep, with_adapters_model), ["-m", *arguments])
    return load(out)


def compare(*overrides: str, out: str | Path, **inputs: Unpack[_Inputs]) -> Sweep:
    """As `harness compare`, with the inputs of `run`. Returns the final runs, whose `contest` holds the search."""
    with _arguments(overrides, out, **inputs) as arguments:
        run_command("compare", Command(run_comparison, with_adapters_model), arguments, config_name="compare")
    return load(out)


@contextmanager
def _arguments(
    overrides: Sequence[str],
    out: str | Path,
    *,
    config_dir: str | Path | None = None,
    data: Rows | None = None,
    validation: Rows | None = None,
    heldout: Rows | None = None,
    rewards: Reward | Sequence[Reward] = (),
    reward_weights: Sequence[float] | None = None,
) -> Iterator[list[str]]:
    flags = ["--config-dir", str(config_dir)] if config_dir else []
    tables = data_overrides(Path(out), data, validation, heldout)
    with given_rewards(rewards, reward_weights, overrides) as functions:
        yield [*flags, *tables, *functions, *overrides, f"out={quoted(str(out))}"]


def comparisons(sweep: Sweep) -> pd.DataFrame:
    """The rows of comparisons.csv."""
    return Outcomes(sweep).comparisons


def results(sweep: Sweep) -> pd.DataFrame:
    """The rows of results.csv."""
    return Outcomes(sweep).results


def objectives(sweep: Sweep) -> pd.DataFrame:
    """The rows of objectives.csv."""
    return Mixture(Outcomes(sweep)).objectives


def report(*folders: str | Path, out: str | Path | None = None) -> Path:
    """As `harness report`. Returns the page."""
    target = Path(out) if out else Path(folders[0], "report")
    write_report(*map(Path, folders), out=target)
    return target / "index.html"
