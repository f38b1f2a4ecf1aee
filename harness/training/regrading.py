"""Grades a run's stored evaluations again, so that its cold and final scores come from one grader."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from harness.engine.tokenizer import ChatTokenizer
from harness.records import Response, Task
from harness.runs.folder import RunFolder, now
from harness.runs.identity import GRADER
from harness.runs.scoring import FURTHER, reward_of, verdict_columns
from harness.setup import Setup
from harness.tasks import TaskSource
from harness.training.judging import truth_of
from harness.training.replies import response_to


def is_graded_differently(folder: RunFolder) -> bool:
    return bool(folder.description) and folder.description.get("grader", 1) != GRADER


def regrade(folder: RunFolder, setup: Setup, tokenizer: ChatTokenizer) -> None:
    """A row whose grade or reward changes keeps the one before in `regraded_from`."""
    rows = list(folder.rows("evals"))
    sources = {FURTHER + name: further.setup.source for name, further in setup.further.items()}
    every_source = (setup.source, *sources.values())
    tasks = {id(source): {task.id: task for task in source.all_tasks()} for source in every_source}
    regraded = []
    for split, own in groupby(rows, itemgetter("split")):
        source = sources.get(split, setup.source)
        regraded += _graded_again(list(own), source, tasks[id(source)], tokenizer)
    if changed := sum(new is not old for new, old in zip(regraded, rows, strict=True)):
        folder.rewrite_evals(regraded)
        folder.note(f"{changed} of {len(rows)} stored evaluations got another grade from the grader of {now()}")


def _graded_again(
    rows: list[dict[str, Any]], source: TaskSource, tasks: Mapping[str, Task], tokenizer: ChatTokenizer
) -> list[dict[str, Any]]:
    if not source.has_truth:
        return rows
    responses = [
        response_to(tasks[row["task_id"]], tuple(row["token_ids"]), row["truncated"], tokenizer)
        if "token_ids" in row
        else Response(tasks[row["task_id"]], row["text"], row["truncated"], tokenizer.answer_mark)
        for row in rows
    ]
    verdicts = truth_of(source, responses)
    return [_regraded(row, verdict_columns(verdict)) for row, verdict in zip(rows, verdicts, strict=True)]


def _regraded(row: dict[str, Any], verdict: Mapping[str, Any]) -> dict[str, Any]:
    if verdict["grade"] == row["grade"] and verdict["reward"] == reward_of(row):
        return row
    earlier = {column: row[column] for column in (*verdict, "regraded_from") if column in row}
    kept = {column: value for column, value in row.items() if column != "no_reward"}
    return {**kept, **verdict, "regraded_from": earlier}
