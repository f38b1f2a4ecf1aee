"""Refuses now what would pass the model's context in the middle of a run. Needs a tokenizer, and no weights."""

from collections.abc import Sequence

from harness.engine.tokenizer import ChatTokenizer
from harness.errors import UserError
from harness.records import Task


def check_fits(
    tokenizer: ChatTokenizer, context_tokens: int | None, tasks: Sequence[Task], max_new_tokens: int
) -> None:
    if not context_tokens:
        return
    room = context_tokens - max_new_tokens
    # A token is at least a byte, give or take a few where the prompt meets the template.
    template_tokens = len(tokenizer.encode_prompt("")) + 8
    for task in (task for task in tasks if task.messages or template_tokens + len(task.prompt.encode()) > room):
        if (length := len(tokenizer.encode_prompt(task.conversation))) > room:
            raise UserError(
                f"sampling.max_new_tokens: {max_new_tokens} new tokens after the {length} of task {task.id} "
                f"pass the model's context of {context_tokens}"
            )
