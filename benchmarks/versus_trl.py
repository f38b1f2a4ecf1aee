"""`make bench`: `harness run arm=grpo` against TRL's GRPOTrainer, one process after another, on the same work."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.workloads import WORKLOADS, Workload, write_model

TRL_SETTINGS = {
    "plain": {},
    "no_autocast": {"bf16": False},
    "static_cache": {"cache_implementation": "static"},
    "pairs": {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 8},
    "continuous_batching": {"use_transformers_continuous_batching": True},
    "micro_batches": {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4},
}


@dataclass
class Timing:
    times: list[float]
    """When each step ended."""
    reply_tokens: float
    peak_device_bytes: int | None
    process_seconds: float
    remark: str = ""

    @property
    def step_seconds(self) -> float:
        """The first step holds warm-up and compilation, and counts as start-up."""
        return fmean(end - start for start, end in pairwise(self.times))

    def line(self, name: str) -> str:
        overhead = self.process_seconds - len(self.times) * self.step_seconds
        parts = [f"{name:<26}{self.step_seconds:8.2f} s/step", f"start-up and exit {overhead:5.1f} s"]
        parts.append(f"{self.reply_tokens:.0f} tokens/reply")
        if self.peak_device_bytes:
            parts.append(f"peak {self.peak_device_bytes / 1e9:.1f} GB")
        return "  ".join([*parts, self.remark])


def _timed(*arguments: str, limit: float | None = None) -> float:
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *arguments], check=True, capture_output=True, text=True, timeout=limit, env=environment
    )
    return time.perf_counter() - start


def _rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def harness_arguments(workload: Workload, runs: int, model: Path, out: Path, options: argparse.Namespace) -> list[str]:
    """For `python -m`. Each run has its own seed, so that runs share neither prompts nor replies."""
    return [
        *("harness", "run", "-m", "arm=grpo", f"seed=range({runs})", f"out={out}"),
        *("eval.limit=0", "wandb.mode=offline", f"model.name={model}", f"model.dtype={options.dtype}"),
        f"model.device={'cuda' if workload.on_gpu else 'cpu'}",
        *(f"train.steps={workload.steps}", f"train.prompts_per_step={workload.prompts}", f"sampling.k={workload.k}"),
        *(f"sampling.max_new_tokens={workload.new_tokens}", "judge._target_=benchmarks.workloads.HalfCorrect"),
        *(["task=humaneval_prompts", f"task.path={options.humaneval.resolve()}"] if workload.humaneval else []),
        *options.set,
        *("--config-dir", str(Path(__file__).parent / "conf")),
    ]


def checked_steps(workload: Workload, runs: int, out: Path) -> list[dict]:
    steps = _rows(out / "grpo-seed0" / "steps.jsonl")
    assert all(step["commit"] and step["pack_size"] == runs for step in steps), "a step did not train the whole pack"
    assert fmean(step["reply_tokens"] for step in steps) > 0.99 * workload.new_tokens, "replies ended early"
    return steps


def time_harness(workload: Workload, runs: int, model: Path, out: Path, options: argparse.Namespace) -> Timing:
    seconds = _timed(*harness_arguments(workload, runs, model, out, options))
    steps = checked_steps(workload, runs, out)
    timing = Timing(
        times=[step["time"] for step in steps],
        reply_tokens=fmean(step["reply_tokens"] for step in steps),
        peak_device_bytes=json.loads((out / "grpo-seed0" / "run.json").read_text())["peak_device_bytes"],
        process_seconds=seconds,
    )
    phases = {phase: fmean(step["seconds"][phase] for step in steps[1:]) for phase in steps[0]["seconds"]}
    tracking = 1 - sum(phases.values()) / timing.step_seconds
    parts = [f"{phase} {seconds:.2f} s" for phase, seconds in phases.items()]
    timing.remark = f"({', '.join(parts)}, tracking {tracking:.1%})"
    return timing


def time_trl(workload: Workload, settings: dict, model: Path, harness_run: Path, options: argparse.Namespace) -> Timing:
    texts = [row["prompt"] for row in _rows(harness_run / "rollouts.jsonl") if row["sample"] == 0]
    job = harness_run.parent / "job.json"
    description = {"model": str(model), "texts": texts, "settings": settings, "dtype": options.dtype}
    job.write_text(json.dumps(dataclasses.asdict(workload) | description))
    result = job.with_name("result.json")
    remark = ""
    result.unlink(missing_ok=True)
    try:
        seconds = _timed("benchmarks.trl_side", str(job), limit=options.trl_limit)
    except subprocess.TimeoutExpired:
        if not result.exists() or len(json.loads(result.read_text())["times"]) < 2:
            raise
        seconds = options.trl_limit
        remark = "(stopped at the limit, so start-up holds an unfinished step)"
    return Timing(**json.loads(result.read_text()), process_seconds=seconds, remark=remark)


def compare(workload: Workload, scratch: Path, options: argparse.Namespace) -> None:
    model = scratch / "model"
    write_model(model, workload.on_gpu)
    single = time_harness(workload, 1, model, scratch / "single", options)
    print(single.line("harness, 1 run"), flush=True)
    runs = workload.sweep_runs
    sweep = None if options.alone else time_harness(workload, runs, model, scratch / "sweep", options)
    if sweep:
        print(sweep.line(f"harness, {runs} runs"), flush=True)
    peers = []
    for name in options.trl:
        try:
            peers.append(time_trl(workload, TRL_SETTINGS[name], model, scratch / "single" / "grpo-seed0", options))
            print(peers[-1].line(f"TRL, {name}"), flush=True)
        except subprocess.CalledProcessError as error:
            print(f"TRL, {name}: does not run here: {error.stderr.strip().splitlines()[-1:]}", flush=True)
        except subprocess.TimeoutExpired:
            print(f"TRL, {name}: did not finish two steps in {options.trl_limit:g} s", flush=True)
    if peers:
        best = min(peer.step_seconds for peer in peers)
        packed = f", a sweep of {runs} {runs * best / sweep.step_seconds:.1f}x" if sweep else ""
        print(f"Against TRL's fastest: one run {best / single.step_seconds:.1f}x{packed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--trl", nargs="*", choices=TRL_SETTINGS, default=["micro_batches"], help="the fastest sets the ratios"
    )
    parser.add_argument("--alone", action="store_true", help="time no sweep")
    parser.add_argument("--trl-limit", type=float, help="seconds allowed to each TRL process")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--humaneval", type=Path, help="HumanEvalPlus.jsonl.gz, for the long prompts")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for the harness")
    options = parser.parse_args()
    for name in options.workloads:
        print(f"\n{name}: {WORKLOADS[name]}", flush=True)
        if WORKLOADS[name].humaneval and not (options.humaneval and options.humaneval.is_file()):
            print("skipped: --humaneval names no file")
            continue
        with TemporaryDirectory() as scratch:
            try:
                compare(WORKLOADS[name], Path(scratch), options)
            except subprocess.CalledProcessError as error:
                sys.exit(error.stderr)


if __name__ == "__main__":
    main()
