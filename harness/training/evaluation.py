"""Scores a model or an adapter on a set of tasks: for runs, `harness eval` and the server's gate."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from harness.engine.adapters import Adapter
from harness.engine.engine import Engine
from harness.engine.sampler import Request
from harness.engine.tokenizer import ChatTokenizer
from harness.errors import RunsFailed
from harness.progress import progress_bar
from harness.records import Judgement, Reply, Response, Task
from harness.runs.scoring import verdict_columns
from harness.setup import Setup
from harness.training.constant_reply import best_constant_reply
from harness.training.judging import judge_responses, start, truth_of
from harness.training.replies import response_to


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    adapter: Adapter | None
    split: str
    tasks: Sequence[Task]
    samples: int = 1
    """One is greedy."""
    asks_judge: bool = False
    """Whether to record a teacher's grade beside the ground truth's."""

    def requests(self, tokenizer: ChatTokenizer) -> list[Request]:
        sampling = self.setup.config.sampling
        requests = []
        for index, task in enumerate(self.tasks):
            prompt = tokenizer.encode_prompt(task.conversation)
            greedy = Request(adapter=self.adapter, prompt=prompt, max_new_tokens=sampling.max_new_tokens)
            if self.samples == 1:
                requests.append(greedy)
            else:
                sampled = replace(greedy, temperature=sampling.temperature, top_p=sampling.top_p)
                requests += [replace(sampled, seed=(index, n, self.setup.config.seed)) for n in range(self.samples)]
        return requests

    def rows(self, replies: Sequence[Reply], tokenizer: ChatTokenizer) -> list[dict[str, Any]]:
        """Of evals.jsonl, less the step."""
        setup = self.setup
        tasks = [task for task in self.tasks for _ in range(self.samples)]
        responses = [
            response_to(task, reply.tokens, reply.truncated, tokenizer)
            for task, reply in zip(tasks, replies, strict=True)
        ]
        verdicts = truth_of(setup.source, responses)
        extra: list[dict[str, Any]] = [{} for _ in responses]
        if setup.judge.stands_in_for_truth and not setup.source.has_truth:
            verdicts = judge_responses(setup, responses, verdicts)
            extra = [{"graded_by": "judge"} for _ in responses]
        elif setup.judge.stands_in_for_truth and self.asks_judge:
            judged = judge_responses(setup, responses, verdicts)
            extra = [{"judge_grade": each.grade, **each.details} for each in judged]
        if all(verdict.failure is not None for verdict in verdicts):
            raise RunsFailed(f"no reply on the {self.split} split could be graded: {verdicts[0].failure}")
        for index, (reply, columns) in enumerate(zip(replies, extra, strict=True)):
            if self.samples > 1:
                columns["sample"] = index % self.samples
            if setup.options.rewards:  # regrading must show a reward function the same tokens
                columns["token_ids"] = reply.tokens
        rows = (self._row(*each) for each in zip(responses, replies, verdicts, strict=True))
        return [row | columns for row, columns in zip(rows, extra, strict=True)]

    def _row(self, response: Response, reply: Reply, verdict: Judgement) -> dict[str, Any]:
        return {
            "split": self.split,
            "task_id": response.task.id,
            "domain": response.task.domain,
            "prompt": response.task.prompt,
            "text": response.text,
            "tokens": len(reply.tokens),
            "truncated": reply.truncated,
            **verdict_columns(verdict),
        }


class Evaluator:
    """Samples many evaluations together. The base model answers each task once per sweep."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cold: dict[Request, Reply] = {}
        self._constant_replies: dict[object, dict[str, Any]] = {}

    def constant_reply(self, evaluation: Evaluation) -> dict[str, Any]:
        key = (repr(evaluation.setup.config.task), tuple(task.id for task in evaluation.tasks))
        if key not in self._constant_replies:
            source = evaluation.setup.source
            self._constant_replies[key] = best_constant_reply(source, evaluation.tasks, self._engine.tokenizer)
        return self._constant_replies[key]

    def score(
        self, evaluations: Sequence[Evaluation], title: str, *, leave: bool = True
    ) -> list[Future[list[dict[str, Any]]]]:
        """The rows of each."""
        tokenizer = self._engine.tokenizer
        requests = [evaluation.requests(tokenizer) for evaluation in evaluations]
        # Sorted, so that prompts with a common opening land in the same batch.
        in_order = (request for own in requests for request in sorted(own, key=lambda request: request.prompt))
        needed = [request for request in dict.fromkeys(in_order) if request not in self._cold]
        replies = dict(self._cold)
        if needed:
            with progress_bar(title, len(needed), "replies", leave=leave) as bar:
                replies.update(zip(needed, self._engine.sample(needed, bar.update), strict=True))
        self._cold = {request: reply for request, reply in replies.items() if request.adapter is None}
        return [
            start(evaluation.setup, partial(evaluation.rows, [replies[request] for request in own], tokenizer))
            for evaluation, own in zip(evaluations, requests, strict=True)
        ]
