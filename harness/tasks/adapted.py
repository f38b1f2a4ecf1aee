"""Any task source under the settings that all tasks share: a system prompt, a template and reward functions."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from types import ModuleType

from harness.config import TaskOptions
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.tasks import TaskSource
from harness.tasks.datafile import without_garbage_collection
from harness.tasks.functions import find_function
from harness.tasks.rewards import Rewards
from harness.tasks.rewards.conventions import Context, columns_of
from harness.tasks.splits import Same
from harness.tasks.templates import check_template, dressed, placeholders


class AdaptedTasks(TaskSource):
    def __init__(self, source: TaskSource, options: TaskOptions, max_steps: int) -> None:
        self._source = source
        self._options = options
        self._max_steps = max_steps
        self._tasks: dict[Split, Sequence[Task]] = {}
        self.rewards = Rewards(options) if options.rewards else None
        if self.rewards:
            source.expect_rewards()

    @property
    def unadapted(self) -> TaskSource:
        return self._source

    def tasks(self, split: Split) -> Sequence[Task]:
        if split not in self._tasks:
            tasks = self._source.tasks(split)
            template = self._options.prompt_template
            if template is not None:
                check_template(template, self._columns, self._source.secret_columns())
            if template is not None or self._options.system_prompt is not None:
                tasks = _dressed(Same(tasks), template, self._options.system_prompt)
            self._tasks[split] = tasks
        return self._tasks[split]

    @cached_property
    def _columns(self) -> list[str]:
        tasks = self._source.all_tasks()
        examples = {
            (tuple(task.row), bool(task.answer), bool(task.solution), bool(task.domain)): task for task in tasks
        }
        return list(dict.fromkeys(name for task in examples.values() for name in columns_of(task)))

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        truth = self._source.verify(_as_asked(responses)) if self._source.has_truth else None
        if self.rewards is None:
            return truth or []
        context = Context(columns=self._columns, max_steps=self._max_steps, form=self._options.reward_format)
        return self.rewards.judge(responses, truth, context)

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        return self._source.ballots(_as_asked(responses))

    @property
    def has_truth(self) -> bool:
        return self._source.has_truth or self.rewards is not None

    @property
    def concurrent(self) -> bool:
        return self._source.concurrent and self.rewards is None

    @property
    def runs_user_code(self) -> bool:
        return self._source.runs_user_code or self.rewards is not None

    @property
    def accepts_other_answers(self) -> bool:
        return self._source.accepts_other_answers or self.rewards is not None

    @property
    def has_own_heldout(self) -> bool:
        return self._source.has_own_heldout

    @property
    def reads_tokens(self) -> bool:
        functions = self.rewards.functions.values() if self.rewards else ()
        return any("completion_ids" in function.parameters for function in functions)

    def check_ready(self) -> None:
        self._source.check_ready()
        if self.rewards:
            self.rewards.check(self._columns)

    def loading_notes(self) -> list[str]:
        return self._source.loading_notes()

    def tests_checksum(self) -> str:
        return self._source.tests_checksum()

    def own_functions(self) -> dict[str, list[tuple[ModuleType, str]]]:
        rewards = {"rewards": list(map(find_function, self._options.reward_functions))} if self.rewards else {}
        return self._source.own_functions() | rewards

    def column_checksums(self) -> dict[str, str]:
        reads = {
            "rewards": self.rewards,
            "prompt_template": placeholders(self._options.prompt_template or "") - {"prompt"},
        }
        if not any(reads.values()):
            return {}
        rows = json.dumps([task.row for task in self._source.all_tasks()], default=str)
        checksum = hashlib.sha256(rows.encode()).hexdigest()
        return {key: checksum for key, read in reads.items() if read}


@lru_cache(maxsize=16)  # a sweep's runs have the same tasks
@without_garbage_collection()
def _dressed(tasks: Same, template: str | None, system_prompt: str | None) -> list[Task]:
    return [dressed(task, template, system_prompt) for task in tasks.tasks]


def _as_asked(responses: Sequence[Response]) -> list[Response]:
    """A template changes what the model reads, and never how a reply is graded."""
    return [replace(each, task=replace(each.task, prompt=each.task.asked)) for each in responses]
