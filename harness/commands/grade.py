"""`harness grade`: grades replies that were made anywhere."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.cache import atomic_write
from harness.errors import RunsFailed, UserError, require
from harness.judges import Verifier
from harness.progress import progress_bar
from harness.records import Judgement, Response, Task
from harness.runs.scoring import summary, verdict_columns
from harness.setup import Setup
from harness.tasks.datafile import Row, read_rows
from harness.tasks.rewards import NONE_APPLIES
from harness.training.judging import check_ready, judge_responses, truth_of

log = logging.getLogger(__name__)

LONGEST_REPLY = 1_000_000
_FORMS: dict[str, Any] = {"response": "reply", "text": "reply", "solution": "solution", "completion": "completion"}
_AT_A_TIME = 2048


def grade_all(setups: Sequence[Setup]) -> list[None]:
    outs = [setup.config.out for setup in setups]
    require(len(set(outs)) == len(outs), "out", "different for each job of a sweep", outs[0])
    for setup in setups:
        _grade(setup)
    return [None] * len(setups)


def _grade(setup: Setup) -> None:
    config = setup.config
    require(config.samples is not None, "samples", "a file of replies to grade", None)
    samples = Path(str(config.samples)).expanduser()
    out = Path(config.out).expanduser()
    out = out / "grades.jsonl" if out.is_dir() or not out.suffix else out
    require(out.suffix.lower() == ".jsonl", "out", "a folder or a .jsonl file", config.out)
    tasks = {task.id: task for task in setup.source.all_tasks()}
    responses = [_response(row, tasks) for row in read_rows(samples, "samples", ["task_id"])]
    if out.exists() and (out.samefile(samples) or not _holds_grades(out)):
        raise UserError(f"out: {out} exists and is not an earlier output of `harness grade`. Choose another out")
    check_ready(setup)
    if setup.source.reads_tokens:
        responses = _tokenized(responses, setup)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(out) as file:
            rows = _graded(setup, responses)
            file.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
    except OSError as error:
        raise UserError(f"out: cannot write {out}: {error.strerror}") from error
    print("\n".join([f"{len(rows)} replies in {samples}", *summary(rows)]))
    log.info("Grades are in %s", out)
    if errors := [row["reason"] for row in rows if row["grade"] is None] + _reward_errors(rows):
        raise RunsFailed(f"{len(errors)} of {len(rows)} replies got no grade or reward, the first because: {errors[0]}")


def _tokenized(responses: Sequence[Response], setup: Setup) -> list[Response]:
    from harness.engine.tokenizer import load_tokenizer
    from harness.training.replies import with_tokens

    tokenizer = load_tokenizer(setup.config.model, [])
    return [with_tokens(response, tokenizer) for response in responses]


def _graded(setup: Setup, responses: Sequence[Response]) -> list[dict[str, Any]]:
    truth: list[Judgement] = []
    with progress_bar("Grading", len(responses), "replies", leave=False) as bar:
        for start in range(0, len(responses), _AT_A_TIME):
            truth += truth_of(setup.source, responses[start : start + _AT_A_TIME])
            bar.update(len(truth) - start)
    rows = []
    for response, true, judged in zip(responses, truth, judge_responses(setup, responses, truth), strict=True):
        row = {"task_id": response.task.id, **verdict_columns(judged), **true.details}
        rows.append(row if isinstance(setup.judge, Verifier) else row | {"true_grade": true.grade})
    return rows


def _response(row: Row, tasks: Mapping[str, Task]) -> Response:
    task_id = (row.text("task_id") or "").strip()
    if task_id not in tasks:
        raise row.error(f"the task has no task_id {task_id!r}. Its ids are like {next(iter(tasks), None)!r}")
    given = {column: text for column in _FORMS if (text := row.text(column)) is not None}
    if not given:
        raise row.error("it needs a response, a solution or a completion")
    column = next((column for column, text in given.items() if text), next(iter(given)))
    if len(given[column]) > LONGEST_REPLY:
        raise row.error(f"its {column} is longer than the limit of {LONGEST_REPLY:,} characters")
    truncated = (row.text("truncated") or "").lower() == "true"
    return Response(tasks[task_id], given[column], truncated, form=_FORMS[column])


def _reward_errors(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [row["no_reward"] for row in rows if row.get("no_reward") not in (None, NONE_APPLIES)]


def _holds_grades(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline()
    return not first or (first.startswith(b'{"task_id": ') and b'"grade": ' in first and b'"response": ' not in first)
