"""Leaves the tasks whose prompts are too long out of a setup, once the model's tokenizer is at hand."""

from dataclasses import replace
from typing import get_args

from harness.engine.tokenizer import ChatTokenizer
from harness.records import Split
from harness.setup import Setup
from harness.training.context import Room, left_out_note, too_long


def room_of(setup: Setup, context_tokens: int | None) -> Room:
    return Room(context_tokens, setup.config.sampling.max_new_tokens, setup.options.max_prompt_tokens)


class Fitter:
    """Measures each set of tasks once, for all runs on one model."""

    def __init__(self, tokenizer: ChatTokenizer, context_tokens: int | None) -> None:
        self._tokenizer = tokenizer
        self._context_tokens = context_tokens
        self._known: dict[object, dict[str, int]] = {}

    def fit(self, setup: Setup, *, training_tasks: int = 0) -> Setup:
        """Refuses to leave a split empty, or with fewer than `training_tasks` to train on."""
        further = {name: replace(each, setup=self.fit(each.setup)) for name, each in setup.further.items()}
        room = room_of(setup, self._context_tokens)
        key = (repr(setup.config.task), room)
        if key not in self._known:
            self._known[key] = too_long(self._tokenizer, room, setup.source.all_tasks())
        lengths = self._known[key]
        if not lengths:
            return replace(setup, further=further)
        fitted = replace(setup, further=further, too_long=lengths, notes=(left_out_note(lengths, room),))
        for split in get_args(Split):
            fewest = max(1, training_tasks) if split == "train" else 1
            long = [task.id for task in setup.tasks(split) if task.id in lengths]
            if long and len(fitted.tasks(split)) < fewest:
                raise room.refusal(long[0], lengths[long[0]])
        return fitted
