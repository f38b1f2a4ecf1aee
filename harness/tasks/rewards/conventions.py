"""Calls a reward function as TRL's GRPOTrainer would, or as verl's reward manager would. Its parameters tell which."""

import asyncio
import inspect
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, SupportsFloat

from harness.live_code import texts_in
from harness.records import Response, Task

_NOT_COLUMNS = ("prompt", "completion", "completion_ids")
_FROM_THE_TRAINER = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")
_VERLS = ("data_source", "solution_str", "ground_truth", "extra_info")


@dataclass
class Score:
    """One function's say on one reply."""

    value: float | None = None
    """None where it does not apply, or failed."""
    error: str = ""
    extras: dict[str, Any] = field(default_factory=dict)
    """What it logged or returned beside the value."""


@dataclass(frozen=True, kw_only=True)
class Context:
    columns: Sequence[str]
    """Of all tasks, since a row may leave some out."""
    max_steps: int
    form: str
    """`task.reward_format`."""


def columns_of(task: Task) -> dict[str, Any]:
    """Its row, over the fields that every task has."""
    known = {"id": task.id, "answer": task.answer, "solution": task.solution, "domain": task.domain}
    return {name: value for name, value in known.items() if value} | dict(task.row)


class Convention(ABC):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.parameters = {each.name for each in named}
        self._required = [each.name for each in named if each.default is each.empty]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)

    @abstractmethod
    def supplied(self, columns: Collection[str]) -> list[str]:
        """The keywords that it can be given."""

    @abstractmethod
    def start(self, responses: Sequence[Response], context: Context) -> Callable[[], list[Score]]:
        """Calls the function. The result waits for it if it is async, and raises whatever it raised."""

    def missing(self, columns: Collection[str]) -> list[str]:
        return [name for name in self._required if name not in self.supplied(columns)]

    def _call(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        accepted = {name: value for name, value in arguments.items() if self._takes_any or name in self.parameters}
        result = self.function(**accepted)
        if inspect.isawaitable(result):
            return asyncio.run_coroutine_threadsafe(_awaited(result), _event_loop()).result
        return lambda: result


class Trl(Convention):
    """One call for a batch, with a list for each column."""

    def supplied(self, columns: Collection[str]) -> list[str]:
        return [*_FROM_THE_TRAINER, *(name for name in columns if name not in _NOT_COLUMNS)]

    def start(self, responses: Sequence[Response], context: Context) -> Callable[[], list[Score]]:
        scores = [Score() for _ in responses]

        def log_extra(name: str, values: Sequence[Any]) -> None:
            for score, value in zip(scores, values, strict=True):
                score.extras[name] = value

        def log_metric(name: str, value: float) -> None:
            log_extra(name, [value] * len(scores))

        rows = [columns_of(response.task) for response in responses]
        # Copies, since a function may change what it is given.
        columns = {
            name: [deepcopy(row.get(name)) for row in rows] for name in context.columns if name not in _NOT_COLUMNS
        }
        step = responses[0].step
        state = SimpleNamespace(global_step=context.max_steps if step is None else step, max_steps=context.max_steps)
        result = self._call(
            columns
            | self._texts(responses, context.form)
            | {"completion_ids": [None if each.tokens is None else list(each.tokens) for each in responses]}
            | {"trainer_state": state, "log_extra": log_extra, "log_metric": log_metric}
        )

        def finish() -> list[Score]:
            values = result()
            if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or len(values) != len(scores):
                raise ValueError(f"it must return one reward per completion, and returned {values!r:.100}")
            for score, value in zip(scores, values, strict=True):
                score.value = _number(value)
            return scores

        return finish

    def _expects_messages(self, task: Task) -> bool:
        """Text data under a system prompt is either form, so the function's own code decides."""
        is_trls_own = str(getattr(self.function, "__module__", "")).startswith("trl.")  # these read only messages
        return task.is_chat or is_trls_own or (bool(task.messages) and self._reads_content)

    @cached_property
    def _reads_content(self) -> bool:
        return repr("content") in texts_in(self.function)

    def _texts(self, responses: Sequence[Response], form: str) -> dict[str, list[Any]]:
        if form == "text" or (form == "auto" and not self._expects_messages(responses[0].task)):
            prompts: list[Any] = [response.task.prompt for response in responses]
            return {"prompts": prompts, "completions": [response.plain_text for response in responses]}
        conversations = (response.task.turns for response in responses)
        return {
            "prompts": [[{"role": role, "content": content} for role, content in turns] for turns in conversations],
            "completions": [[{"role": "assistant", "content": response.plain_text}] for response in responses],
        }


class Verl(Convention):
    """One call for each reply."""

    def supplied(self, columns: Collection[str]) -> list[str]:
        return list(_VERLS)

    def start(self, responses: Sequence[Response], context: Context) -> Callable[[], list[Score]]:
        results = [self._call(self._arguments(response)) for response in responses]
        return lambda: [self._score(result()) for result in results]

    def _arguments(self, response: Response) -> dict[str, Any]:
        task = response.task
        row = deepcopy(task.row)
        model = row.get("reward_model")
        return {
            "data_source": row.get("data_source", task.domain),
            "solution_str": response.plain_text,
            "ground_truth": model.get("ground_truth") if isinstance(model, dict) else task.answer,
            "extra_info": row.get("extra_info") or {},
        }

    def _score(self, result: Any) -> Score:
        if not isinstance(result, Mapping):
            return Score(_number(result))
        return Score(_number(result["score"]), extras={key: result[key] for key in result if key != "score"})


def convention_of(function: Callable[..., Any]) -> Convention:
    return (Verl if "solution_str" in inspect.signature(function).parameters else Trl)(function)


def _number(value: object) -> float | None:
    """TRL takes a NaN for None."""
    if value is None:
        return None
    if not isinstance(value, SupportsFloat) or math.isinf(value):
        raise ValueError(f"it returned {value!r:.100}, which is no finite number")
    return None if math.isnan(value) else float(value)


async def _awaited(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except SystemExit as exit_:  # which would stop the loop, and leave the caller waiting
        raise RuntimeError(f"sys.exit({exit_.code!r}) was called") from exit_


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for good, since an async client stays bound to its first loop. A notebook's own is already running."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
