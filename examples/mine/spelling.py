"""A task, a judge and an objective of your own. The YAML files beside this one name them."""

from dataclasses import dataclass, replace
from itertools import product

from harness.judges import Verifier
from harness.objectives import Objective
from harness.records import Grade, Judgement, Task
from harness.tasks import TaskSource
from harness.tasks.splits import split_tasks


@dataclass
class Reversal(TaskSource):
    letters: int = 3

    def tasks(self, split):
        words = map("".join, product("abcdef", repeat=self.letters))
        tasks = [Task(id=w, prompt=f"Write {w} backwards.", answer=w[::-1], solution=w[::-1]) for w in words]
        return split_tasks(tasks, seed=0, heldout=0.2, validation=0.1)[split]

    def verify(self, responses):
        return [
            Judgement(grade=Grade.CORRECT if r.task.answer in r.text else Grade.WRONG, reason="") for r in responses
        ]


@dataclass
class Strict(Verifier):
    """A right reply counts as wrong if it is long."""

    most_tokens: int = 12

    def judge(self, rollouts, truth, rng):
        return [
            replace(verdict, grade=Grade.WRONG) if len(rollout.reply.tokens) > self.most_tokens else verdict
            for rollout, verdict in zip(rollouts, truth, strict=True)
        ]


@dataclass
class Discourage(Objective):
    """Lowers the mean probability of the reply's tokens."""

    def loss(self, scores, advantage):
        return scores.logprob_T.exp().mean()
