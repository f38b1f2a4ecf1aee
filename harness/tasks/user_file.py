"""`task=file`: the user's own prompts, with or without answers."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType

from omegaconf import MISSING

from harness.errors import positive, require
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.tasks import RunsCode
from harness.tasks.datafile import column_key
from harness.tasks.functions import find_function, load_function
from harness.tasks.loading import VERLS_ANSWER, Loaded, Reading, load
from harness.tasks.reading import answer_ballots, grade_answers
from harness.tasks.reading.exact import exact_ballot, grade_exactly
from harness.tasks.splits import check_fractions
from harness.tasks.tables import find_table
from harness.tasks.task_rows import BUILT_IN
from harness.tasks.verifiers import output_ballot, outputs_of, verify_output, verify_with


@dataclass(kw_only=True)
class Columns:
    prompt: str = "prompt"
    answer: str | None = "answer"
    """null for a file with no answers."""
    id: str | None = "id"
    solution: str | None = "solution"
    domain: str | None = "domain"


@dataclass(kw_only=True)
class FileTasks(RunsCode):
    path: str = MISSING
    """A file, a folder or glob of them, or a Hugging Face dataset."""
    validation_path: str | None = None
    heldout_path: str | None = None
    """A split that has no path of its own, and no part of `path` named for it, is carved out by its fraction."""
    subset: str | None = None
    """Of a Hugging Face dataset that has several."""
    drop_overlap: bool = False
    """Leaves a prompt that two fixed splits share in the held-out or the validation one, where it would be refused."""
    columns: Columns = field(default_factory=Columns)
    verifier: str = "auto"
    timeout_seconds: float = 60.0
    """For each call of the user's own verifier."""
    correct_at: float = 1.0
    """A number from the user's own verifier is the reward, and from this one up the reply is correct."""
    encoding: str | None = None
    """null reads UTF-8, UTF-16 and UTF-32."""
    seed: int = 0
    heldout_fraction: float = 0.2
    validation_fraction: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._has_rewards = False
        check_fractions(self.heldout_fraction, self.validation_fraction)
        positive(self, "task", "timeout_seconds")
        require(math.isfinite(self.correct_at), "task.correct_at", "a finite number", self.correct_at)
        if self.verifier not in BUILT_IN:
            rule = f"one of {', '.join(BUILT_IN)}, or a function such as file.py:check"
            require(bool(re.search(r"[.:]", self.verifier)), "task.verifier", rule, self.verifier)
            # Kept, so that an edit cannot reach a running sweep.
            self._function = load_function(self.verifier, "task.verifier")

    @cached_property
    def _loaded(self) -> Loaded:
        paths: dict[Split, tuple[str, str | None]] = {
            "train": ("task.path", self.path),
            "validation": ("task.validation_path", self.validation_path),
            "heldout": ("task.heldout_path", self.heldout_path),
        }
        reading = Reading(
            tables=tuple((split, find_table(key, path, self.subset)) for split, (key, path) in paths.items() if path),
            names=tuple(vars(self.columns).items()),
            verifier=self.verifier,
            encoding=self.encoding,
            seed=self.seed,
            heldout_fraction=self.heldout_fraction,
            validation_fraction=self.validation_fraction,
            drop_overlap=self.drop_overlap,
            has_rewards=self._has_rewards,
        )
        return load(reading)

    @property
    def has_own_heldout(self) -> bool:
        return self._loaded.has_fixed_heldout

    def expect_rewards(self) -> None:
        self._has_rewards = True

    def loading_notes(self) -> list[str]:
        return self._loaded.notes

    def secret_columns(self) -> Collection[str]:
        own = (name for name in (self.columns.answer, self.columns.solution, VERLS_ANSWER) if name)
        return {*super().secret_columns(), *(column_key(name).partition(".")[0] for name in own)}

    @cached_property
    def has_truth(self) -> bool:
        return any(tasks[0].answer for tasks in self._loaded.splits.values() if tasks) or self.verifier not in BUILT_IN

    @property
    def concurrent(self) -> bool:
        return self.verifier == "stdout"

    @property
    def runs_user_code(self) -> bool:
        return super().runs_user_code or self.verifier not in BUILT_IN

    def own_functions(self) -> dict[str, list[tuple[ModuleType, str]]]:
        return {} if self.verifier in BUILT_IN else {"verifier": [find_function(self.verifier)]}

    def check_ready(self) -> None:
        if self.verifier == "stdout":
            super().check_ready()

    def tasks(self, split: Split) -> Sequence[Task]:
        return self._loaded.splits[split]

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        if self.verifier == "stdout":
            return list(map(verify_output, responses, outputs_of(self, responses)))
        if self.verifier == "exact":
            return list(map(grade_exactly, responses))
        if self.verifier in BUILT_IN:
            return grade_answers(responses, self.verifier)
        return verify_with(self._function, self.verifier, responses, self.timeout_seconds, self.correct_at)

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        return ballots_by(self.verifier if self.verifier in BUILT_IN else "text", self, responses)


def ballots_by(verifier: str, source: RunsCode, responses: Sequence[Response]) -> list[Ballot]:
    if verifier == "stdout":
        return list(map(output_ballot, outputs_of(source, responses)))
    if verifier == "exact":
        return list(map(exact_ballot, responses))
    return answer_ballots(responses, verifier)
