"""The vocabulary that tasks, judges, routing, the engine and tracking share."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol

from harness import reasoning

Tokens = tuple[int, ...]
Messages = tuple[tuple[str, str], ...]
"""A conversation's turns, as role and content."""
Split = Literal["train", "validation", "heldout"]


class Grade(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    AMBIGUOUS = "ambiguous"


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    prompt: str
    answer: str
    solution: str
    """A whole reply that is correct, or empty."""
    messages: Messages = ()
    """The conversation, if it is more than one turn of the user's. `prompt` is then what is shown of it."""
    domain: str = ""
    choices: tuple[str, ...] = ()
    """The words that can be an answer, if it is not a number."""
    off_topic: str = ""
    """A pattern that shows a clause to answer another question: "tallest", when the shortest is asked for."""

    @property
    def conversation(self) -> str | Messages:
        return self.messages or self.prompt


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What the sampler drew. Probabilities are the model's own, before temperature and top-p."""

    prompt: Tokens
    tokens: Tokens
    """Ends with what ends the model's turn, unless the reply was cut off."""
    truncated: bool
    logprobs: tuple[float, ...]
    first_token_rank: int
    """How many tokens were more likely than the first one."""


@dataclass(frozen=True)
class Response:
    """A reply as a verifier sees it, wherever it was made."""

    task: Task
    text: str
    truncated: bool = False
    answer_mark: str = ""
    """What the chat template requires before an answer, such as the `</think>` of a block that it opened."""
    form: Literal["reply", "solution", "completion"] = "reply"
    """EvalPlus's two forms are code to run as it stands: a whole program, or what follows the prompt."""
    for_training: bool = False
    """Otherwise nothing reads a counterfactual, and a verifier may spare the work."""

    @property
    def answer_start(self) -> int:
        """Where `answer_text` begins."""
        return reasoning.answer_span(self.text, self.answer_mark)[0]

    @property
    def answer_text(self) -> str:
        """Without any reasoning block. Empty if the block never closes."""
        return reasoning.answer_in(self.text, self.answer_mark)


@dataclass(frozen=True, kw_only=True)
class Rollout:
    task: Task
    sample: int
    reply: Reply
    text: str
    answer_mark: str = ""

    @property
    def response(self) -> Response:
        return Response(self.task, self.text, self.reply.truncated, self.answer_mark, for_training=True)


@dataclass(frozen=True, kw_only=True)
class Judgement:
    grade: Grade | None
    """None when the judge itself failed; `reason` then says how."""
    reason: str
    critique: str | None = None
    demonstration: str | None = None
    counterfactual: str | None = None
    withheld: str = ""
    """A reason to drop its routes all the same. With an ambiguous grade, that is every route of the arm."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """More columns for its row, such as the base tests' result or a teacher's token counts."""


@dataclass(frozen=True)
class Ballot:
    """A reply's vote."""

    answer: str | None
    """The same text for equal answers to one prompt. None casts no vote."""
    why_none: str = ""
    refuted: bool = False
    """The prompt's own examples show it to be wrong."""


def short_key(text: str) -> str:
    """A ballot's answer, at a length that is fit to store."""
    if len(text) <= 200:
        return text
    return f"{text[:180]}... {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"


@dataclass(frozen=True)
class Span:
    """The positions that a loss reads: one per token of `target`, or just the one after `context`."""

    context: Tokens
    target: Tokens = ()
    avoid: Tokens = ()
    """Tokens that are pushed down or left out at the first position."""

    @property
    def positions(self) -> int:
        return max(1, len(self.target))

    @property
    def inputs(self) -> Tokens:
        return self.context + self.target[:-1]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A submitted route. It adds `weight * loss / divisor` to the step's loss."""

    task_id: str
    sample: int
    objective: str
    weight: float
    divisor: int
    span: Span
    advantage: float
    """GRPO's standardised reward, or +1 and -1 for KTO's desirable and undesirable."""


@dataclass(frozen=True, kw_only=True)
class Drop:
    task_id: str
    sample: int
    objective: str
    weight: float
    reason: str


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Everything that the trainer receives for one optimizer step of one run."""

    entries: tuple[Entry, ...]
    baseline: tuple[Reply, ...] = ()
    """All of the step's replies, when a loss compares against their mean (KTO's z0)."""


class Tokenizer(Protocol):
    """What routing needs of a model's tokenizer."""

    @property
    def end_token(self) -> int: ...

    def encode(self, text: str) -> Tokens: ...

    def decode(self, tokens: Tokens) -> str: ...

    def encode_reply(self, text: str) -> Tokens:
        """`text` as a finished assistant turn."""

    def follow_up(self, reply: Reply, message: str) -> Tokens:
        """The conversation up to the model's next turn, after the user has answered `reply` with `message`."""
