"""`task=file`: the user's own prompts, with or without answers."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from omegaconf import MISSING

from harness.errors import require
from harness.records import Ballot, Judgement, Messages, Response, Split, Task
from harness.tasks import RunsCode
from harness.tasks.datafile import Row, column_key, read_rows
from harness.tasks.maths import maths_ballots, verify_maths
from harness.tasks.maths_reading import expression
from harness.tasks.splits import Splits, check_fractions, split_tasks
from harness.tasks.stated import Stretch
from harness.tasks.verifiers import (
    load_function,
    output_ballot,
    outputs_of,
    text_ballot,
    verify_output,
    verify_text,
    verify_with,
)

log = logging.getLogger(__name__)

_BUILT_IN = ("auto", "math", "exact", "text", "stdout")
_ROLES = ("system", "user", "assistant")
_LATEX = re.compile(r"\\(?:[dt]?frac|sqrt|pi|left|text|boxed|infty|circ)\b")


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
    columns: Columns = field(default_factory=Columns)
    verifier: str = "auto"
    encoding: str | None = None
    """null reads UTF-8, UTF-16 and UTF-32."""
    seed: int = 0
    heldout_fraction: float = 0.2
    validation_fraction: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fractions(self.heldout_fraction, self.validation_fraction)
        if self.verifier not in _BUILT_IN:
            rule = f"one of {', '.join(_BUILT_IN)}, or a function such as file.py:check"
            require(bool(re.search(r"[.:]", self.verifier)), "task.verifier", rule, self.verifier)
            load_function(self.verifier)

    @cached_property
    def _loaded(self) -> tuple[Splits, str]:
        path = Path(self.path).expanduser()
        version = (path.resolve(), path.stat().st_mtime_ns) if path.exists() else None
        shares = (self.seed, self.heldout_fraction, self.validation_fraction)
        return _load(path, version, tuple(vars(self.columns).items()), self.verifier, self.encoding, *shares)

    @property
    def chosen_verifier(self) -> str:
        return self._loaded[1]

    @cached_property
    def has_truth(self) -> bool:
        return any(task.answer for task in self.all_tasks()[:1]) or self.verifier not in _BUILT_IN

    @property
    def concurrent(self) -> bool:
        return self.verifier == "stdout"

    @property
    def runs_user_code(self) -> bool:
        return super().runs_user_code or self.verifier not in _BUILT_IN

    def check_ready(self) -> None:
        if self.verifier == "stdout":
            super().check_ready()

    def tasks(self, split: Split) -> Sequence[Task]:
        return self._loaded[0][split]

    def verify(self, responses: Sequence[Response]) -> list[Judgement]:
        verifier = self.chosen_verifier
        if verifier == "math":
            return verify_maths(responses)
        if verifier == "stdout":
            return list(map(verify_output, responses, outputs_of(self, responses)))
        if verifier in ("exact", "text"):
            return [verify_text(response, exact=verifier == "exact") for response in responses]
        return [verify_with(verifier, response) for response in responses]

    def ballots(self, responses: Sequence[Response]) -> list[Ballot]:
        return ballots_by(self.chosen_verifier, self, responses)


def ballots_by(verifier: str, source: RunsCode, responses: Sequence[Response]) -> list[Ballot]:
    if verifier == "math":
        return maths_ballots(responses)
    if verifier == "stdout":
        return list(map(output_ballot, outputs_of(source, responses)))
    return [text_ballot(response, exact=verifier == "exact") for response in responses]


@lru_cache(maxsize=8)  # a sweep's runs share one reading
def _load(
    path: Path,
    version: object,
    names: tuple[tuple[str, str | None], ...],
    verifier: str,
    encoding: str | None,
    seed: int,
    heldout: float,
    validation: float,
) -> tuple[Splits, str]:
    # A column that the user has named must be there.
    header = [name for role, name in names if name and (role == "prompt" or name != role)]
    rows = read_rows(path, "task.path", header, encoding)
    columns = {role: name for role, name in names if name and any(column_key(name) in row.cells for row in rows)}
    if verifier == "auto":
        verifier = _verifier_for([row.text(columns.get("answer", "")) or "" for row in rows if "answer" in columns])
        log.info("task.verifier is %s, going by the answers in %s", verifier, path)
    tasks: dict[str, tuple[Task, Row]] = {}
    for number, row in enumerate(rows, 1):
        task = _task(row, number, columns, verifier)
        if task.id in tasks:
            raise row.error(f"the id {task.id!r} is already that of {tasks[task.id][1].place}")
        tasks[task.id] = task, row
    return split_tasks(
        [task for task, _ in tasks.values()], seed=seed, heldout=heldout, validation=validation
    ), verifier


def _verifier_for(answers: Sequence[str]) -> str:
    if any(map(_LATEX.search, answers)):
        return "math"
    numbers = (expression(Stretch(answer, 0)).number is not None and not re.match(r"0\d", answer) for answer in answers)
    return "math" if all(numbers) else "text"


def _task(row: Row, number: int, columns: dict[str, str], verifier: str) -> Task:
    cells = {role: (row.text(name) or "").strip() for role, name in columns.items()}
    for role in ("prompt", "answer", "id"):
        if cells.get(role) == "":
            raise row.error(f"its {columns[role]!r} is empty")
    try:
        "".join(cells.values()).encode()
    except UnicodeEncodeError as error:
        raise row.error("it holds half of a surrogate pair, which is not text") from error
    answer = cells.get("answer", "")
    if verifier in _BUILT_IN and answer and isinstance(row.cells[column_key(columns["answer"])], list | dict):
        raise row.error("its answer is a list or mapping, which only your own task.verifier can read")
    if verifier == "math":
        if row.separator == ";" and re.fullmatch(r"-?\d+,\d+", answer):
            raise row.error(f"the answer {answer} may have a decimal comma. Write it with a point, or with no comma")
        answer = answer.rpartition("####")[2].strip()
    messages = _messages(row, row.cells[column_key(columns["prompt"])])
    plain = not messages or (len(messages) == 1)
    default_solution = {"math": f"The answer is $\\boxed{{{answer}}}$.", "stdout": ""}.get(verifier, answer)
    return Task(
        id=cells.get("id", f"row-{number}"),
        prompt=(messages[0][1] if messages else row.text(columns["prompt"]) or "")
        if plain
        else "\n\n".join(f"{role}: {content}" for role, content in messages),
        messages=() if plain else messages,
        answer=answer,
        solution=cells.get("solution") or (default_solution if answer else ""),
        domain=cells.get("domain", ""),
    )


def _messages(row: Row, prompt: object) -> Messages:
    if isinstance(prompt, str) and re.match(r"""\s*\[\s*\{\s*["'](?:role|content)["']\s*:""", prompt):
        try:
            prompt = json.loads(prompt)
        except ValueError as error:
            raise row.error(f"its prompt looks like chat messages, but is not valid JSON: {error}") from error
    if not isinstance(prompt, list | dict):
        return ()
    turns = [(turn.get("role"), turn.get("content")) if isinstance(turn, dict) else (None, None) for turn in prompt]
    if not turns or not all(role in _ROLES and isinstance(content, str) for role, content in turns):
        raise row.error(f"a chat prompt is a list of messages, each with text content and a role: {', '.join(_ROLES)}")
    if turns[-1][0] != "user":
        raise row.error("a chat prompt must end with the user's message")
    return tuple((str(role), str(content)) for role, content in turns)
