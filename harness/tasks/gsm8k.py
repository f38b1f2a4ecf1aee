"""`task=gsm8k`: grade-school word problems. Its test set is held out, and validation is carved from the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from harness.cache import file_version
from harness.errors import UserError, first_line
from harness.records import Ballot, Judgement, Response, Split, Task
from harness.tasks import TaskSource
from harness.tasks.datafile import read_rows
from harness.tasks.reading import answer_ballots, grade_answers
from harness.tasks.splits import Splits, check_fractions, prompt_key, split_tasks

_PART = re.compile(r"(?<![a-z])(train|test)(?![a-z])", re.I)
_HELD_OUT_OF_A_LONE_FILE = 0.15


@dataclass(kw_only=True)
class Gsm8k(TaskSource):
    path: str | None = None
    """The train or the test file, which finds the other beside it, or their folder. null uses the hub."""
    seed: int = 0
    validation_fraction: float = 0.05

    def __post_init__(self) -> None:
        check_fractions(0, self.validation_fraction)

    @cached_property
    def _splits(self) -> Splits:
        files = _local_files(Path(self.path).expanduser().resolve()) if self.path else _hub_files()
        versions = tuple(map(file_version, files.values()))
        return _load(tuple(files.items()), versions, self.seed, self.validation_fraction)

    def tasks(self, split: Split) -> Sequence[Task]:
        return self._splits[split]

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        return grade_answers(responses, "math")

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        return answer_ballots(responses, "math")


@cache
def _load(parts: tuple[tuple[str, Path], ...], versions: object, seed: int, validation: float) -> Splits:
    files = dict(parts)
    tasks = {part: _tasks(file, part) for part, file in files.items()}
    if "test" not in tasks:
        return split_tasks(tasks["train"], seed=seed, heldout=_HELD_OUT_OF_A_LONE_FILE, validation=validation)
    held_out = {prompt_key(task.prompt) for task in tasks["test"]}
    if leaked := next((task for task in tasks.get("train", []) if prompt_key(task.prompt) in held_out), None):
        raise UserError(f"task.path: the question of {leaked.id} is in {files['test']} too")
    return split_tasks(tasks.get("train", []), seed=seed, heldout=0, validation=validation) | {"heldout": tasks["test"]}


def _local_files(path: Path) -> dict[str, Path]:
    if path.is_dir():
        named = [file for file in sorted(path.iterdir()) if file.is_file() and _PART.search(file.name)]
        if not named:
            raise UserError(f"task.path: {path} holds no file with train or test in its name")
        path = next((file for file in named if "gsm" in file.name.lower()), named[0])
    if not (part := _PART.search(path.name)):
        return {"train": path}
    beside = {name: path.with_name(_PART.sub(name, path.name, 1)) for name in ("train", "test")}
    return {name: file for name, file in beside.items() if file.exists()} | {part[1].lower(): path}


@cache
def _hub_files() -> dict[str, Path]:
    return {part: _from_hub(part) for part in ("train", "test")}


def _from_hub(part: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("openai/gsm8k", f"main/{part}-00000-of-00001.parquet", repo_type="dataset"))
    except OSError as error:
        cause = first_line(error)
        raise UserError(f"task.path: cannot download openai/gsm8k ({cause}). Point task.path at a copy") from error


def _tasks(path: Path, part: str) -> list[Task]:
    tasks = []
    for index, row in enumerate(read_rows(path, "task.path", ("question", "answer"))):
        question = row.text("question")
        steps, marker, answer = (row.text("answer") or "").rpartition("####")
        if not (question and marker and answer.strip()):
            raise row.error("a GSM8K row has a question, and an answer that ends with #### and the result")
        tasks.append(
            Task(
                id=f"gsm8k/{part}/{index}",
                prompt=f'{question.strip()}\nWork step by step, and end with "The answer is" and the number.',
                answer=answer.strip(),
                solution=f"{re.sub(r'<<.*?>>', '', steps).strip()}\nThe answer is {answer.strip()}.",
            )
        )
    return tasks
