"""Which prompts a step gets. The seed and the step alone decide, so every arm and every resumed run gets the same."""

from collections.abc import Sequence
from random import Random

from harness.records import Task
from harness.setup import Setup


class PromptOrder:
    def __init__(self, setup: Setup) -> None:
        self._tasks = setup.tasks("train")
        self._seed = setup.config.seed
        self._count = setup.config.train.prompts_per_step
        self._epoch = -1
        self._shuffled: Sequence[Task] = ()

    def of_step(self, steps_done: int) -> Sequence[Task]:
        """An epoch is whole steps, so that no step holds a task twice."""
        size = len(self._tasks)
        epoch, index = divmod(steps_done, size // self._count)
        if epoch != self._epoch:
            self._epoch = epoch
            self._shuffled = Random(f"order/{self._seed}/{epoch}").sample(self._tasks, size)
        return self._shuffled[index * self._count : (index + 1) * self._count]

    def spares(self, steps_done: int, rounds: int) -> list[Task]:
        """Enough for a refill's rounds, where the data has them. They leave the later steps' prompts as they are."""
        own = {task.id for task in self.of_step(steps_done)}
        wanted = min(len(self._shuffled), self._count * (1 + rounds))
        drawn = Random(f"refill/{self._seed}/{steps_done}").sample(self._shuffled, wanted)
        return [task for task in drawn if task.id not in own]
