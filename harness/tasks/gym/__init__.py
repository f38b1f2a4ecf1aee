"""`task=gym`: questions from reasoning-gym's generators, each as a domain."""

import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, get_args

from omegaconf import MISSING

from harness.errors import UserError, require
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.sandbox.program import Failed
from harness.tasks import RunsCode
from harness.tasks.gym import grading
from harness.tasks.gym.generators import Generator
from harness.tasks.gym.questions import Questions, gym_version, questions_of
from harness.tasks.reading import answer_ballots
from harness.tasks.splits import Splits, prompt_key, split_of_text
from harness.workers import WorkerDied

_MOST_QUESTIONS = 1_000_000
_CPU_SECONDS_PER_BATCH = 120


@dataclass(kw_only=True)
class GymTasks(RunsCode):
    name: Any = MISSING
    """A generator, or a list of them."""
    options: dict[str, Any] = field(default_factory=dict)
    """For every generator. Under a generator's name, for that one alone."""
    size: int = 1400
    """Questions drawn from each generator. Repeats count once."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._names = self.name if isinstance(self.name, list) else [self.name]
        are_names = all(isinstance(name, str) for name in self._names) and 0 < len(set(self._names)) == len(self._names)
        require(are_names, "task.name", "a generator of reasoning-gym, or a list of distinct ones", self.name)
        require(1 <= self.size <= _MOST_QUESTIONS, "task.size", f"from 1 to {_MOST_QUESTIONS:,}", self.size)

    @cached_property
    def _questions(self) -> dict[str, Questions]:
        # A generator's item i comes from its seed + i, so neighbouring seeds would give nearly the same questions.
        seed = zlib.crc32(f"gym/{self.seed}".encode()) // 2
        options = json.dumps(self.options, sort_keys=True)
        return {name: questions_of(Generator(name, options, seed, self.size), self.pool) for name in self._names}

    @cached_property
    def _splits(self) -> Splits:
        seen: set[str] = set()
        by_split: dict[Split, list[list[Task]]] = {split: [] for split in get_args(Split)}
        for name, questions in self._questions.items():
            own: dict[Split, list[Task]] = defaultdict(list)
            for index, item in enumerate(questions.items):
                if (key := prompt_key(item.question)) not in seen:
                    seen.add(key)
                    solution = grading.demonstration(item.answer)
                    task = Task(
                        id=f"{name}/{index}", prompt=item.question, answer=item.answer, solution=solution, domain=name
                    )
                    own[split_of_text(key)].append(task)
            if len(own) < len(by_split):
                distinct = sum(map(len, own.values()))
                raise UserError(
                    f"task.size: {name} gave {distinct} distinct questions, too few for three splits. "
                    "Raise it, or widen task.options"
                )
            for split, tasks in own.items():
                by_split[split].append(tasks)
        return {
            split: [task for one_of_each in zip_longest(*domains) for task in one_of_each if task]
            for split, domains in by_split.items()
        }

    def tasks(self, split: Split) -> Sequence[Task]:
        return self._splits[split]

    @property
    def accepts_other_answers(self) -> bool:
        return True

    def tests_checksum(self) -> str:
        return gym_version()

    def check_ready(self) -> None:
        confined = (each for each in self._questions.values() if each.needs_sandbox)
        if any(grading.needs_scorer(item.answer) for each in confined for item in each.items):
            super().check_ready()

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        responses = list(map(grading.without_echo, responses))
        first = grading.first_verdicts(responses)
        given = [grading.spellings(each) if grading.needs_scorer(each.task.answer) else "" for each in responses]
        verdicts = list(map(grading.settled, responses, first, given))
        unsettled: dict[str, list[int]] = defaultdict(list)
        for index in (index for index, verdict in enumerate(verdicts) if verdict is None):
            unsettled[responses[index].task.domain].append(index)
        calls = {
            name: self._score(name, [(responses[index].task, given[index]) for index in indices])
            for name, indices in unsettled.items()
        }
        for name, indices in unsettled.items():
            try:
                for index, score in zip(indices, calls[name].result(), strict=True):
                    verdicts[index] = grading.scored_verdict(responses[index], given[index], score, first[index])
            except (Failed, WorkerDied) as error:
                for index in indices:
                    verdicts[index] = Judgement(grade=None, reason=f"the scorer of {name} failed: {error}")
        return [verdict for verdict in verdicts if verdict]

    def _score(self, name: str, answers: Sequence[tuple[Task, Sequence[str]]]) -> Future[list[float | str]]:
        questions = self._questions[name]
        attempts = tuple(
            (questions.items[int(task.id.rpartition("/")[2])].entry, tuple(given)) for task, given in answers
        )
        arguments = (questions.generator, attempts)
        if questions.needs_sandbox:
            return self.pool.submit(
                grading.scores_in_sandbox, *arguments, self.limits, cpu_seconds=_CPU_SECONDS_PER_BATCH
            )
        return self.pool.submit(grading.scores_here, *arguments, cpu_seconds=_CPU_SECONDS_PER_BATCH)

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        return answer_ballots(responses, "auto")
