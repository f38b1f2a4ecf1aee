"""The search of `harness compare` against the full grid: its time, and how good its choices are.

Each trial has a seed and logic tasks of its own. Where the two choose differently, both choices are scored at the end
of the grid's own runs: on validation, which the grid picked its best from, and on tasks that neither has seen.
The grid goes on from the search's checkpoints, and is charged for the steps before them and none of their evaluations.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

from harness.runs.contest import read_contest
from harness.runs.folder import SEARCH, run_folders

UNSEEN_TASKS = 300


def harness_seconds(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "harness", *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def training_seconds(out: Path) -> float:
    steps = (row for run in run_folders(out) for row in run.rows("steps"))
    return sum(sum(row["seconds"].values()) / row["pack_size"] for row in steps)


def unseen_accuracy(grid: Path, arm: str, rate: float) -> float:
    runs = run_folders(grid / SEARCH)
    [run] = [
        each for each in runs if (each.description["arm"], each.description["config"]["train"]["lr"]) == (arm, rate)
    ]
    out = grid.with_name(f"{grid.name}-{run.path.name}")
    limits = [f"eval.limit={UNSEEN_TASKS}", "eval.heldout_limit=null"]
    harness_seconds("eval", f"adapter={run.path}", *limits, f"out={out}")
    [file] = out.glob("*.jsonl")
    return fmean(json.loads(line)["grade"] == "correct" for line in file.read_text().splitlines())


def trial(out: Path, arms: str, seed: int, *, from_scratch: bool) -> None:
    halved, grid = (out / f"{name}-{seed}" for name in ("halving", "grid"))
    search = [
        "compare",
        "experiment=compare",
        f"arm={arms}",
        "wandb.mode=disabled",
        f"seed={seed}",
        f"task.seed={seed}",
        "compare.seeds=0",
    ]
    quick = harness_seconds(*search, f"out={halved}")
    whole = 0.0
    if not from_scratch:
        shutil.copytree(halved, grid)
        whole = training_seconds(grid)
    whole += harness_seconds(*search, f"out={grid}", "compare.halving=false")
    print(f"seed {seed}: {quick:.0f} s against {whole:.0f} s, which is {quick / whole:.0%}", flush=True)
    for arm, full in read_contest(grid).arms.items():
        rates = [own.winner["train.lr"] for own in (read_contest(halved).arms[arm], full)]
        scores = {each.settings["train.lr"]: each.scores[-1] for each in full.trials}
        on_validation = scores[rates[0]] - scores[rates[1]]
        unseen = [unseen_accuracy(grid, arm, rate) for rate in rates] if rates[0] != rates[1] else [0, 0]
        gaps = f"{100 * on_validation:+.1f} points on validation, {100 * (unseen[0] - unseen[1]):+.1f} on unseen tasks"
        print(f"  {arm}: {rates[0]:g} against the grid's {rates[1]:g}; {gaps}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--arms", default="rloo,dpo,sft_reference")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 10, 20])
    parser.add_argument(
        "--from-scratch", action="store_true", help="train the grid anew, which takes half as long again"
    )
    options = parser.parse_args()
    for seed in options.seeds:
        trial(options.out, options.arms, seed, from_scratch=options.from_scratch)


if __name__ == "__main__":
    main()
