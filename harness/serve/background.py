"""Background work is a generator that yields often, so that the engine can turn to a user's request in between."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait

from harness.engine.engine import Engine
from harness.engine.memory import Work
from harness.engine.sampler import Request
from harness.records import Reply
from harness.workers import background_threads

_ROWS_ON_A_CPU = 32
_THREADS = background_threads(2)


def sample(engine: Engine, requests: Sequence[Request]) -> Work[list[Reply]]:
    """Yields after each decode step."""
    return engine.sampling(requests, _ROWS_ON_A_CPU if engine.device.type == "cpu" else None)


def in_thread[Result](function: Callable[[], Result]) -> Work[Result]:
    """For grading, which may wait seconds on a program."""
    pending = _THREADS.submit(function)
    while not wait([pending], timeout=0.005).done:
        yield
    return pending.result()
