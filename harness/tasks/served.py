"""`task=served`: the prompts that users send to `harness serve`. They have no answers, only votes."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import require
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.tasks import RunsCode
from harness.tasks.user_file import ballots_by

_VERIFIERS = ("auto", "math", "text", "exact", "stdout")


@dataclass(kw_only=True)
class ServedPrompts(RunsCode):
    verifier: str = "auto"
    """How answers are compared. `auto` is `stdout` if most replies hold Python, `math` if most hold a value, else
    `text`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.verifier in _VERIFIERS, "task.verifier", f"one of {', '.join(_VERIFIERS)}", self.verifier)

    @property
    def has_truth(self) -> bool:
        return False

    def check_ready(self) -> None:
        if self.verifier in ("auto", "stdout"):
            super().check_ready()

    def tasks(self, split: Split) -> Sequence[Task]:
        return []

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        raise NotImplementedError("served prompts have no ground truth")

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        holds_python = 2 * sum("```py" in response.text for response in responses) > len(responses)
        return ballots_by("stdout" if self.verifier == "auto" and holds_python else self.verifier, self, responses)
