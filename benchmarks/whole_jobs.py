"""Short whole runs of the default model, to show where arms, reward functions, gym tasks and `api` spend their time."""

import contextlib
import io
import logging
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import pandas as pd

from harness import api
from harness.runs.folder import run_folders

TUTORIAL = Path(__file__).parent.parent / "examples/tutorial"
SHORT = ["train.steps=2", "sampling.max_new_tokens=24", "eval.limit=0", "wandb.mode=disabled"]
ARMS = "grpo dr_grpo dapo gspo cispo rloo maxrl nsr dpo dft self_distill sft_reference".split()


def through_the_shell(*overrides: str, out: Path) -> None:
    subprocess.run([sys.executable, "-m", "harness", "run", *overrides, f"out={out}"], check=True, capture_output=True)


def timed(name: str, interface, scratch: Path, *overrides: str) -> None:
    out = scratch / str(time.time_ns())
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        interface(*SHORT, *overrides, out=out)
    whole = time.perf_counter() - began
    steps = [row["seconds"] for row in run_folders(out)[0].rows("steps")]
    phases = ", ".join(f"{phase} {fmean(each[phase] for each in steps):.2f}" for phase in ("sample", "judge", "train"))
    around = whole - sum(sum(each.values()) for each in steps)
    print(f"{name:<34}a step: {phases}; around the steps {around:.1f} s", flush=True)


def main() -> None:
    logging.disable()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for arm in ARMS:
            timed(arm, api.run, scratch, f"arm={arm}")
        small = pd.read_csv(TUTORIAL / "problems.csv")
        large = small.sample(200_000, replace=True, random_state=0, ignore_index=True)
        large.assign(prompt=large.index.astype(str) + ". " + large["prompt"]).to_csv(scratch / "large.csv", index=False)
        rewards = ["task=file", f"task.rewards=[{TUTORIAL}/rewards.py:correct,{TUTORIAL}/rewards.py:tidy]"]
        jobs = {
            "rewards, 600 rows": [*rewards, f"task.path={TUTORIAL}/problems.csv"],
            "rewards, 200,000 rows": [*rewards, f"task.path={scratch}/large.csv"],
            "gym, 1,400 tasks": ["task=gym", "task.name=chain_sum"],
            "gym, 50,000 tasks": ["task=gym", "task.name=chain_sum", "task.size=50000"],
        }
        for name, overrides in jobs.items():
            timed(f"{name}, shell", through_the_shell, scratch, "arm=rloo", *overrides)
            timed(f"{name}, api", api.run, scratch, "arm=rloo", *overrides)


if __name__ == "__main__":
    main()
