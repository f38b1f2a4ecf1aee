"""One step's rollouts of one run, gathered in one round, or in several if the arm refills."""

from collections.abc import Sequence
from random import Random

from harness.engine.sampler import Request
from harness.engine.tokenizer import ChatTokenizer
from harness.objectives.rewards import with_length_penalty
from harness.records import Judgement, Reply, Rollout, Task
from harness.routing import prompts_with_signal
from harness.runs.rows import StepRecord
from harness.schedules import weight_factors
from harness.training.judging import judgements_of, truth_of
from harness.training.run import Run


class Collection:
    def __init__(self, run: Run, tokenizer: ChatTokenizer, tasks: Sequence[Task]) -> None:
        self.run = run
        self._tokenizer = tokenizer
        self._rng = Random(f"judge/{run.config.seed}/{run.step}")
        self._prompts_done = 0
        self._refills = 0
        self.tasks = tasks
        """Those of the round that is under way."""
        self.rollouts: list[Rollout] = []
        self.truth: list[Judgement] = []
        self.judgements: list[Judgement] = []

    def requests(self) -> list[Request]:
        sampling = self.run.config.sampling
        return [
            Request(
                adapter=self.run.adapter,
                prompt=self._tokenizer.encode_prompt(task.conversation),
                max_new_tokens=sampling.max_new_tokens,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                seed=(self.run.step, index, sample, self.run.config.seed),
                measures_entropy=True,
            )
            for index, task in enumerate(self.tasks, self._prompts_done)
            for sample in range(sampling.k)
        ]

    def add(self, replies: Sequence[Reply]) -> None:
        """The replies to `requests`."""
        k = self.run.config.sampling.k
        self.rollouts += [
            Rollout(
                task=self.tasks[index // k],
                sample=index % k,
                reply=reply,
                text=self._tokenizer.reply_text(reply.tokens),
                answer_mark=self._tokenizer.answer_mark,
                without_controls=self._tokenizer.text_without_controls(reply.tokens),
                step=self.run.step,
            )
            for index, reply in enumerate(replies)
        ]
        self._prompts_done += len(self.tasks)

    def judge(self) -> None:
        """The round's rollouts. It may run in another thread."""
        setup = self.run.setup
        rollouts = self.rollouts[len(self.judgements) :]
        truth = truth_of(setup.source, [rollout.response for rollout in rollouts])
        limit = setup.config.sampling.max_new_tokens
        self.judgements += [
            with_length_penalty(judgement, len(rollout.reply.tokens), limit, setup.config.arm)
            for rollout, judgement in zip(rollouts, judgements_of(setup, rollouts, truth, self._rng), strict=True)
        ]
        self.truth += truth

    def refill(self) -> bool:
        """Starts another round, if the arm allows one and some prompts have left nothing to compare."""
        config = self.run.config
        if self._refills == config.arm.refill_rounds:
            return False
        self._refills += 1
        missing = config.train.prompts_per_step - len(prompts_with_signal(self.rollouts, self.judgements))
        if config.train.count_refills:
            budget = config.train.steps * config.train.prompts_per_step
            missing = min(missing, budget - self.run.history.rollouts // config.sampling.k - self._prompts_done)
        spares = self.run.prompts.spares(self.run.step, config.arm.refill_rounds)
        self.tasks = spares[self._prompts_done - config.train.prompts_per_step :][:missing]
        return bool(self.tasks)

    def routed(self) -> StepRecord:
        step = self.run.step + 1
        factors = weight_factors(self.run.config, int(self.run.steps_spent) + 1)
        routed = self.run.router.route(self.rollouts, self.judgements, factors=factors)
        return StepRecord(
            step=step, rollouts=self.rollouts, truth=self.truth, judgements=self.judgements, routed=routed
        )
