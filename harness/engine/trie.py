"""Lays a batch out as a prefix tree, so that each shared token is computed once and nothing is padded.

A row's own tokens are those after the prefix it shares with the row before it. They attend to that row's path
alone, gathered by index, so siblings cannot see each other.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harness.engine.adapters import Adapter
from harness.engine.backbone import Row
from harness.engine.batching import shared_tokens


def attend(query_BHQD: Tensor, key_BHLD: Tensor, value_BHLD: Tensor, bias_B1QL: Tensor) -> Tensor:
    """Attention by key-value head: the query heads that share one are folded into Q."""
    if query_BHQD.device.type != "cpu":
        return functional.scaled_dot_product_attention(query_BHQD, key_BHLD, value_BHLD, bias_B1QL)
    # Plain matmuls beat the CPU's fused kernel at these sizes, several times over in the backward pass.
    scores = torch.add(bias_B1QL, query_BHQD @ key_BHLD.mT, alpha=query_BHQD.shape[-1] ** -0.5)
    return scores.softmax(-1) @ value_BHLD


def causal_bias(positions_BQ: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    future = torch.arange(length, device=positions_BQ.device) > positions_BQ[:, None, :, None]
    return torch.zeros_like(future, dtype=dtype).masked_fill_(future, -torch.inf)


class Trie:
    def __init__(self, rows: Sequence[Row], device: torch.device) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        self.owners: list[Adapter | None] = []
        # A multiple of 16 suits the GPU's attention kernels.
        paths = np.zeros((len(rows), -(-max(len(row.tokens) for row in rows) // 16) * 16), dtype=np.int64)
        own_ranges, read = [], []
        for index, row in enumerate(rows):
            shared, length = shared_tokens(rows[index - 1] if index else None, row), len(row.tokens)
            own = range(len(tokens), len(tokens) + length - shared)
            paths[index, :shared], paths[index, shared:length] = paths[index - 1, :shared], own
            # Padding points into the row's own path, since a masked NaN from another run would still spread.
            paths[index, length:] = paths[index, 0]
            own_ranges.append(own)
            read.append(paths[index, length - row.outputs : length])
            tokens += row.tokens[shared:]
            positions += range(shared, length)
            self.owners += [row.adapter] * len(own)

        self.tokens_N = torch.tensor(tokens, device=device)
        self.positions_N = torch.tensor(positions, device=device)
        self.paths_SL = torch.from_numpy(paths).to(device)
        self.read = torch.from_numpy(np.concatenate(read)).to(device)

        width = _block_width([len(own) for own in own_ranges])
        blocks = [
            (index, own[at : at + width]) for index, own in enumerate(own_ranges) for at in range(0, len(own), width)
        ]
        queries = [[*block, *[block[0]] * (width - len(block))] for _, block in blocks]
        cells = [number * width + column for number, (_, block) in enumerate(blocks) for column in range(len(block))]
        self._queries_BQ = torch.tensor(queries, device=device)
        self._keys_BL = self.paths_SL[[index for index, _ in blocks]]
        self._cells_N = torch.tensor(cells, device=device)
        self._bias: Tensor | None = None

    def attend(self, query_NHD: Tensor, key_value_N2HD: Tensor) -> Tensor:
        """Causal attention along each path. Returns [tokens, heads * head size]."""
        (blocks, width), length = self._queries_BQ.shape, self._keys_BL.shape[1]
        _, _, heads, size = key_value_N2HD.shape
        group = query_NHD.shape[1] // heads
        if self._bias is None:
            positions_BQ = self.positions_N[self._queries_BQ].repeat_interleave(group, dim=1)
            self._bias = causal_bias(positions_BQ, length, query_NHD.dtype)
        query = query_NHD.index_select(0, self._queries_BQ.flatten()).view(blocks, width, heads, group, size)
        key_value = key_value_N2HD.index_select(0, self._keys_BL.flatten()).view(blocks, length, 2, heads, size)
        key, value = key_value.permute(2, 0, 3, 1, 4).unbind()
        mixed = attend(query.transpose(1, 2).flatten(2, 3), key, value, self._bias)
        by_token: Tensor = mixed.unflatten(2, (width, group)).transpose(1, 2).reshape(blocks * width, -1)
        return by_token.index_select(0, self._cells_N)


def _block_width(lengths: Sequence[int]) -> int:
    """Queries per attention block: narrow blocks pad less, but each gathers its own copy of the keys."""
    gather_cost_in_queries = 24
    return min(
        range(8, max(lengths) + 8, 8),
        key=lambda width: sum(-(-length // width) for length in lengths) * (width + gather_cost_in_queries),
    )
