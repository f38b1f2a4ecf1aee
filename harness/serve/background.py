"""Background work is a generator that yields often, so that the engine can turn to a user's request in between."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import wait
from typing import TypeVar

from harness.engine.engine import Engine
from harness.engine.sampler import Request
from harness.records import Reply
from harness.workers import background_threads

Result = TypeVar("Result")
Work = Generator[None, None, Result]

_ROWS_ON_A_CPU = 32
_THREADS = background_threads(2)


def sample(engine: Engine, requests: Sequence[Request]) -> Work[list[Reply]]:
    """Yields after each decode step."""
    replies: list[Reply] = []
    longest = max(len(request.prompt) + request.max_new_tokens for request in requests)
    rows = engine.sizes.rows_that_fit(longest)
    rows = min(rows, _ROWS_ON_A_CPU) if engine.device.type == "cpu" else rows
    for start in range(0, len(requests), rows):
        generation = engine.start(requests[start : start + rows])
        drafts = generation.live
        while generation.live:
            yield
            generation.draw()
            generation.advance()
        replies += [draft.reply() for draft in drafts]
    return replies


def in_thread(function: Callable[[], Result]) -> Work[Result]:
    """For grading, which may wait seconds on a program."""
    pending = _THREADS.submit(function)
    while not wait([pending], timeout=0.005).done:
        yield
    return pending.result()
