"""Self-distillation (SDPO): the model, shown a hint, is the teacher of the same model without it.

The teacher is the run's reference or its own adapter, where the paper has a moving average. The KL is exact,
where the paper keeps the likeliest tokens.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from harness.errors import one_of
from harness.objectives.base import Batch, Case, Dropped, Group, Objective, Scores, Term
from harness.records import Grade, Messages, Task

if TYPE_CHECKING:
    from torch import Tensor


_HINTS = {
    "solution": "\n\nA correct reply is: {}\n\nNow give your own reply.",
    "sibling": "\n\nA correct reply is: {}\n\nNow give your own reply.",
    "critique": "\n\nFeedback on an earlier attempt: {}\n\nNow give your own reply.",
}
_REQUIRES = {"solution": ("demonstration",), "sibling": (), "critique": ("critique",)}


def with_hint(task: Task, kind: str, hint: str) -> Messages:
    """The teacher's conversation."""
    *earlier, (role, question) = task.turns
    return (*earlier, (role, question + _HINTS[kind].format(hint)))


@dataclass(kw_only=True)
class SelfDistill(Objective):
    """KL(student ‖ teacher) along the student's own reply. A mean over the step's tokens."""

    reads_reference = True

    hint: str = "solution"
    """The judge's `solution` or `critique`, or a `sibling`: another rollout of the prompt that was correct."""
    teacher: str = "reference"
    """Or `policy`, the adapter that is being trained. Nothing then holds the pair in place, and it can collapse."""

    def __post_init__(self) -> None:
        one_of("hint", self.hint, *_HINTS)
        one_of("teacher", self.teacher, "policy", "reference")
        self.requires = _REQUIRES[self.hint]
        self.compares_rollouts = self.hint == "sibling"
        self.reference_is_policy = self.teacher == "policy"

    def terms(self, group: Group) -> Iterator[Term | Dropped]:
        for case in group.cases:
            hint = self._hint(case, group)
            if hint:
                context = case.tokenizer.encode_once(with_hint(case.rollout.task, self.hint, hint))
                yield Term([case], [replace(case.reply_span, reference_context=context)])
            else:
                yield Dropped(case, "no_correct_sibling")

    def _hint(self, case: Case, group: Group) -> str | None:
        if self.hint == "solution":
            return case.judgement.demonstration
        if self.hint == "critique":
            return case.judgement.critique
        correct = (other for other in group.graded if other is not case and other.judgement.grade is Grade.CORRECT)
        return next((other.rollout.response.answer_text for other in correct), None)

    def loss(self, scores: Scores, advantage: float) -> Tensor:
        return scores.kl_T.sum()

    def divisor(self, batch: Batch) -> float:
        return batch.positions
