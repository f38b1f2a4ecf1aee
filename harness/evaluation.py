"""Greedy scoring of models and adapters on a split. The cold model answers each task once per sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.engine.adapters import Adapter
from harness.engine.engine import Engine
from harness.engine.sampler import Request
from harness.errors import UserError
from harness.progress import progress_bar
from harness.records import Reply, Response, Split, Task
from harness.setup import Setup


@dataclass(frozen=True)
class Exam:
    setup: Setup
    adapter: Adapter | None
    split: Split
    tasks: Sequence[Task]


def check_fits(engine: Engine, tasks: Sequence[Task], max_new_tokens: int) -> None:
    """Refuses now what would pass the model's context in the middle of a run."""
    if not engine.context_tokens:
        return
    room = engine.context_tokens - max_new_tokens
    # A token is at least a byte, give or take a seam at each end, so short prompts need no tokenising.
    template_tokens = len(engine.tokenizer.encode_prompt("")) + 8
    for task in (task for task in tasks if template_tokens + len(task.prompt.encode()) > room):
        if (length := len(engine.tokenizer.encode_prompt(task.prompt))) > room:
            raise UserError(
                f"sampling.max_new_tokens: {max_new_tokens} new tokens after the {length} of task {task.id} "
                f"pass the model's context of {engine.context_tokens}"
            )


class Evaluator:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cold: dict[Request, Reply] = {}

    def score(self, exams: Sequence[Exam], title: str, *, leave: bool = True) -> list[list[dict[str, Any]]]:
        """For each exam, its rows of evals.jsonl, less the step."""
        tokenizer = self._engine.tokenizer
        papers = [
            [
                Request(
                    adapter=exam.adapter,
                    prompt=tokenizer.encode_prompt(task.prompt),
                    max_new_tokens=exam.setup.config.sampling.max_new_tokens,
                )
                for task in exam.tasks
            ]
            for exam in exams
        ]
        # Sorted, so that prompts with a common opening land in the same batch.
        in_order = (request for paper in papers for request in sorted(paper, key=lambda request: request.prompt))
        needed = [request for request in dict.fromkeys(in_order) if request not in self._cold]
        replies = dict(self._cold)
        if needed:
            with progress_bar(title, len(needed), "replies", leave=leave) as bar:
                replies.update(zip(needed, self._engine.sample(needed, bar.update), strict=True))
        self._cold = {request: reply for request, reply in replies.items() if request.adapter is None}
        return [
            self._rows(exam, [replies[request] for request in paper]) for exam, paper in zip(exams, papers, strict=True)
        ]

    def _rows(self, exam: Exam, replies: Sequence[Reply]) -> list[dict[str, Any]]:
        tokenizer = self._engine.tokenizer
        responses = [
            Response(task, tokenizer.decode(reply.tokens), reply.truncated, tokenizer.starts_in_thought)
            for task, reply in zip(exam.tasks, replies, strict=True)
        ]
        return [
            {
                "split": exam.split,
                "task_id": response.task.id,
                "domain": response.task.domain,
                "prompt": response.task.prompt,
                "text": response.text,
                "tokens": len(reply.tokens),
                "truncated": reply.truncated,
                "grade": verdict.grade,
                "reason": verdict.reason,
            }
            for response, reply, verdict in zip(responses, replies, exam.setup.source.verify(responses), strict=True)
        ]
