"""What `harness plan` learns of a model without its weights, and without importing torch."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError

from harness.config import ModelConfig
from harness.errors import first_line, loading_model
from harness.records import Split, Task
from harness.setup import Setup
from harness.workers import Workers

_LONGEST_TASKS = 500
_TaskSet = tuple[Sequence[Task], Sequence[Task], int, int | None, bool]
"""Each split's shortest task, the longest tasks, the two limits on tokens, and `model.thinking`."""


def model_config(model: ModelConfig) -> dict[str, Any] | str:
    """Its config.json, or why the hub cannot be asked for it."""
    with loading_model(model.name):
        if Path(model.name).is_dir():
            return dict(json.loads(Path(model.name, "config.json").read_bytes()))
        cached = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
        try:
            path = (
                cached
                if isinstance(cached, str)
                else hf_hub_download(model.name, "config.json", revision=model.revision)
            )
        except LocalEntryNotFoundError as error:
            return first_line(error)
        return dict(json.loads(Path(path).read_bytes()))


@cache
def _worker() -> Workers:
    """Not one of those that grade, since it is made unable to import torch."""
    return Workers(1)


def check_prompts(runs: Sequence[Setup], config: dict[str, Any]) -> Future[list[str]]:
    """Notes on prompts that are too long. Raises what loading the model would. The runs share a model."""
    sets = set()
    every = [*runs, *(each.setup for run in runs for each in run.further.values())]
    for run in {repr((run.config.task, run.config.sampling, run.config.model)): run for run in every}.values():
        limits = (run.config.sampling.max_new_tokens, run.options.max_prompt_tokens, run.config.model.thinking)
        tasks = sorted(run.source.all_tasks(), key=lambda task: len(task.prompt))
        shortest = (min(own, key=lambda task: len(task.prompt)) for own in map(run.tasks, get_args(Split)) if own)
        sets.add((_bare(shortest), _bare(reversed(tasks[-_LONGEST_TASKS:])), *limits))
    model = runs[0].config.model
    folder = Path(model.name)
    name = str(folder.resolve()) if folder.is_dir() else model.name  # the worker may have started in another folder
    return _worker().submit(_check, name, model.revision, json.dumps(config), tuple(sets), cpu_seconds=600)


def _bare(tasks: Iterable[Task]) -> tuple[Task, ...]:
    """Without the rest of their rows, which may be large."""
    return tuple(replace(task, row={}) for task in tasks)


def _check(name: str, revision: str | None, config_text: str, sets: Sequence[_TaskSet]) -> list[str]:
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers then starts in half the time
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"  # or it says that torch is missing
    from harness.engine.tokenizer import load_tokenizer
    from harness.training.context import Room, check_fits, left_out_note, too_long

    config = json.loads(config_text)
    config |= config.get("text_config") or {}
    notes = set()
    for shortest, longest, max_new_tokens, max_prompt_tokens, thinking in sets:
        model = ModelConfig(name=name, revision=revision, thinking=thinking)
        tokenizer = load_tokenizer(model, [config.get("eos_token_id")])
        room = Room(config.get("max_position_embeddings", config.get("n_positions")), max_new_tokens, max_prompt_tokens)
        check_fits(tokenizer, room, shortest)
        if lengths := too_long(tokenizer, room, longest):
            among = f"of the {_LONGEST_TASKS} longest, " if len(longest) == _LONGEST_TASKS else ""
            notes.add(among + left_out_note(lengths, room))
    return sorted(notes)
