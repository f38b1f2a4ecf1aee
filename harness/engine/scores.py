"""Reduces full-vocabulary logits to the few numbers that losses read, in fp32."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from harness.engine.batching import row_blocks
from harness.engine.hardware import sent
from harness.engine.softmax import NATS_PER_BIT, Measure, Slopes
from harness.records import Span, TokenScores

# Stands in for log 0, whose product with a probability of 0 would be NaN.
_LOG_ZERO = -1e30


class _Reduce(torch.autograd.Function):
    """A `Measure`, with its gradient. The slopes are worked out with it, and kept in the logits' precision.

    The reference's logits are written over, which spares a tensor of their size.
    """

    @staticmethod
    def forward(
        ctx: Any, logits_NV: Tensor, reference_NV: Tensor | None, targets_N1: Tensor, entropy: bool, measure: Measure
    ) -> tuple[Tensor, ...]:
        slopes = Slopes(None, None, None)
        if ctx.needs_input_grad[0]:
            slopes = Slopes(torch.empty_like(logits_NV), reference_NV, torch.empty_like(logits_NV) if entropy else None)
        parts = []
        for rows in row_blocks(logits_NV):
            reference, *own_slopes = (None if each is None else each[rows] for each in (reference_NV, *slopes))
            parts.append(measure(logits_NV[rows], reference, targets_N1[rows], Slopes(*own_slopes), entropy=entropy))
        logprob_N, reference_N, kl_N, entropy_N = (values.clone() for values in torch.cat(parts, 1))
        if slopes.probabilities_NV is not None:
            # The target's own slope is p − 1, which would round to 0 if p were rounded first.
            slopes.probabilities_NV.scatter_(1, targets_N1, logprob_N.expm1()[:, None].to(logits_NV.dtype))
        ctx.save_for_backward(*slopes)
        ctx.mark_non_differentiable(reference_N)
        return logprob_N, reference_N, kl_N, entropy_N

    @staticmethod
    def backward(ctx: Any, by_logprob_N: Tensor, _: Tensor, by_kl_N: Tensor, by_entropy_N: Tensor) -> tuple[Any, ...]:
        probabilities_NV, *slopes = ctx.saved_tensors
        dtype = probabilities_NV.dtype
        gradient_NV = probabilities_NV.mul_(-by_logprob_N[:, None].to(dtype))
        for slope_NV, by_N in zip(slopes, (by_kl_N, by_entropy_N), strict=True):
            if slope_NV is not None:
                gradient_NV.addcmul_(slope_NV, (by_N * NATS_PER_BIT)[:, None].to(dtype))
        return gradient_NV, None, None, None, None


def score(
    spans: Sequence[Span], logits_NV: Tensor, reference_NV: Tensor | None, entropy: bool, measure: Measure
) -> list[TokenScores]:
    """The logits hold the positions of `spans`, one span after another."""
    targets = [token for span in spans for token in span.target or (0,)]
    targets_N1 = sent(targets, torch.long, logits_NV.device)[:, None]
    avoids = any(span.avoid for span in spans)
    expendable_NV = reference_NV.clone() if avoids and reference_NV is not None else reference_NV
    logprob_N, reference_N, kl_N, entropy_N = _Reduce.apply(logits_NV, expendable_NV, targets_N1, entropy, measure)
    not_avoided_N = torch.zeros_like(logprob_N)
    sizes = [span.positions for span in spans]

    if avoids:
        starts = accumulate(sizes, initial=0)
        cells = [(start, token) for start, span in zip(starts, spans, strict=False) for token in span.avoid]
        avoided = tuple(torch.tensor(cells, device=logits_NV.device).T)
        log_zero = logprob_N.new_tensor(_LOG_ZERO)
        # Summing the other tokens' probabilities stays exact where 1 − p would round to 0.
        others_NV = logits_NV.log_softmax(1, dtype=torch.float32).index_put(avoided, log_zero)
        not_avoided_N = others_NV.logsumexp(1)
        if reference_NV is not None:
            reference_others_NV = reference_NV.float().index_put(avoided, log_zero)
            _, _, kl_N, _ = _Reduce.apply(others_NV, reference_others_NV, targets_N1, False, measure)

    # Losses are many tiny operations, which the CPU starts sooner than a GPU does.
    parts = [values.cpu().split(sizes) for values in (logprob_N, reference_N, kl_N, entropy_N, not_avoided_N)]
    return [
        TokenScores(
            logprob_T=logprob, reference_logprob_T=reference, kl_T=kl, entropy_T=own_entropy, log_not_avoided=others[0]
        )
        for logprob, reference, kl, own_entropy, others in zip(*parts, strict=True)
    ]
