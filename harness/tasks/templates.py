"""`task.prompt_template` and `task.system_prompt`: what the model reads around a task's own prompt."""

import re
from collections.abc import Collection
from dataclasses import replace

from harness.errors import UserError
from harness.records import Task, shown_prompt
from harness.tasks.datafile import as_text

_PART = re.compile(r"\{(?P<escaped>\{[^{}]*\})\}|\\[A-Za-z]+(?:\{[^{}]*\})+|\{(?P<name>[^\W\d]\w*)\}")
"""A name in braces is a placeholder, unless the braces are doubled or are a LaTeX command's."""


def placeholders(template: str) -> set[str]:
    return {part["name"] for part in _PART.finditer(template) if part["name"]}


def check_template(template: str, columns: Collection[str], secret: Collection[str]) -> None:
    names = placeholders(template)
    if not names:
        raise UserError("task.prompt_template must hold {prompt}, or a column's name in braces")
    for name in sorted(names - {"prompt"}):
        as_typed = f"For those letters in braces, write {{{{{name}}}}}"
        if name.casefold() in secret:
            raise UserError(f"task.prompt_template: {{{name}}} would show the model the answer. {as_typed}")
        if name not in columns:
            raise UserError(f"task.prompt_template: there is no column {name!r}. {as_typed}")


def dressed(task: Task, template: str | None, system_prompt: str | None) -> Task:
    """The template goes around the user's last message. The system prompt replaces any that the task has."""
    *earlier, (role, question) = task.turns

    def filled(part: re.Match[str]) -> str:
        if name := part["name"]:
            return question if name == "prompt" else as_text(task.row.get(name)) or ""
        return part["escaped"] or part[0]

    turns = (*earlier, (role, _PART.sub(filled, template) if template else question))
    if system_prompt is None:
        messages = turns if earlier else ()
        return replace(task, prompt=shown_prompt(turns), messages=messages, question=task.prompt)
    turns = tuple(turn for turn in turns if turn[0] != "system")
    messages = (("system", system_prompt), *turns)
    return replace(task, prompt=shown_prompt(turns), messages=messages, question=task.prompt)
