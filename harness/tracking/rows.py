"""One step of one run, as rows of the run folder's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from harness.records import Drop, Entry, Grade, Judgement, Rollout, Span
from harness.routing import Routed

Rows = list[dict[str, Any]]


def correct_rate(judgements: Sequence[Judgement]) -> float:
    return fmean(judgement.grade is Grade.CORRECT for judgement in judgements)


@dataclass(kw_only=True)
class StepRecord:
    step: int
    rollouts: Sequence[Rollout]
    truth: Sequence[Judgement]
    judgements: Sequence[Judgement]
    routed: Routed
    commit: int | None = None
    """None when the weights did not change."""
    grad_norm: float | None = None
    losses: Mapping[str, float] = field(default_factory=dict)
    trainer_logprobs: Mapping[Span, Sequence[float]] = field(default_factory=dict)

    def rollout_rows(self) -> Rows:
        return [
            {
                "step": self.step,
                "task_id": rollout.task.id,
                "sample": rollout.sample,
                "prompt": rollout.task.prompt,
                "text": rollout.text,
                "tokens": len(rollout.reply.tokens),
                "truncated": rollout.reply.truncated,
                "true_grade": truth.grade,
                **vars(judgement),
            }
            for rollout, truth, judgement in zip(self.rollouts, self.truth, self.judgements, strict=True)
        ]

    def spec_rows(self) -> Rows:
        spec = self.routed.spec
        if not spec.entries:
            return []
        entries = [
            {key: value for key, value in vars(entry).items() if key != "span"} | vars(entry.span)
            for entry in spec.entries
        ]
        baseline = [
            {"context": reply.prompt, "target": reply.tokens, "logprob": sum(reply.logprobs)} for reply in spec.baseline
        ]
        return [{"step": self.step, "commit": self.commit, "entries": entries, "baseline": baseline}]

    def ledger_rows(self) -> Rows:
        order = {(rollout.task.id, rollout.sample): index for index, rollout in enumerate(self.rollouts)}
        routes: list[Entry | Drop] = [*self.routed.spec.entries, *self.routed.drops]
        routes.sort(key=lambda route: order[route.task_id, route.sample])
        return [
            {
                "step": self.step,
                "task_id": route.task_id,
                "sample": route.sample,
                "objective": route.objective,
                "status": "submitted" if isinstance(route, Entry) else "dropped",
                "reason": None if isinstance(route, Entry) else route.reason,
                "weight": route.weight,
                "tokens": route.span.positions if isinstance(route, Entry) else 0,
            }
            for route in routes
        ]

    def step_row(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "commit": self.commit,
            "correct_rate": correct_rate(self.truth),
            "judged_correct_rate": correct_rate(self.judgements),
            "ambiguous_rate": fmean(truth.grade is Grade.AMBIGUOUS for truth in self.truth),
            "reply_tokens": fmean(len(rollout.reply.tokens) for rollout in self.rollouts),
            "loss": sum(self.losses.values()) if self.losses else None,
            "losses": dict(self.losses),
            "grad_norm": self.grad_norm,
            "logprob_gap": self._logprob_gap(),
            "submitted": Counter(entry.objective for entry in self.routed.spec.entries),
            "dropped": Counter(f"{drop.objective}/{drop.reason}" for drop in self.routed.drops),
        }

    def _logprob_gap(self) -> float | None:
        """The mean distance per token between the sampler and the trainer, over replies that both scored."""
        gaps = [
            abs(sampled - trained)
            for reply in (rollout.reply for rollout in self.rollouts)
            for sampled, trained in zip(
                reply.logprobs, self.trainer_logprobs.get(Span(reply.prompt, reply.tokens), ()), strict=False
            )
        ]
        return fmean(gaps) if gaps else None
