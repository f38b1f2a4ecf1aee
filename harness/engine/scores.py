"""Reduces full-vocabulary logits to the few numbers that losses read, in fp32."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from harness.records import Span

# Stands in for log 0, whose product with a probability of 0 would be NaN.
_LOG_ZERO = -1e30


@dataclass(frozen=True, kw_only=True)
class Scores:
    """What a loss may read of its span. Reference values are NaN unless the objective sets `reads_reference`."""

    logprob_T: Tensor
    """The policy's log-probability of each target token."""
    reference_logprob_T: Tensor
    kl_T: Tensor
    """KL(policy ‖ reference) at each position, both renormalised without the avoided tokens."""
    log_not_avoided: Tensor
    """log(1 − p(avoided tokens)) at the first position."""
    step_log_ratios: Sequence[tuple[float, int]] = ()
    """For `reads_baseline`: the summed log-ratio to the reference, and the length, of each reply in the step."""


class _KlAndLogprob(torch.autograd.Function):
    """KL and the targets' log-probabilities. Autograd would make three times as many passes over the vocabulary."""

    @staticmethod
    def forward(ctx: Any, logits_NV: Tensor, reference_NV: Tensor | None, targets_N1: Tensor) -> tuple[Tensor, Tensor]:
        logprobs_NV = logits_NV.log_softmax(1, dtype=torch.float32)
        logprob_N = logprobs_NV.gather(1, targets_N1)[:, 0]
        terms_NV, kl_N = None, torch.full_like(logprob_N, torch.nan)
        if reference_NV is not None:
            terms_NV = logprobs_NV - reference_NV
        probabilities_NV = logprobs_NV.exp_()
        if terms_NV is not None:
            kl_N = terms_NV.mul_(probabilities_NV).sum(1)
        ctx.save_for_backward(probabilities_NV, terms_NV, kl_N, targets_N1)
        return kl_N, logprob_N

    @staticmethod
    def backward(ctx: Any, kl_gradient_N: Tensor, logprob_gradient_N: Tensor) -> tuple[Tensor, None, None]:
        # d KL = p (log p − log q − KL), and d log p(t) = onehot(t) − p.
        probabilities_NV, terms_NV, kl_N, targets_N1 = ctx.saved_tensors
        factor_N = logprob_gradient_N if terms_NV is None else logprob_gradient_N + kl_gradient_N * kl_N
        gradient_NV = probabilities_NV * -factor_N[:, None]
        if terms_NV is not None:
            gradient_NV.addcmul_(terms_NV, kl_gradient_N[:, None])
        return gradient_NV.scatter_add_(1, targets_N1, logprob_gradient_N[:, None]), None, None


def targets_of(spans: Sequence[Span], device: torch.device) -> Tensor:
    return torch.tensor([token for span in spans for token in span.target or (0,)], device=device)[:, None]


def score(spans: Sequence[Span], logits_NV: Tensor, reference_logits_NV: Tensor | None) -> list[Scores]:
    """The logits hold the positions of `spans`, one span after another."""
    targets_N1 = targets_of(spans, logits_NV.device)
    reference_NV = None if reference_logits_NV is None else reference_logits_NV.log_softmax(1, dtype=torch.float32)
    kl_N, logprob_N = _KlAndLogprob.apply(logits_NV, reference_NV, targets_N1)
    reference_N = kl_N.detach() if reference_NV is None else reference_NV.gather(1, targets_N1)[:, 0]
    not_avoided_N = torch.zeros_like(logprob_N)
    sizes = [span.positions for span in spans]

    if any(span.avoid for span in spans):
        starts = accumulate(sizes, initial=0)
        cells = [(start, token) for start, span in zip(starts, spans, strict=False) for token in span.avoid]
        avoided = tuple(torch.tensor(cells, device=logits_NV.device).T)
        log_zero = logprob_N.new_tensor(_LOG_ZERO)
        # Summing the other tokens' probabilities stays exact where 1 − p would round to 0.
        others_NV = logits_NV.log_softmax(1, dtype=torch.float32).index_put(avoided, log_zero)
        not_avoided_N = others_NV.logsumexp(1)
        if reference_NV is not None:
            kl_N, _ = _KlAndLogprob.apply(
                others_NV, reference_NV.index_put(avoided, log_zero).log_softmax(1), targets_N1
            )

    # Losses are many tiny operations, which the CPU starts sooner than a GPU does.
    parts = [values.cpu().split(sizes) for values in (logprob_N, reference_N, kl_N, not_avoided_N)]
    return [
        Scores(logprob_T=logprob, reference_logprob_T=reference, kl_T=kl, log_not_avoided=not_avoided[0])
        for logprob, reference, kl, not_avoided in zip(*parts, strict=True)
    ]
