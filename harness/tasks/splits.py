"""A seeded split in which no prompt is on two sides."""

import hashlib
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from harness.errors import require
from harness.records import Split, Task

Splits = dict[Split, Sequence[Task]]

SPLIT_OF_HASH: tuple[Split, ...] = ("train", "train", "train", "train", "validation", "heldout", "heldout")
_QUOTES = re.compile("[\"'`´‘’‚“”„«»‹›「」『』]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_DASHES = re.compile("[\u2010-\u2015\u2212]")


@lru_cache(maxsize=2**20)  # loading and each check ask for the same keys
def prompt_key(prompt: str) -> str:
    """Equal for prompts that differ only in case, spacing, Unicode form, quotes or closing punctuation."""
    if not prompt.isascii():
        prompt = _DASHES.sub("-", _INVISIBLE.sub("", unicodedata.normalize("NFKC", _QUOTES.sub("", prompt))))
    unquoted = (
        prompt.replace('"', "").replace("'", "").replace("`", "") if prompt.isascii() else _QUOTES.sub("", prompt)
    )
    return " ".join(unquoted.casefold().split()).rstrip(" .?!:;,。؟।").lstrip("¿¡")


def task_key(task: Task) -> tuple[object, ...]:
    """Equal for rows that repeat one task."""
    return prompt_key(task.prompt), task.messages[:-1], task.answer


class Same:
    """A cache key for one list of tasks, at no cost for its length."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks

    def __hash__(self) -> int:
        return id(self.tasks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.tasks is self.tasks


def distinct(tasks: Sequence[Task]) -> list[Task]:
    return _distinct(Same(tasks))


@lru_cache(maxsize=16)  # a sweep's runs have the same tasks
def _distinct(same: Same) -> list[Task]:
    first: dict[tuple[object, ...], Task] = {}
    for task in same.tasks:
        first.setdefault(task_key(task), task)
    return list(first.values())


def split_of_text(question: str) -> Split:
    """For generated questions, whose splits then stay disjoint across seeds, sizes and difficulties too."""
    return SPLIT_OF_HASH[zlib.crc32(question.encode()) % len(SPLIT_OF_HASH)]


def check_fractions(heldout: float, validation: float) -> None:
    require(0 <= heldout <= 1, "task.heldout_fraction", "from 0 to 1", heldout)
    fits = validation >= 0 and heldout + validation <= 1
    require(fits, "task.validation_fraction", "from 0 to 1 less task.heldout_fraction", validation)


def split_tasks(tasks: Sequence[Task], *, seed: int, heldout: float, validation: float) -> Splits:
    """The order of the rows does not matter. Prompts with one `prompt_key` stay together."""
    by_prompt: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_prompt[prompt_key(task.prompt)].append(task)
    groups = sorted(by_prompt.values(), key=lambda group: min(_lot(task.prompt, seed) for task in group))
    first = max(round(heldout * len(groups)), heldout > 0 and len(groups) > 1)
    second = first + round(validation * len(groups))
    parts: dict[Split, list[list[Task]]] = {
        "heldout": groups[:first],
        "validation": groups[first:second],
        "train": groups[second:],
    }
    return {split: [task for group in part for task in group] for split, part in parts.items()}


def _lot(prompt: str, seed: int) -> bytes:
    """Saved runs rely on this staying as it is."""
    return hashlib.sha256(f"{seed}/{' '.join(prompt.casefold().split())}".encode()).digest()
