"""Reduces full-vocabulary logits to the few numbers that losses read, in fp32."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from harness.engine.batching import row_blocks
from harness.engine.softmax import NATS_PER_BIT, Softmax
from harness.records import Span, TokenScores

# Stands in for log 0, whose product with a probability of 0 would be NaN.
_LOG_ZERO = -1e30


class _Reduce(torch.autograd.Function):
    """The targets' log-probabilities under policy and reference, the KL between the two, and the policy's entropy.

    Their slopes in the logits are worked out with them, and kept in the logits' precision:
    d log p(t) = onehot(t) − p, d KL = p (log p − log q − KL), and d H = −p (log p + H).
    The reference's logits are written over, which spares a tensor of their size.
    """

    @staticmethod
    def forward(
        ctx: Any, logits_NV: Tensor, reference_NV: Tensor | None, targets_N1: Tensor, entropy: bool
    ) -> tuple[Tensor, ...]:
        def slope(wanted: bool) -> Tensor | None:
            return torch.empty_like(logits_NV) if wanted and ctx.needs_input_grad[0] else None

        logprob_N, reference_N, kl_N, entropy_N = (
            torch.full((len(logits_NV),), torch.nan, device=logits_NV.device) for _ in range(4)
        )
        probabilities_NV = slope(True)
        kl_slope_NV = reference_NV if ctx.needs_input_grad[0] else None
        entropy_slope_NV = slope(entropy)
        for rows in row_blocks(logits_NV):
            policy = Softmax(logits_NV[rows])
            logprob_N[rows] = policy.logprob_of(targets_N1[rows])
            probabilities = policy.weights_NV / policy.total_N[:, None]
            if probabilities_NV is not None:
                probabilities_NV[rows] = probabilities
            if entropy:
                entropy_N[rows] = policy.entropy()
            if entropy_slope_NV is not None:
                entropy_slope_NV[rows] = (policy.mean_bits()[:, None] - policy.bits_NV).mul_(probabilities)
            if reference_NV is not None:
                reference = Softmax(reference_NV[rows])
                reference_N[rows] = reference.logprob_of(targets_N1[rows])
                gaps = torch.sub(policy.bits_NV, reference.bits_NV, out=reference.bits_NV).mul_(probabilities)
                mean_gap = gaps.sum(1)
                kl_N[rows] = mean_gap * NATS_PER_BIT + (reference.total_N / policy.total_N).log()
                if kl_slope_NV is not None:
                    kl_slope_NV[rows] = gaps.addcmul_(probabilities, mean_gap[:, None], value=-1)
        if probabilities_NV is not None:
            # The target's own slope is p − 1, which would round to 0 if p were rounded first.
            probabilities_NV.scatter_(1, targets_N1, logprob_N.expm1()[:, None].to(logits_NV.dtype))
        ctx.save_for_backward(probabilities_NV, kl_slope_NV, entropy_slope_NV)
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
        return gradient_NV, None, None, None


def score(spans: Sequence[Span], logits_NV: Tensor, reference_NV: Tensor | None, entropy: bool) -> list[TokenScores]:
    """The logits hold the positions of `spans`, one span after another."""
    targets = [token for span in spans for token in span.target or (0,)]
    targets_N1 = torch.tensor(targets, device=logits_NV.device)[:, None]
    avoids = any(span.avoid for span in spans)
    expendable_NV = reference_NV.clone() if avoids and reference_NV is not None else reference_NV
    logprob_N, reference_N, kl_N, entropy_N = _Reduce.apply(logits_NV, expendable_NV, targets_N1, entropy)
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
            _, _, kl_N, _ = _Reduce.apply(others_NV, reference_others_NV, targets_N1, False)

    # Losses are many tiny operations, which the CPU starts sooner than a GPU does.
    parts = [values.cpu().split(sizes) for values in (logprob_N, reference_N, kl_N, entropy_N, not_avoided_N)]
    return [
        TokenScores(
            logprob_T=logprob, reference_logprob_T=reference, kl_T=kl, entropy_T=own_entropy, log_not_avoided=others[0]
        )
        for logprob, reference, kl, own_entropy, others in zip(*parts, strict=True)
    ]
