"""The retention gate's tasks, and an adapter's score on them."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from harness.config import Config
from harness.engine.adapters import Adapter
from harness.engine.engine import Engine
from harness.engine.sampler import Request
from harness.errors import RunsFailed, UserError
from harness.identity import GRADER
from harness.serve import background
from harness.serve.settings import SMALLEST_GATE, GateConfig
from harness.serve.store import prompt_key
from harness.tasks import TaskSource
from harness.tasks.logic import LogicTasks
from harness.tasks.splits import distinct
from harness.tasks.user_file import FileTasks
from harness.tracking.user_code import source_behind
from harness.training.evaluation import eval_row, responses_to
from harness.user_calls import announced_if_slow

_LOGIC_TOKENS = 48


class GateSet:
    def __init__(self, config: Config, gate: GateConfig) -> None:
        self.max_drop = gate.max_drop
        self._source: TaskSource
        if gate.path is None:
            self._source = LogicTasks()
            self.tasks = list(self._source.tasks("validation")[: gate.tasks])
        else:
            self._source = FileTasks(path=gate.path, verifier=gate.verifier, sandbox=config.task.get("sandbox", True))
            self.tasks = sorted(distinct(tuple(self._source.all_tasks())), key=lambda task: task.id)
        self.prompts = {prompt_key(task.messages or (("user", task.prompt),)) for task in self.tasks}
        if not self._source.has_truth:
            raise UserError(f"serve.gate.path: {gate.path} has no answers to score by")
        if len(self.prompts) < SMALLEST_GATE:
            raise UserError(
                f"serve.gate.path: {len(self.prompts)} distinct prompts cannot tell a drop of a few points from "
                f"chance. It takes at least {SMALLEST_GATE}"
            )
        self._source.check_ready()
        self.max_new_tokens = gate.max_new_tokens or (config.sampling.max_new_tokens if gate.path else _LOGIC_TOKENS)
        code = [source_behind(*function) for function in self._source.own_functions().values()]
        scoring = (self.tasks, gate.verifier, code, GRADER, self.max_new_tokens)
        self.checksum = hashlib.sha256(repr(scoring).encode()).hexdigest()

    def score(self, engine: Engine, adapter: Adapter | None) -> background.Work[list[dict[str, Any]]]:
        """Rows of evals.jsonl, less the step."""
        prompts = (engine.tokenizer.encode_prompt(task.conversation) for task in self.tasks)
        requests = [Request(adapter=adapter, prompt=each, max_new_tokens=self.max_new_tokens) for each in prompts]
        replies = yield from background.sample(engine, requests)
        responses = responses_to(self.tasks, replies, engine)
        with announced_if_slow("the gate's verifier"):
            verdicts = yield from background.in_thread(partial(self._source.verify, responses))
        if all(verdict.grade is None for verdict in verdicts):  # every adapter would pass
            raise RunsFailed(f"no reply could be graded: {verdicts[0].reason}")
        return [eval_row("gate", *each) for each in zip(responses, replies, verdicts, strict=True)]


def compare(candidate: Sequence[bool], baseline: Sequence[bool]) -> dict[str, int]:
    """Paired by task."""
    pairs = list(zip(candidate, baseline, strict=True))
    return {"gained": pairs.count((True, False)), "lost": pairs.count((False, True))}
