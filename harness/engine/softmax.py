"""A softmax over the vocabulary, in fp32, that keeps its working for the sampler and the losses to read.

It is in base 2, since on a CPU `exp2` is up to four times as fast as `exp`.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

NATS_PER_BIT = math.log(2)


class Softmax:
    def __init__(self, logits_NV: Tensor) -> None:
        bits_NV = logits_NV.to(torch.float32, copy=True)
        self.bits_NV = bits_NV.sub_(bits_NV.amax(1, keepdim=True)).mul_(1 / NATS_PER_BIT)
        """Log2 of each token's weight. The likeliest has 0."""
        self.weights_NV = self.bits_NV.exp2()
        self.total_N = self.weights_NV.sum(1)

    def logprob_of(self, tokens_N1: Tensor) -> Tensor:
        return self.bits_NV.gather(1, tokens_N1)[:, 0] * NATS_PER_BIT - self.total_N.log()

    def mean_bits(self) -> Tensor:
        # A token that cannot occur gives 0 × −∞, which counts as 0.
        return (self.weights_NV * self.bits_NV).nansum(1) / self.total_N

    def entropy(self) -> Tensor:
        """In nats."""
        return self.total_N.log() - self.mean_bits() * NATS_PER_BIT

    def tempered_weights(self, temperature: float) -> Tensor:
        return self.weights_NV if temperature == 1 else (self.bits_NV / temperature).exp2_()


class Slopes(NamedTuple):
    """Where those that are wanted go: p, and in bits d KL = p (log p − log q − KL) and d H = −p (log p + H).

    The KL's may take the place of the reference's logits.
    """

    probabilities_NV: Tensor | None
    kl_NV: Tensor | None
    entropy_NV: Tensor | None


class Measure(Protocol):
    def __call__(
        self, logits_NV: Tensor, reference_NV: Tensor | None, targets_N1: Tensor, slopes: Slopes, *, entropy: bool
    ) -> Tensor:
        """The targets' log-probabilities under policy and reference, the KL between the two, and the policy's entropy.

        They come as [4, rows], with NaN for what is not measured.
        """


def measure(
    logits_NV: Tensor, reference_NV: Tensor | None, targets_N1: Tensor, slopes: Slopes, *, entropy: bool
) -> Tensor:
    measures_4N = torch.full((4, len(logits_NV)), torch.nan, device=logits_NV.device)
    policy = Softmax(logits_NV)
    measures_4N[0] = policy.logprob_of(targets_N1)
    probabilities = policy.weights_NV / policy.total_N[:, None]
    if slopes.probabilities_NV is not None:
        slopes.probabilities_NV.copy_(probabilities)
    if entropy:
        measures_4N[3] = policy.entropy()
    if slopes.entropy_NV is not None:
        slopes.entropy_NV.copy_((policy.mean_bits()[:, None] - policy.bits_NV).mul_(probabilities))
    if reference_NV is not None:
        reference = Softmax(reference_NV)
        measures_4N[1] = reference.logprob_of(targets_N1)
        gaps = torch.sub(policy.bits_NV, reference.bits_NV, out=reference.bits_NV).mul_(probabilities)
        mean_gap = gaps.sum(1)
        measures_4N[2] = mean_gap * NATS_PER_BIT + (reference.total_N / policy.total_N).log()
        if slopes.kl_NV is not None:
            slopes.kl_NV.copy_(gaps.addcmul_(probabilities, mean_gap[:, None], value=-1))
    return measures_4N
