"""A generator's questions, made once on all cores and then kept in the user's cache."""

import hashlib
import pickle
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from harness.cache import atomic_write, cache_folder
from harness.errors import UserError
from harness.progress import progress_bar
from harness.tasks.gym.generators import Generator, Item, generate, runs_answers_as_code
from harness.workers import WorkerDied, Workers

_ITEMS_PER_CALL = 25
_CPU_SECONDS_PER_CALL = 120
_CACHE_FORMAT = 1


@dataclass(frozen=True)
class Questions:
    generator: Generator
    items: list[Item]
    needs_sandbox: bool


def gym_version() -> str:
    try:
        return version("reasoning-gym")
    except PackageNotFoundError:
        raise UserError('task: gym needs reasoning-gym. In the checkout: pip install ".[gym]"') from None


@cache
def questions_of(generator: Generator, pool: Workers) -> Questions:
    key = repr((_CACHE_FORMAT, gym_version(), generator))
    file = cache_folder("gym") / f"{hashlib.sha256(key.encode()).hexdigest()}.pickle"
    if not file.exists():
        try:
            questions = _generated(generator, pool)
        except WorkerDied as error:
            raise UserError(f"task.options: {generator.name} is too slow at making questions ({error})") from error
        with atomic_write(file) as cached:
            pickle.dump(questions, cached)
    return pickle.loads(file.read_bytes())  # type: ignore[no-any-return]


def _generated(generator: Generator, pool: Workers) -> Questions:
    count = generator.size
    needs_sandbox = pool.submit(runs_answers_as_code, generator, cpu_seconds=_CPU_SECONDS_PER_CALL).result()
    ranges = [(start, min(count, start + _ITEMS_PER_CALL)) for start in range(0, count, _ITEMS_PER_CALL)]
    calls = [pool.submit(generate, generator, *each, cpu_seconds=_CPU_SECONDS_PER_CALL) for each in ranges]
    items: list[Item] = []
    with progress_bar(f"Generating {generator.name}", count, "questions", leave=False) as bar:
        for call in calls:
            items += call.result()
            bar.update(len(call.result()))
    return Questions(generator, items, needs_sandbox)
