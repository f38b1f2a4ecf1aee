"""Finds the prompts that are too long for the model. Needs a tokenizer, and no weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from harness.engine.tokenizer import ChatTokenizer
from harness.errors import UserError
from harness.records import Task
from harness.wording import counted

_SEAM_TOKENS = 8
"""The most that a message gains where it meets the template."""
_NAMED = 5


@dataclass(frozen=True)
class Room:
    """For a prompt."""

    context_tokens: int | None
    max_new_tokens: int
    max_prompt_tokens: int | None = None

    @property
    def tokens(self) -> int | None:
        left = self.context_tokens - self.max_new_tokens if self.context_tokens else None
        return min((limit for limit in (left, self.max_prompt_tokens) if limit is not None), default=None)

    def refusal(self, task_id: str, length: int) -> UserError:
        if self.tokens == self.max_prompt_tokens:
            return UserError(f"task.max_prompt_tokens: task {task_id} has {length}, and too few others are shorter")
        return UserError(
            f"sampling.max_new_tokens: {self.max_new_tokens} new tokens after the {length} of task {task_id} "
            f"pass the model's context of {self.context_tokens}"
        )


def too_long(tokenizer: ChatTokenizer, room: Room, tasks: Sequence[Task]) -> dict[str, int]:
    """Their lengths in tokens, by id. Two cheap upper bounds spare most prompts the chat template."""
    if (limit := room.tokens) is None:
        return {}

    @cache
    def template_tokens(roles: tuple[str, ...]) -> int:
        return len(tokenizer.encode_once(tuple((role, "?") for role in roles))) + _SEAM_TOKENS * len(roles)

    def spare(task: Task) -> int:
        return limit - template_tokens(tuple(role for role, _ in task.turns))

    # A token is at least a byte.
    suspects = [task for task in tasks if sum(len(text.encode()) for _, text in task.turns) > spare(task)]
    counts = tokenizer.lengths([text for task in suspects for _, text in task.turns])
    suspects = [task for task in suspects if sum(islice(counts, len(task.turns))) > spare(task)]
    lengths = {task.id: len(tokenizer.encode_once(task.conversation)) for task in suspects}
    return {task_id: length for task_id, length in lengths.items() if length > limit}


def check_fits(tokenizer: ChatTokenizer, room: Room, tasks: Sequence[Task]) -> None:
    for task_id, length in too_long(tokenizer, room, tasks).items():
        raise room.refusal(task_id, length)


def left_out_note(lengths: dict[str, int], room: Room) -> str:
    named = ", ".join(f"{task_id} ({length:,})" for task_id, length in islice(lengths.items(), _NAMED))
    more = f" and {len(lengths) - _NAMED:,} more" if len(lengths) > _NAMED else ""
    return f"left out {counted(len(lengths), 'task')} with a prompt of more than {room.tokens:,} tokens: {named}{more}"
