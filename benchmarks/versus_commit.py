"""This checkout against another commit, on the CPU workloads of `make bench`.

The two processes take turns, a second or so each, and each is charged for its own turns alone. A shared machine's
speed drifts over minutes, and this way it drifts for both.
"""

import argparse
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.versus_trl import checked_steps, harness_arguments
from benchmarks.workloads import WORKLOADS, write_model

ROOT = Path(__file__).parent.parent


class Side:
    def __init__(self, checkout: Path, arguments: list[str], out: Path, turn_seconds: float) -> None:
        self.out = out
        self._turn_seconds = turn_seconds
        self._turns = []
        self._log = out.with_suffix(".log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=checkout, stdout=log, stderr=log)
        self.process.send_signal(signal.SIGSTOP)

    def take_turn(self) -> None:
        began = time.time()
        self.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(self._turn_seconds)
        self.process.send_signal(signal.SIGSTOP)
        self._turns.append((began, time.time()))
        if self.process.returncode:
            sys.exit(self._log.read_text())

    def step_seconds(self, steps: list[dict]) -> float:
        """After the first step."""
        first, *later = (step["time"] for step in steps)
        return sum(max(0, min(end, later[-1]) - max(start, first)) for start, end in self._turns) / len(later)


def check_out(commit: str, folder: Path) -> None:
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder, check=True)
    for name in ("analysis", "conf", "experiments"):  # as the wheel has them
        if not (link := folder / "harness" / name).exists():
            link.symlink_to(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("workloads", nargs="+", choices=[name for name, each in WORKLOADS.items() if not each.on_gpu])
    parser.add_argument("--runs", type=int, nargs="+", default=[1, 7])
    parser.add_argument("--steps", type=int, help="in place of each workload's own number")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--humaneval", type=Path, default=Path("../shared/data/HumanEvalPlus.jsonl.gz"))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for both sides")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        check_out(options.commit, scratch / "other")
        write_model(scratch / "model", on_gpu=False)
        for name, runs in ((name, runs) for name in options.workloads for runs in options.runs):
            workload = replace(WORKLOADS[name], steps=options.steps or WORKLOADS[name].steps)
            sides = []
            # Turns of unequal length, so that the two reach their timed steps at about the same time.
            for checkout, turn_seconds in ((scratch / "other", 1.2), (ROOT, 0.8)):
                out = scratch / f"{name}-{runs}-{len(sides)}"
                arguments = harness_arguments(workload, runs, scratch / "model", out, options)
                sides.append(Side(checkout, arguments, out, turn_seconds))
            try:
                while running := [side for side in sides if side.process.poll() is None]:
                    for side in running:
                        side.take_turn()
            finally:
                for side in sides:
                    side.process.kill()
            before, now = (side.step_seconds(checked_steps(workload, runs, side.out)) for side in sides)
            print(f"{name:<13}{runs} runs: {before:7.2f} s/step then, {now:7.2f} now, {before / now:.2f}x", flush=True)


if __name__ == "__main__":
    main()
