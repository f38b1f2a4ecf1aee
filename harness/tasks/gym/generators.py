"""The calls into reasoning-gym. They run in workers, where they can be stopped and their prints do no harm."""

import ast
import contextlib
import dataclasses
import inspect
import json
import pickle
import random
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from harness.errors import UserError, first_line

_RUN_TEXT_AS_CODE = {"eval", "exec", "parse_expr", "sympify"}
_OURS = ("seed", "size")


@dataclass(frozen=True)
class Generator:
    name: str
    options: str
    """As JSON."""
    seed: int
    size: int


@dataclass(frozen=True)
class Item:
    question: str
    answer: str
    """Empty where the generator keeps none."""
    entry: bytes
    """Pickled, as its scorer wants it."""


def runs_answers_as_code(generator: Generator) -> bool:
    """Whether its scorer's module evaluates text anywhere. Nine scorers of 0.1.25 do that to the model's answer."""
    module = inspect.getmodule(dataset_of(generator).score_answer)
    assert module
    calls = (node.func for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, ast.Call))
    return any(ast.unparse(call).rpartition(".")[2] in _RUN_TEXT_AS_CODE for call in calls)


def generate(generator: Generator, start: int, stop: int) -> list[Item]:
    import numpy as np

    dataset = dataset_of(generator)
    items = []
    for index in range(start, stop):
        # Some generators draw from the global state too.
        random.seed(generator.seed + index)
        np.random.seed(generator.seed + index)
        try:
            entry = dataset[index]
        except Exception as error:
            raise UserError(f"task.options: {generator.name} cannot make a question: {first_line(error)}") from None
        answer = "" if entry["answer"] is None else str(entry["answer"]).strip()
        items.append(Item(entry["question"].strip(), answer, pickle.dumps(entry)))
    return items


def best_score(dataset: Any, entry: bytes, answers: tuple[str, ...]) -> float:
    """The highest that its scorer gives any of these spellings of one answer. The sandbox gets this source."""

    def score(answer: str) -> float:
        return float(dataset.score_answer(answer, pickle.loads(entry)))

    item = pickle.loads(entry)
    reference = str(item["answer"])
    best = max(map(score, answers))
    # Some scorers accept any text, any that holds the reference, or any word that starts with it.
    for control in ("qzx", item["question"], f"{reference}qzx" if reference.isalpha() else "qzx"):
        with contextlib.suppress(Exception):  # which is a refusal too
            if score(control) >= best:
                return 0.0
    return best


def scorer_program(generator: Generator) -> str:
    """Source that defines `score(entry, answers)` and needs nothing of the harness, which the sandbox cannot read."""
    options = _own_options(generator)
    return "\n".join(
        [
            "import contextlib, functools, json, pickle, reasoning_gym",
            "from typing import Any",
            inspect.getsource(best_score),
            f"options = json.loads({json.dumps(options)!r})",
            f"dataset = reasoning_gym.create_dataset({generator.name!r}, seed=0, size=1, **options)",
            "score = functools.partial(best_score, dataset)",
        ]
    )


def _own_options(generator: Generator) -> dict[str, Any]:
    from reasoning_gym.factory import DATASETS

    given = json.loads(generator.options)
    shared = {key: value for key, value in given.items() if not (key in DATASETS and isinstance(value, dict))}
    return shared | dict(given[generator.name] if generator.name in given.keys() - shared.keys() else {})


@cache
def dataset_of(generator: Generator) -> Any:
    from reasoning_gym.factory import DATASETS, create_dataset

    name = generator.name
    if name == "composite":
        raise UserError("task.name: composite has no questions of its own. Mix generators with task.name=[a,b]")
    if name not in DATASETS:
        close = " or ".join(get_close_matches(name, DATASETS))
        hint = f"Did you mean {close}?" if close else f"It has {', '.join(sorted(DATASETS))}"
        raise UserError(f"task.name: reasoning-gym has no generator {name!r}. {hint}")
    options = _own_options(generator)
    known = [field.name for field in dataclasses.fields(DATASETS[name][1]) if field.name not in _OURS]
    if unknown := [key for key in options if key not in known]:
        raise UserError(f"task.options: {name} has no option {unknown[0]}, only {', '.join(known) or 'none'}")
    try:
        return create_dataset(name, seed=generator.seed, size=generator.size, **options)
    except Exception as error:  # it checks its options with assertions
        raise UserError(f"task.options: {name} refuses them: {first_line(error)}") from None
