"""Task sources: prompts and their ground truth."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from harness.records import Judgement, Response, Split, Task


class TaskSource(ABC):
    @abstractmethod
    def tasks(self, split: Split) -> Sequence[Task]:
        """In a fixed order, in which any first few are a fair sample. No prompt is in two splits."""

    @abstractmethod
    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        """The ground truth's verdict on each response."""
