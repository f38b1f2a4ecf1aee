"""Lays a batch out as a prefix tree, so that each shared token is computed once and nothing is padded.

A row's own tokens are those after the prefix it shares with the row before it. They attend to that row's path
alone, gathered by index, so siblings cannot see each other.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harness.engine.adapters import Adapter
from harness.engine.attention import Heads, attend, causal_bias
from harness.engine.backbone import Row
from harness.engine.batching import shared_tokens
from harness.engine.hardware import sent

_CPU_WIDEST_BLOCK = 128
_CPU_BAND_POSITIONS = 32
_GATHER_COST_IN_QUERIES = 32


class _Block(NamedTuple):
    """Neighbouring queries of one row."""

    row: int
    tokens: range
    keys: int
    """How many its last query sees."""


class Trie:
    def __init__(self, rows: Sequence[Row], heads: Heads, device: torch.device) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        self.owners: list[Adapter | None] = []
        # A multiple of 16 suits the GPU's attention kernels.
        paths = np.zeros((len(rows), -(-max(len(row.tokens) for row in rows) // 16) * 16), dtype=np.int64)
        own_ranges = []
        read = []
        for index, row in enumerate(rows):
            shared = shared_tokens(rows[index - 1] if index else None, row)
            length = len(row.tokens)
            own = range(len(tokens), len(tokens) + length - shared)
            paths[index, :shared] = paths[index - 1, :shared]
            paths[index, shared:length] = own
            # Padding points into the row's own path, since a masked NaN from another run would still spread.
            paths[index, length:] = paths[index, 0]
            own_ranges.append(own)
            read.append(paths[index, length - row.outputs : length])
            tokens += row.tokens[shared:]
            positions += range(shared, length)
            self.owners += [row.adapter] * len(own)

        self.tokens_N = sent(tokens, torch.long, device)
        self.positions_N = sent(positions, torch.long, device)
        self.paths_SL = sent(paths, torch.long, device)
        self.read = sent(np.concatenate(read), torch.long, device)

        on_cpu = device.type == "cpu"
        width = _block_width(own_ranges, _CPU_WIDEST_BLOCK if on_cpu else paths.shape[1])
        # A CPU computes masked scores too, so there blocks with few keys form bands of their own.
        step = max(_CPU_BAND_POSITIONS, width) if on_cpu else paths.shape[1]
        by_length: dict[int, list[_Block]] = defaultdict(list)
        for block in _blocks(rows, own_ranges, width):
            by_length[-(-block.keys // step)].append(block)
        self._bands = []
        cells = np.zeros((len(tokens), heads.key), dtype=np.int64)
        filled = 0
        for blocks in by_length.values():
            length = -(-max(block.keys for block in blocks) // 16) * 16
            widest = max(len(block.tokens) for block in blocks)
            queries_BQ = np.array([[*own, *[own[0]] * (widest - len(own))] for _, own, _ in blocks])
            keys_BL = paths[[block.row for block in blocks], :length]
            self._bands.append(_Band(queries_BQ, keys_BL, self.positions_N, heads))
            for _, own, _ in blocks:
                cells[own] = filled + np.arange(len(own))[:, None] + widest * np.arange(heads.key)
                filled += widest * heads.key
        self._by_token = _Selection(cells.ravel(), filled, device)
        parts = [part for band in self._bands for part in band.heads]
        self._sizes = [part.size for part in parts]
        self._by_band = _Selection(np.concatenate(parts, axis=None), len(tokens) * heads.joined, device)

    def attend(self, qkv_NHD: Tensor) -> Tensor:
        """Causal attention along each path. Returns [tokens, query heads * head size]."""
        parts = iter(self._by_band(qkv_NHD.flatten(0, 1)).split(self._sizes))
        mixed = [band.attend(next(parts), next(parts), next(parts)) for band in self._bands]
        return self._by_token(torch.cat(mixed) if len(mixed) > 1 else mixed[0]).view(len(qkv_NHD), -1)


class _Band:
    """Equal blocks of queries, each with the keys of its own path."""

    def __init__(self, queries_BQ: np.ndarray, keys_BL: np.ndarray, positions_N: Tensor, heads: Heads) -> None:
        query_heads_H1G = np.arange(heads.query).reshape(heads.key, 1, heads.group)
        key_heads_H1 = heads.query + np.arange(heads.key)[:, None]
        query_BHQG = queries_BQ[:, None, :, None] * heads.joined + query_heads_H1G
        key_BHL = keys_BL[:, None] * heads.joined + key_heads_H1
        self.heads = query_BHQG, key_BHL, key_BHL + heads.key
        """Which heads of which tokens are its queries, keys and values."""
        self._group = heads.group
        self._positions_BQ = positions_N[sent(queries_BQ.repeat(heads.group, axis=1), torch.long, positions_N.device)]
        self._bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each is [heads, size], in the order of `heads`. Returns a row for each query token and key head."""
        blocks, heads, length = self.heads[1].shape
        size = query.shape[1]
        if self._bias is None:
            self._bias = causal_bias(self._positions_BQ, length, query.dtype)
        query, key, value = (part.view(blocks, heads, -1, size) for part in (query, key, value))
        return attend(query, key, value, self._bias).reshape(-1, self._group * size)


class _Selection:
    """`index_select` on rows, with a backward pass that sums in fp32, and is several times as fast on a CPU."""

    def __init__(self, index: np.ndarray, sources: int, device: torch.device) -> None:
        self.index = sent(index, torch.long, device)
        self._sources = sources

    def __call__(self, rows: Tensor) -> Tensor:
        selected: Tensor = _Selected.apply(rows, self)
        return selected

    @cached_property
    def copies(self) -> tuple[Tensor, Tensor]:
        """The selected rows in the order of their sources, and where each source's begin."""
        sources, order = self.index.sort(stable=True)
        return order, torch.searchsorted(sources, torch.arange(self._sources, device=order.device))


class _Selected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, selection: _Selection) -> Tensor:
        ctx.selection = selection
        return rows.index_select(0, selection.index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        order, starts = ctx.selection.copies
        return functional.embedding_bag(order, gradient, starts, mode="sum"), None


def _blocks(rows: Sequence[Row], own_ranges: Sequence[range], width: int) -> list[_Block]:
    return [
        _Block(index, own[at : at + width], len(row.tokens) - max(0, len(own) - at - width))
        for index, (row, own) in enumerate(zip(rows, own_ranges, strict=True))
        for at in range(0, len(own), width)
    ]


def _block_width(own_ranges: Sequence[range], widest: int) -> int:
    """Queries per attention block: narrow blocks pad less, but each gathers its own copy of the keys."""

    def cost(width: int) -> int:
        return (width + _GATHER_COST_IN_QUERIES) * sum(-(-len(own) // width) for own in own_ranges)

    return min(range(8, min(widest, max(map(len, own_ranges))) + 8, 8), key=cost)
