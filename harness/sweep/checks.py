"""Everything that `harness run` refuses before it loads a model. `harness plan` makes the same checks."""

from collections.abc import Sequence
from itertools import combinations
from typing import get_args

from harness.errors import UserError, require
from harness.records import Split
from harness.setup import Setup
from harness.sweep.placement import Placed, has_work, place
from harness.tasks import TaskSource
from harness.tasks.splits import task_key
from harness.tracking.folder import check_writable
from harness.training.judging import check_ready


def checked_runs(setups: Sequence[Setup], *, runs_here: bool = True) -> tuple[list[Placed], list[Placed]]:
    """Each setup's run, and the distinct runs that have work left. A pack that is sent elsewhere checks its machine."""
    for setup in setups:
        config = setup.config
        require(
            config.adapter is None, "adapter", "unset, since `harness run` starts from the base model", config.adapter
        )
        available = len(setup.source.distinct_tasks("train"))
        prompts = config.train.prompts_per_step
        require(prompts <= available, "train.prompts_per_step", f"at most the {available} training tasks", prompts)
    for source in {repr(each.config.task): each.source for each in setups if each.config.eval.limit != 0}.values():
        _refuse_leaks(source)
    placed = place(setups)
    unfinished = [run for run in {run.path: run for run in placed}.values() if has_work(run)]
    for run in unfinished:
        check_ready(run.setup, on_this_machine=runs_here)
        check_writable(run.path)
    return placed, unfinished


def _refuse_leaks(source: TaskSource) -> None:
    keys = {split: {task_key(task): task.id for task in source.tasks(split)} for split in get_args(Split)}
    for one, other in combinations(keys, 2):
        if shared := next((key for key in keys[one] if key in keys[other]), None):
            raise UserError(
                f"task: {keys[one][shared]} of the {one} split is {keys[other][shared]} of the {other} split. "
                "harness.tasks.splits.split_tasks keeps them apart"
            )
