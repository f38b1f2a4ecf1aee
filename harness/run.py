"""One arm at one seed: its prompts, adapter, optimizer, randomness and folder."""

import logging
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from random import Random
from statistics import fmean
from typing import Any

from harness.engine.engine import Engine
from harness.engine.optimizer import Optimizer
from harness.engine.sampler import Request
from harness.evaluation import Exam
from harness.records import Grade, Reply, Rollout, Split, Task
from harness.routing import Router
from harness.setup import Setup
from harness.tracking.folder import RunFolder
from harness.tracking.mirror import RunMirror
from harness.tracking.rows import StepRecord

log = logging.getLogger(__name__)

_IDLE_STEPS_TO_WARN = 10


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Run:
    def __init__(self, setup: Setup, engine: Engine, folder: RunFolder, mirror: RunMirror) -> None:
        self.setup, self.config, self.folder, self.mirror = setup, setup.config, folder, mirror
        self._tokenizer = engine.tokenizer
        self.adapter = engine.new_adapter(self.config.seed)
        self.optimizer = Optimizer(self.adapter, self.config.train)
        longest = self.config.train.max_sequence_tokens
        self.router = Router(
            arm=self.config.arm,
            objectives=setup.objectives,
            tokenizer=engine.tokenizer,
            max_sequence_tokens=min(longest, engine.context_tokens or longest),
        )
        self._train_tasks = setup.source.tasks("train")
        self._epoch: tuple[int, Sequence[Task]] = (-1, ())
        self._correct_rates: list[float] = []
        self._idle_steps = 0
        self.accuracies: dict[str, float] = {}
        """The latest, by split."""

    @property
    def step(self) -> int:
        """Steps done."""
        return len(self._correct_rates)

    @property
    def halted(self) -> bool:
        train = self.config.train
        window = self._correct_rates[-train.halt_window :]
        # The margin keeps a rate of exactly halt_rate from being lost to rounding.
        return train.halt and len(window) == train.halt_window and fmean(window) >= train.halt_rate - 1e-9

    @property
    def done(self) -> bool:
        return self.step == self.config.train.steps or self.halted

    def next_tasks(self) -> Sequence[Task]:
        """Decided by the seed alone. An epoch is whole steps, so that no step holds a task twice."""
        count = self.config.train.prompts_per_step
        epoch, index = divmod(self.step, len(self._train_tasks) // count)
        if epoch != self._epoch[0]:
            order = Random(f"order/{self.config.seed}/{epoch}").sample(self._train_tasks, len(self._train_tasks))
            self._epoch = epoch, order
        return self._epoch[1][index * count : (index + 1) * count]

    def requests(self) -> list[Request]:
        sampling = self.config.sampling
        return [
            Request(
                adapter=self.adapter,
                prompt=self._tokenizer.encode_prompt(task.prompt),
                max_new_tokens=sampling.max_new_tokens,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                seed=(self.step, index, sample, self.config.seed),
            )
            for index, task in enumerate(self.next_tasks())
            for sample in range(sampling.k)
        ]

    def rollouts(self, replies: Sequence[Reply]) -> list[Rollout]:
        tasks, k = self.next_tasks(), self.config.sampling.k
        return [
            Rollout(
                task=tasks[index // k],
                sample=index % k,
                reply=reply,
                text=self._tokenizer.decode(reply.tokens),
                starts_in_thought=self._tokenizer.starts_in_thought,
            )
            for index, reply in enumerate(replies)
        ]

    def judge_rng(self) -> Random:
        return Random(f"judge/{self.config.seed}/{self.step}")

    def exams_due(self) -> list[Exam]:
        """Validation along the way. The held-out split only for the cold and the final model."""
        limits, at_an_end = self.config.eval, self.step == 0 or self.done
        due: dict[Split, Sequence[Task]] = {}
        if at_an_end or (limits.every and self.step % limits.every == 0):
            due["validation"] = self.setup.source.tasks("validation")[: limits.limit][: limits.validation_limit]
        if at_an_end:
            due["heldout"] = self.setup.source.tasks("heldout")[: limits.limit]
        adapter = self.adapter if self.optimizer.commit else None
        return [Exam(self.setup, adapter, split, tasks) for split, tasks in due.items() if tasks]

    def record_exam(self, split: Split, rows: Sequence[Mapping[str, Any]]) -> None:
        self.folder.append("evals", ({"step": self.step, **row} for row in rows))
        self.accuracies[split] = fmean(row["grade"] is Grade.CORRECT for row in rows)
        self.mirror.log({"step": self.step, f"{split}/accuracy": self.accuracies[split]})

    def record_step(self, record: StepRecord, timing: dict[str, Any]) -> None:
        row = record.step_row() | timing
        self.folder.append("rollouts", record.rollout_rows())
        self.folder.append("specs", record.spec_rows())
        self.folder.append("ledger", record.ledger_rows())
        self.folder.append("steps", [row])
        # Zeros too, or a curve would skip the very steps at which an objective went missing.
        self.mirror.log(row | {"submitted": {name: row["submitted"][name] for name in self.config.arm.weights}})
        self._correct_rates.append(row["correct_rate"])
        self._idle_steps = self._idle_steps + 1 if record.commit is None else 0
        if self._idle_steps == _IDLE_STEPS_TO_WARN:
            warning = f"nothing was trained in steps {self.step - self._idle_steps + 1} to {self.step}"
            log.warning("%s: %s; its ledger.jsonl says why", self.folder.path.name, warning)
            self.folder.note(warning)

    def save_adapter(self) -> None:
        model = self.folder.description["model"]
        self.adapter.save(self.folder.path / "adapter", model["name"], model["revision"])

    def finish(self) -> None:
        halted = self.step < self.config.train.steps
        self.folder.describe(status="finished", finished=now(), steps=self.step, halted=halted)
