"""What the reader needs to know of one type of answer: how it is written, and when two are the same."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import ClassVar

from harness.tasks.reading.prose import Question

Match = bool | None | Future[bool]
"""None is "cannot tell". A future is math-verify at work."""


@dataclass(frozen=True)
class Mention[Value]:
    """Something in the reply that could be an answer of this type."""

    start: int
    end: int
    value: Value
    key: Hashable
    """Equal for two spellings of one answer."""
    shown: str
    is_result: bool = False
    """It ends a calculation."""
    is_explicit: bool = False
    """It can be nothing but an answer, as "(B)" is."""
    is_guess: bool = False
    """Only its place in the sentence can show it to be an answer."""


def first_of_each[Value](mentions: Iterable[Mention[Value]]) -> list[Mention[Value]]:
    """The first mention of each answer."""
    first: dict[Hashable, Mention[Value]] = {}
    for mention in sorted(mentions, key=lambda mention: mention.start):
        first.setdefault(mention.key, mention)
    return list(first.values())


@dataclass(kw_only=True)
class AnswerType[Value](ABC):
    question: Question
    off_topic: str = ""
    """A pattern that shows a statement to answer another question."""

    may_be_quoted: bool = True
    """One of the prompt's own sentences may answer it, as in a question on a passage."""

    is_calculated: ClassVar[bool] = False
    """A reply works towards it, through other values of the same type."""

    @property
    @abstractmethod
    def unbreakable(self) -> re.Pattern[str]:
        """Matches text whose punctuation and words are not the sentence's own: a formula, or "St. Louis"."""

    @property
    def offered_words(self) -> frozenset[str]:
        """The stems of the answers that the question itself offers."""
        return frozenset()

    @property
    def has_parts(self) -> bool:
        """Whether several values may add up to the reference, as 6 and -6 do to ±6."""
        return False

    @property
    def is_list(self) -> bool:
        return False

    @abstractmethod
    def mentions(self, text: str, start: int, end: int) -> list[Mention[Value]]:
        """Those in `text[start:end]`, in order."""

    def boxed(self, text: str, start: int, end: int) -> list[Mention[Value]]:
        return self.mentions(text, start, end)

    def opposite(self, mention: Mention[Value]) -> Mention[Value] | None:
        """What denying the mention claims, if there are just two answers."""
        return None

    @abstractmethod
    def matches(self, answer: Sequence[Mention[Value]]) -> Match:
        """Whether the mentions, taken together, are the reference."""

    def same(self, one: Mention[Value], other: Mention[Value]) -> Match:
        return one.key == other.key

    @abstractmethod
    def corrected(self, mention: Mention[Value], written: str) -> str:
        """The reference, in the style in which the mention is `written`."""

    def counterfactual(self, text: str, answer: Sequence[Mention[Value]]) -> str:
        """The reply, with the reference in its answer's place."""
        start = answer[0].start
        end = answer[-1].end
        return text[:start] + self.corrected(answer[0], text[start:end]) + text[end:]
