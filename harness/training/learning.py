"""From a pack's specs to its updates, and what is measured on the way. Measuring never changes the weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter, time

import torch
from torch import Tensor

from harness.engine.engine import Engine
from harness.engine.queries import Memo, Query
from harness.runs.rows import StepRecord
from harness.schedules import learning_rate
from harness.training.run import Run
from harness.training.shares import Gram
from harness.training.step_loss import WHOLE, StepGradient, StepLoss, step_gradients
from harness.user_calls import exit_as_error

Seconds = dict[str, float]
"""By phase."""


@contextmanager
def timed(seconds: Seconds, phase: str) -> Iterator[None]:
    began = perf_counter()
    yield
    seconds[phase] = round(seconds.get(phase, 0) + perf_counter() - began, 4)


def learn(engine: Engine, records: Mapping[Run, StepRecord], seconds: Seconds) -> None:
    """The updates of each run whose spec has terms, and the step's rows for all."""
    memo: Memo = {}
    losses = {
        run: StepLoss(record.routed.spec, run.setup.objectives, run.adapter, run.reference)
        for run, record in records.items()
        if record.routed.spec.terms
    }
    with timed(seconds, "train"):
        gradients = _gradients(engine, losses, memo)
    _measure_shares(engine, {run: losses[run] for run in gradients}, records, memo, seconds)
    _measure_replies(engine, gradients, records, memo, seconds)
    with timed(seconds, "train"):
        for run, gradient in gradients.items():
            losses[run].old_scores = gradient.scores
        while gradients:
            for run, gradient in gradients.items():
                _update(run, losses[run], gradient, records[run])
            unfinished = [run for run in gradients if records[run].updates < run.config.arm.updates_per_batch]
            gradients = _gradients(engine, {run: losses[run] for run in unfinished if not records[run].diverged}, memo)
    for run, record in records.items():
        if record.commit is None:
            record.routed = record.routed.all_dropped("non_finite" if record.diverged else "trainer_error")
            record.gradient = None
        if run.active:
            run.record_step(record, {"seconds": seconds, "pack_size": len(records), "time": round(time(), 3)})


def _gradients(
    engine: Engine, losses: Mapping[Run, StepLoss], memo: Memo, *, by_objective: bool = False
) -> dict[Run, StepGradient]:
    """A run whose loss raises is left out."""
    wanted = {loss: by_objective or run.config.arm.balance for run, loss in losses.items()}
    if len(losses) > 1:
        try:
            with exit_as_error():
                return dict(zip(losses, step_gradients(engine, wanted, memo), strict=True))
        except Exception as error:
            engine.note(f"a step's gradients were computed run by run, to find whose loss raised {error!r}")
    gradients = {}
    for run, loss in losses.items():
        with run.failing_alone():
            [gradients[run]] = step_gradients(engine, {loss: wanted[loss]}, memo)
    return gradients


def _update(run: Run, loss: StepLoss, gradient: StepGradient, record: StepRecord) -> None:
    """The record keeps the losses and shares of the batch's first."""
    total = _balanced(run, loss, gradient, record) if run.config.arm.balance else gradient.parts[WHOLE]
    record.lr = learning_rate(run.config.train, int(run.steps_spent) + 1)
    norm = run.optimizer.step(total, record.lr) if math.isfinite(sum(gradient.losses.values())) else None
    if norm is None:
        record.diverged = True
        return
    if not record.updates:
        run.optimizer.commit += 1
        record.commit = run.optimizer.commit
        record.grad_norm = norm
        record.losses = gradient.losses
        if run.shares_due and record.gradient is None and len(loss.objectives) == 1:
            record.gradient = Gram.of(dict.fromkeys(loss.objectives, total)).shares()
    record.updates += 1
    record.clipped.update(gradient.clipped)


def _balanced(run: Run, loss: StepLoss, gradient: StepGradient, record: StepRecord) -> Tensor:
    """Scales the gradient's losses too."""
    weights = {entry.objective: entry.weight for entry in loss.spec.entries}
    gram = Gram.of(gradient.parts)
    limit = run.config.arm.balance_limit
    scales = gram.balancing_scales(
        {name: weights[name] for name in weights if not loss.objectives[name].is_anchor}, limit
    )
    if not record.updates:
        record.gradient = gram.scaled(scales).shares()
        record.balance = {
            "weight": {name: weight * scales.get(name, 1.0) for name, weight in weights.items()},
            "requested_share": {name: weights[name] / sum(weights[each] for each in scales) for name in scales},
            "at_limit": [name for name, scale in scales.items() if scale == limit],
        }
    total = torch.zeros_like(run.adapter.values)
    for name, part in gradient.parts.items():
        total.add_(part, alpha=scales.get(name, 1.0))
        gradient.losses[name] *= scales.get(name, 1.0)
    return total


def _measure_shares(
    engine: Engine, losses: Mapping[Run, StepLoss], records: Mapping[Run, StepRecord], memo: Memo, seconds: Seconds
) -> None:
    """In one further pass. Balancing splits its gradient anyway, and a lone objective has it all."""
    due = {run: loss for run, loss in losses.items() if run.shares_due and not run.config.arm.balance}
    if mixed := {run: loss for run, loss in due.items() if len(loss.objectives) > 1}:
        with timed(seconds, "shares"):
            for run, gradient in _gradients(engine, mixed, dict(memo), by_objective=True).items():
                records[run].gradient = Gram.of(gradient.parts).shares()


def _measure_replies(
    engine: Engine,
    gradients: Mapping[Run, StepGradient],
    records: Mapping[Run, StepRecord],
    memo: Memo,
    seconds: Seconds,
) -> None:
    """The trainer's log-probabilities of the sampled replies, and the KL from the base model along them.

    Both come free where a loss has read the replies. Other runs have theirs scored on a sample of steps.
    """
    for run, record in records.items():
        gradient = gradients.get(run, StepGradient())
        # Without a refill's, so that every arm is measured on the same prompts.
        spans = [each.span for each in record.rollouts[: run.config.train.prompts_per_step * run.config.sampling.k]]
        record.trainer_logprobs = {span: scores.logprob_T.tolist() for span, scores in gradient.scores.items()}
        if run.policy is None:
            record.kl_from_base = 0.0
        elif all(span in gradient.kl_from_base for span in spans):
            record.kl_from_base = _mean([gradient.kl_from_base[span] for span in spans])
        wants_kl = record.kl_from_base is None and run.kl_due
        if run.active and (wants_kl or (run.sampler_check_due and record.logprob_gap is None)):
            with timed(seconds, "kl" if wants_kl else "train"), run.failing_alone():
                queries = [Query(run.adapter, span, reads_reference=wants_kl) for span in spans]
                scores = engine.score(queries, dict(memo))  # a copy, since the adapter is about to change
                record.trainer_logprobs = {
                    span: own.logprob_T.tolist() for span, own in zip(spans, scores, strict=True)
                }
                if wants_kl:
                    record.kl_from_base = _mean([own.kl_T for own in scores])


def _mean(per_token: Sequence[Tensor]) -> float:
    return torch.cat(list(per_token)).mean().item()
