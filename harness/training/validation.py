"""When a run is scored, and on what: validation along the way, and everything else at its two ends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from harness.records import Split, Task
from harness.runs.scoring import FURTHER, SAMPLED, leading_score
from harness.training.evaluation import Evaluation, Evaluator
from harness.training.run import Best, Run


def evaluate(evaluator: Evaluator, runs: Sequence[Run], title: str, *, leave: bool = True) -> None:
    due = [(run, evaluation) for run in runs for evaluation in _due(run)]
    # Which adapter is the best is known only once the last one has been validated.
    waits = [run.config.train.keep_best and evaluation.split != "validation" for run, evaluation in due]
    for turn in (False, True):
        own = [pair for pair, wait in zip(due, waits, strict=True) if wait is turn and pair[0].active]
        _score(evaluator, own, title, leave)
    for run in runs:
        run.mirror.catch_up()


def _score(evaluator: Evaluator, due: Sequence[tuple[Run, Evaluation]], title: str, leave: bool) -> None:
    evaluations = [
        replace(evaluation, adapter=run.best.adapter) if run.best and evaluation.split != "validation" else evaluation
        for run, evaluation in due
    ]
    scored = evaluator.score(evaluations, title, leave=leave)
    for (run, evaluation), graded in zip(due, scored, strict=True):
        rows = []
        with run.failing_alone():
            rows = graded.result()
            if evaluation.split == "validation":
                _keep_if_best(run, leading_score(rows))
            elif evaluation.split == "heldout" and _lacks_constant_reply(run):
                run.folder.describe(constant_reply=evaluator.constant_reply(evaluation))
        run.folder.append("evals", ({"step": run.step, **row} for row in rows))


def _lacks_constant_reply(run: Run) -> bool:
    return run.setup.source.has_truth and "constant_reply" not in run.folder.description


def _keep_if_best(run: Run, score: float) -> None:
    """The cold model is no candidate, or an arm that does harm would show no change."""
    if run.config.train.keep_best and run.step and (run.best is None or score > run.best.score):
        run.best = Best(run.step, score, run.adapter.copy())


def _due(run: Run) -> list[Evaluation]:
    if not run.setup.can_be_scored:
        run.folder.note("nothing is evaluated, since the task has no answers")
    every = run.config.eval.every
    is_end = run.step == 0 or run.complete
    if not (is_end or run.at_rung or (every and run.step % every == 0)):
        return []
    due = list(_evaluations(run, is_end=is_end))
    if run.resumed_from and run.resumed_from.step == run.step:
        scored = {row["split"] for row in run.folder.rows("evals") if row["step"] == run.step}
        due = [evaluation for evaluation in due if evaluation.split not in scored]
    return [evaluation for evaluation in due if evaluation.tasks]


def _evaluations(run: Run, *, is_end: bool) -> Iterator[Evaluation]:
    setup = run.setup
    limits = run.config.eval
    if setup.can_be_scored:
        yield Evaluation(setup, run.policy, "validation", _tasks(run, "validation", "validation"))
    if setup.can_be_scored and is_end:
        yield Evaluation(setup, run.policy, "heldout", _tasks(run, "heldout", "heldout"))
        if limits.samples > 1:
            yield Evaluation(setup, run.policy, SAMPLED, _tasks(run, "heldout", SAMPLED), limits.samples)
    for name, further in setup.further.items() if is_end else ():
        yield Evaluation(further.setup, run.policy, FURTHER + name, further.tasks)


def _tasks(run: Run, split: Split, recorded_as: str) -> Sequence[Task]:
    """A run that goes on is scored on the tasks that its cold model was."""
    if run.resumed_from:
        cold = takewhile(lambda row: row["step"] == 0, run.folder.rows("evals"))
        scored = {row["task_id"] for row in cold if row["split"] == recorded_as}
        return [task for task in run.setup.source.tasks(split) if task.id in scored]
    return run.setup.scored_tasks(split)
