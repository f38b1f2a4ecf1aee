"""Gets the truth's and the judge's verdicts, for many runs at once where those wait on other processes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from random import Random

from harness.errors import UserError
from harness.records import Judgement, Reply, Response, Rollout
from harness.setup import Setup
from harness.tasks import Grader, TaskSource
from harness.user_calls import announced_if_slow, exit_as_error
from harness.workers import background_threads

_NO_TRUTH = Judgement(grade=None, reason="the task has no reference answer")
_THREADS = background_threads(64)


def check_ready(setup: Setup, *, on_this_machine: bool = True) -> None:
    """Refuses, before any model loads, a task and a judge that cannot work together or on this machine."""
    if setup.judge.needs_truth and not setup.source.has_truth:
        raise UserError(
            "judge: the task has no answers to grade by. Name their column with task.columns.answer, "
            "or do without them: task.rewards, arm=ttrl, or judge=teacher"
        )
    if on_this_machine:
        setup.source.check_ready()
        setup.judge.check_ready()
    for name, further in setup.further.items():
        if not further.setup.source.has_truth:
            raise UserError(f"eval.tasks.{name}: it has no answers to score by")
        if not further.unseen:
            raise UserError(f"eval.tasks.{name}: it has no task to score that the run does not train on")
        check_ready(further.setup, on_this_machine=on_this_machine)


def truth_of(source: TaskSource, responses: Sequence[Response]) -> Sequence[Judgement]:
    if not source.has_truth:
        return [_NO_TRUTH] * len(responses)
    with _watched(source, "task"):
        return source.verify(responses)


def judgements_of(
    setup: Setup, rollouts: Sequence[Rollout], truth: Sequence[Judgement], rng: Random
) -> Sequence[Judgement]:
    with _watched(setup.judge, "judge"):
        return setup.judge.judge(rollouts, truth, rng)


@contextmanager
def _watched(grader: Grader, section: str) -> Iterator[None]:
    with exit_as_error(), announced_if_slow(f"your {section}'s own code") if grader.runs_user_code else nullcontext():
        yield


def judge_responses(setup: Setup, responses: Sequence[Response], truth: Sequence[Judgement]) -> Sequence[Judgement]:
    """The judge's verdicts on replies that are not trained on, and so need no tokens."""
    rollouts = [
        Rollout(
            task=response.task,
            sample=index,
            reply=Reply(prompt=(), tokens=(), truncated=response.truncated, logprobs=(), first_token_rank=0),
            text=response.text,
            answer_mark=response.answer_mark,
        )
        for index, response in enumerate(responses)
    ]
    return judgements_of(setup, rollouts, truth, Random(f"judge/{setup.config.seed}"))


def start[Result](setup: Setup, work: Callable[[], Result]) -> Future[Result]:
    """In a thread if the setup's grading allows it and gains by it. Users' own code stays on the caller's."""
    parts = (setup.source, setup.judge)
    if any(part.concurrent for part in parts) and all(part.concurrent or not part.runs_user_code for part in parts):
        return _THREADS.submit(work)
    done: Future[Result] = Future()
    try:
        done.set_result(work())
    except Exception as error:
        done.set_exception(error)
    return done
