"""`task=logic`: generated questions in ten domains, and their verifier."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from random import Random

from harness.errors import require
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.tasks import TaskSource
from harness.tasks.logic_domains import ANSWER_WORDS, DOMAINS
from harness.tasks.reading import answer_ballots, grade_answers, unreadable
from harness.tasks.splits import SPLIT_OF_HASH, split_of_text

_TASKS_PER_SHARE = 100
_WORDS_PER_STRAY = 15
"""Prose uses "true" or "happy" now and then."""
_KIND_OF_ANSWER = {word.lower(): kind for kind, words in enumerate(ANSWER_WORDS) for word in words}


@dataclass(kw_only=True)
class LogicTasks(TaskSource):
    difficulty: int = 1
    """1 to 5: the number of reasoning steps, and the size of the numbers."""
    seed: int = 0
    """Picks the tasks. It is apart from the run's seed, so that all seeds are scored on the same ones."""
    domains: list[str] = field(default_factory=lambda: list(DOMAINS))
    train_domains: list[str] | None = None
    """The domains to train on. The others are only scored, which shows what the model retains."""
    exclude_seed: int | None = None
    """Holds out no question that this seed holds out. That halves the split, since some domains have few."""

    def __post_init__(self) -> None:
        require(1 <= self.difficulty <= 5, "task.difficulty", "from 1 to 5", self.difficulty)
        _check_names("task.domains", self.domains, list(DOMAINS))
        if self.train_domains is not None:
            _check_names("task.train_domains", self.train_domains, self.domains)

    def tasks(self, split: Split) -> Sequence[Task]:
        domains = (split == "train" and self.train_domains) or self.domains
        exclude_seed = self.exclude_seed if split == "heldout" else None
        by_domain = [_domain_tasks(domain, self.difficulty, self.seed, split, exclude_seed) for domain in domains]
        return [task for one_of_each in zip(*by_domain, strict=True) for task in one_of_each]

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        return [
            unreadable(response, "answers to other questions") if _strays(response) else judgement
            for response, judgement in zip(responses, grade_answers(responses, "math"), strict=True)
        ]

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        return answer_ballots(responses, "math")


def _check_names(key: str, names: Sequence[str], known: Sequence[str]) -> None:
    fits = bool(names) and set(names) <= set(known) and len(set(names)) == len(names)
    require(fits, key, f"a list of distinct names from {', '.join(known)}", names)


@cache
def _domain_tasks(domain: str, difficulty: int, seed: int, split: Split, exclude_seed: int | None) -> list[Task]:
    generated = _generate(domain, difficulty, seed, split)
    if exclude_seed is None:
        return list(islice(generated, _TASKS_PER_SHARE * SPLIT_OF_HASH.count(split)))
    used = {task.prompt for task in _domain_tasks(domain, difficulty, exclude_seed, split, None)}
    return list(islice((task for task in generated if task.prompt not in used), _TASKS_PER_SHARE))


def _generate(domain: str, difficulty: int, seed: int, split: Split) -> Iterator[Task]:
    rng = Random(f"{domain}/{difficulty}/{seed}/{split}")
    seen: set[str] = set()
    while True:
        puzzle = DOMAINS[domain](rng, difficulty)
        if split_of_text(puzzle.question) == split and puzzle.question not in seen:
            yield Task(
                id=f"{domain}/{split}/{len(seen)}",
                prompt=f"Question: {puzzle.question}\nAnswer:",
                answer=puzzle.answer,
                solution=puzzle.sentence.format(puzzle.answer),
                domain=domain,
                choices=puzzle.choices,
                off_topic=puzzle.off_topic,
            )
            seen.add(puzzle.question)


def _strays(response: Response) -> bool:
    """Whether the reply holds answers to other kinds of question, as one constant reply to all of them would."""
    words = re.findall(r"\w+", response.answer_text.lower())
    strays = (word for word in _KIND_OF_ANSWER.keys() & words if word not in response.task.prompt.lower())
    kinds = {_KIND_OF_ANSWER[word] for word in strays} - {_KIND_OF_ANSWER.get(response.task.answer.lower())}
    return len(kinds) > max(1, len(words) // _WORDS_PER_STRAY)
