"""Everything that `harness run` refuses before it loads a model. `harness plan` makes the same checks."""

from collections.abc import Sequence
from itertools import combinations
from typing import get_args

from harness.errors import UserError, require
from harness.records import Split
from harness.runs.folder import check_writable
from harness.runs.lineage import trained_prompts
from harness.setup import Setup
from harness.sweep.placement import Placed, has_work, place
from harness.tasks import TaskSource
from harness.tasks.splits import prompt_key, task_key
from harness.training.judging import check_ready
from harness.wording import counted


def checked_runs(setups: Sequence[Setup], *, runs_here: bool = True) -> tuple[list[Placed], list[Placed]]:
    """Each setup's run, and the distinct runs that have work left. A pack that is sent elsewhere checks its machine."""
    for setup in setups:
        config = setup.config
        available = len(setup.source.distinct_tasks("train"))
        prompts = config.train.prompts_per_step
        require(prompts <= available, "train.prompts_per_step", f"at most the {available} training tasks", prompts)
        if config.train.keep_best:
            _check_can_validate(setup)
    for source in {repr(each.config.task): each.source for each in setups if each.config.eval.limit != 0}.values():
        _refuse_leaks(source.unadapted)
    for setup in {repr((each.config.adapter, each.config.task, each.config.eval)): each for each in setups}.values():
        _refuse_seen_tasks(setup)
    placed = place(setups)
    unfinished = [run for run in {run.path: run for run in placed}.values() if has_work(run)]
    for run in unfinished:
        check_ready(run.setup, on_this_machine=runs_here)
        check_writable(run.path)
    return placed, unfinished


def _check_can_validate(setup: Setup) -> None:
    if not (setup.can_be_scored and setup.scored_tasks("validation")):
        raise UserError("train.keep_best: it needs validation tasks with answers, and eval's limits above 0")


def _refuse_seen_tasks(setup: Setup) -> None:
    """A start that has trained on them would be scored on what it remembers."""
    adapter = setup.config.adapter
    if adapter is None or setup.config.eval.limit == 0:
        return
    trained = trained_prompts(adapter)
    scored: tuple[Split, ...] = ("heldout", "validation")
    for split in scored:
        if seen := [task.id for task in setup.source.tasks(split) if prompt_key(task.asked) in trained]:
            raise UserError(
                f"adapter: {adapter} was trained on {counted(len(seen), 'task')} of this run's {split} split, such as "
                f"{seen[0]}. Use the task settings and task.seed of its own run"
            )
    for name, further in setup.further.items():
        if seen := [task.id for task in further.tasks if prompt_key(task.asked) in trained]:
            raise UserError(f"adapter: {adapter} was trained on {seen[0]} of eval.tasks.{name}, which is to be scored")


def _refuse_leaks(source: TaskSource) -> None:
    keys = {split: {task_key(task): task.id for task in source.tasks(split)} for split in get_args(Split)}
    for one, other in combinations(keys, 2):
        if shared := next((key for key in keys[one] if key in keys[other]), None):
            raise UserError(
                f"task: {keys[one][shared]} of the {one} split is {keys[other][shared]} of the {other} split. "
                "harness.tasks.splits.split_tasks keeps them apart"
            )
