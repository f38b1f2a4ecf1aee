"""The method: sample, judge, route, step, record. A pack's runs go through it together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from time import perf_counter, time

from harness.engine.engine import Engine
from harness.engine.gradients import Job
from harness.evaluation import Evaluator
from harness.progress import progress_bar
from harness.records import Rollout
from harness.run import Run
from harness.tracking.rows import StepRecord


def train_pack(engine: Engine, evaluator: Evaluator, runs: Sequence[Run]) -> None:
    evaluate(evaluator, runs, "Scoring the cold model")
    with progress_bar(
        f"Training {len(runs)} run{'s' * (len(runs) > 1)}", max(run.config.train.steps for run in runs), "steps"
    ) as bar:
        while active := [run for run in runs if not run.done]:
            step(engine, active)
            for run in active:
                if run.done:
                    run.save_adapter()
            evaluate(evaluator, [run for run in active if not run.done], "Validating", leave=False)
            bar.update()
    evaluate(evaluator, runs, "Scoring the trained models")
    for run in runs:
        run.finish()


def step(engine: Engine, runs: Sequence[Run]) -> None:
    seconds: dict[str, float] = {}
    with _timed(seconds, "sample"):
        requests = [run.requests() for run in runs]
        replies = iter(engine.sample([request for own in requests for request in own]))
        rollouts = [run.rollouts(list(islice(replies, len(own)))) for run, own in zip(runs, requests, strict=True)]
    with _timed(seconds, "judge"):
        records = {run: _judge_and_route(run, own) for run, own in zip(runs, rollouts, strict=True)}
    with _timed(seconds, "train"):
        training = [run for run in runs if records[run].routed.spec.entries]
        jobs = [Job(run.adapter, records[run].routed.spec, run.setup.objectives) for run in training]
        for run, gradient in zip(training, engine.gradients(jobs), strict=True):
            record, update = records[run], run.optimizer.step(gradient)
            if update is None:
                record.routed = record.routed.all_dropped("non_finite")
            else:
                record.commit, record.grad_norm = update.commit, update.grad_norm
                record.losses, record.trainer_logprobs = gradient.losses, gradient.logprobs
    for run, record in records.items():
        run.record_step(record, {"seconds": seconds, "pack_size": len(runs), "time": round(time(), 3)})


def _judge_and_route(run: Run, rollouts: Sequence[Rollout]) -> StepRecord:
    truth = run.setup.source.verify([rollout.response for rollout in rollouts])
    judgements = run.setup.judge.judge(rollouts, truth, run.judge_rng())
    routed = run.router.route(rollouts, judgements)
    return StepRecord(step=run.step + 1, rollouts=rollouts, truth=truth, judgements=judgements, routed=routed)


def evaluate(evaluator: Evaluator, runs: Sequence[Run], title: str, *, leave: bool = True) -> None:
    due = [(run, exam) for run in runs for exam in run.exams_due()]
    for (run, exam), rows in zip(due, evaluator.score([exam for _, exam in due], title, leave=leave), strict=True):
        run.record_exam(exam.split, rows)


@contextmanager
def _timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = perf_counter()
    yield
    seconds[phase] = round(perf_counter() - start, 4)
