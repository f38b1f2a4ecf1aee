"""The retention gate's tasks, and an adapter's score on them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from harness.config import SMALLEST_GATE, GateConfig
from harness.engine.adapters import Adapter
from harness.engine.engine import Engine
from harness.engine.memory import Work
from harness.errors import UserError
from harness.runs.identity import GRADER
from harness.runs.user_code import source_behind
from harness.serve import background
from harness.serve.store import prompt_key
from harness.setup import Setup
from harness.tasks import TaskSource
from harness.tasks.logic import LogicTasks
from harness.tasks.splits import distinct
from harness.tasks.user_file import FileTasks
from harness.training.evaluation import Evaluation

_LOGIC_TOKENS = 48


class GateSet:
    def __init__(self, setup: Setup, gate: GateConfig) -> None:
        config = setup.config
        self.max_drop = gate.max_drop
        source: TaskSource
        if gate.path is None:
            source = LogicTasks()
            self.tasks = list(source.tasks("validation")[: gate.tasks])
        else:
            source = FileTasks(path=gate.path, verifier=gate.verifier, sandbox=config.task.get("sandbox", True))
            self.tasks = sorted(distinct(source.all_tasks()), key=lambda task: task.id)
        self.prompts = {prompt_key(task.turns) for task in self.tasks}
        if not source.has_truth:
            raise UserError(f"serve.gate.path: {gate.path} has no answers to score by")
        if len(self.prompts) < SMALLEST_GATE:
            raise UserError(
                f"serve.gate.path: {len(self.prompts)} distinct prompts cannot tell a drop of a few points from "
                f"chance. It takes at least {SMALLEST_GATE}"
            )
        source.check_ready()
        self.max_new_tokens = gate.max_new_tokens or (config.sampling.max_new_tokens if gate.path else _LOGIC_TOKENS)
        sampling = replace(config.sampling, max_new_tokens=self.max_new_tokens)
        self._setup = replace(setup, config=replace(config, sampling=sampling), source=source)
        code = [source_behind(*function) for functions in source.own_functions().values() for function in functions]
        scoring = (self.tasks, gate.verifier, code, GRADER, self.max_new_tokens)
        self.checksum = hashlib.sha256(repr(scoring).encode()).hexdigest()

    def score(self, engine: Engine, adapter: Adapter | None) -> Work[list[dict[str, Any]]]:
        """Rows of evals.jsonl, less the step."""
        evaluation = Evaluation(self._setup, adapter, "gate", self.tasks)
        replies = yield from background.sample(engine, evaluation.requests(engine.tokenizer))
        return (yield from background.in_thread(partial(evaluation.rows, replies, engine.tokenizer)))


def compare(candidate: Sequence[bool], baseline: Sequence[bool]) -> dict[str, int]:
    """Paired by task."""
    pairs = list(zip(candidate, baseline, strict=True))
    return {"gained": pairs.count((True, False)), "lost": pairs.count((False, True))}
