"""Task sources: prompts and their ground truth."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import get_args

from harness.errors import require
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.sandbox.program import Sandbox, printed_by
from harness.tasks.splits import distinct
from harness.workers import Workers, workers


class Grader:
    """What task sources and judges have in common."""

    @property
    def runs_user_code(self) -> bool:
        return not type(self).__module__.startswith("harness.")

    def check_ready(self) -> None:
        """Raises a UserError, before any model loads, if it cannot grade on this machine."""


class TaskSource(Grader, ABC):
    @abstractmethod
    def tasks(self, split: Split) -> Sequence[Task]:
        """In a fixed order, in which any first few are a fair sample. No prompt is in two splits."""

    @abstractmethod
    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        """The ground truth's verdict on each response."""

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        """Each response's vote, for `judge=vote`. Their tasks come without answer or solution."""
        raise NotImplementedError

    @property
    def has_truth(self) -> bool:
        """If not, `verify` is never called, and only a judge that needs no ground truth can train."""
        return True

    @property
    def concurrent(self) -> bool:
        """Whether `verify` waits on other processes, and may be called from several threads at once."""
        return False

    def tests_checksum(self) -> str:
        """Of any data that `verify` reads and the tasks do not hold. A run goes on only while it is the same."""
        return ""

    def own_functions(self) -> dict[str, list[tuple[ModuleType, str]]]:
        """By setting, the module and name of each function of the user's that it calls."""
        return {}

    def column_checksums(self) -> dict[str, str]:
        """By setting, of the data's other columns, if that setting reads them."""
        return {}

    @property
    def unadapted(self) -> "TaskSource":
        """The source that `task._target_` names, without what is wrapped around it."""
        return self

    @property
    def accepts_other_answers(self) -> bool:
        """Whether a reply can score without giving the reference, so that only `verify` tells what a constant earns."""
        return self.runs_user_code

    @property
    def has_own_heldout(self) -> bool:
        """If not, its splits are drawn from the user's rows, and a run that only scores it scores them all."""
        return True

    @property
    def reads_tokens(self) -> bool:
        """Whether `verify` needs a reply's tokens, even for one that came as text."""
        return False

    def expect_rewards(self) -> None:
        """Called before any task is asked for, if reward functions will score the replies too."""

    def secret_columns(self) -> Collection[str]:
        """In lower case, those that a prompt template may not show."""
        return ("answer", "solution")

    def loading_notes(self) -> list[str]:
        """What it left out or decided while loading, for each run's record."""
        return []

    def distinct_tasks(self, split: Split) -> Sequence[Task]:
        """Those that are trained on and scored: a repeated task counts once."""
        return distinct(self.tasks(split))

    def all_tasks(self) -> list[Task]:
        return [task for split in get_args(Split) for task in self.tasks(split)]


@dataclass(kw_only=True)
class RunsCode(TaskSource):
    """A source that may run model-written code."""

    sandbox: bool = True
    """False runs it unconfined, with your files and network."""
    memory_gb: float = 2.0
    workers: int | None = None
    """Programs at a time. null is one per core, up to 8."""

    def __post_init__(self) -> None:
        require(0.1 <= self.memory_gb <= 1024, "task.memory_gb", "from 0.1 to 1024", self.memory_gb)
        require(self.workers is None or 1 <= self.workers <= 256, "task.workers", "from 1 to 256", self.workers)

    @property
    def concurrent(self) -> bool:
        return True

    @property
    def limits(self) -> Sandbox:
        return Sandbox(self.sandbox, self.memory_gb)

    @property
    def pool(self) -> Workers:
        return workers(self.workers)

    def check_ready(self) -> None:
        self.pool.submit(printed_by, self.limits, "", cpu_seconds=60).result()
