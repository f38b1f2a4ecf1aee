"""Attention by key-value head, for the trainer and the sampler."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Attention = Callable[[int, Tensor], Tensor]
"""Layer number and joined projection [tokens, heads, size], to [tokens, query heads * size]."""


class Heads(NamedTuple):
    """How many there are. A joined projection has the queries, then the keys, then as many values."""

    query: int
    key: int

    @property
    def joined(self) -> int:
        return self.query + 2 * self.key

    @property
    def group(self) -> int:
        """Query heads that share a key head."""
        return self.query // self.key

    def split(self, qkv_NHD: Tensor) -> tuple[Tensor, Tensor]:
        """Queries as [tokens, key heads, group, size], and keys and values as [tokens, 2, key heads, size]."""
        query, key_value = qkv_NHD.split_with_sizes([self.query, 2 * self.key], dim=1)
        return query.unflatten(1, (self.key, -1)), key_value.unflatten(1, (2, -1))


def attend(query_BHQD: Tensor, key_BHLD: Tensor, value_BHLD: Tensor, bias_B1QL: Tensor) -> Tensor:
    """The query heads that share a key head are folded into Q."""
    if query_BHQD.device.type != "cpu" or query_BHQD.dtype == torch.float32:
        return functional.scaled_dot_product_attention(query_BHQD, key_BHLD, value_BHLD, bias_B1QL)
    # In bf16, plain matmuls beat the CPU's fused kernel at these sizes, several times over in the backward pass.
    return attention_weights(query_BHQD @ key_BHLD.mT, query_BHQD.shape[-1], bias_B1QL) @ value_BHLD


def attention_weights(products: Tensor, head_size: int, bias: Tensor) -> Tensor:
    return torch.add(bias, products, alpha=head_size**-0.5).softmax(-1)


def causal_bias(positions_BQ: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    future = torch.arange(length, device=positions_BQ.device) > positions_BQ[:, None, :, None]
    return torch.zeros_like(future, dtype=dtype).masked_fill_(future, -torch.inf)
