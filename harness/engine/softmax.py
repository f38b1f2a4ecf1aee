"""A softmax over the vocabulary, in fp32, that keeps its working for the sampler and the losses to read.

It is in base 2, since on a CPU `exp2` is up to four times as fast as `exp`.
"""

import math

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
