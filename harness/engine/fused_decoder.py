"""Token-by-token decoding on the fused path: a cache that grows in windows, and CUDA graphs over it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from harness.engine.attention import Attention, Heads, attend, causal_bias
from harness.engine.backbone import Backbone, Row, lora_of
from harness.engine.batching import batches
from harness.engine.hardware import sent
from harness.engine.layer import Layer
from harness.engine.lora import LoraBatch
from harness.engine.trie import Trie

# Below this many rows a GPU step costs the same however many there are, so a new graph would not pay.
_GRAPH_FREE_ROWS = 64


class GraphRecorder:
    """Records CUDA graphs that take turns with one pool of memory."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._latest: torch.cuda.CUDAGraph | None = None
        self._warm: set[Hashable] = set()

    def record(self, step: Callable[[], Tensor], variant: Hashable) -> Callable[[], Tensor]:
        """Steps of one `variant` launch the same kernels."""
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            if variant not in self._warm:
                step()  # cuBLAS and Triton cannot set themselves up while recording
                self._warm.add(variant)
            # Not torch.cuda.graph, which empties the allocator's cache each time.
            graph.capture_begin(pool=self._latest.pool() if self._latest else None)
            try:
                output = step()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        self._latest = graph

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


class Layers(Backbone, Protocol):
    """What the decoder needs of the fused model."""

    graphs: GraphRecorder | None
    heads: Heads
    layers: list[Layer]
    projection_names: list[tuple[str, ...]]

    def embed(self, tokens_N: Tensor, positions_N: Tensor) -> tuple[Tensor, Tensor, Tensor]: ...

    def normalise(self, states_ND: Tensor) -> Tensor: ...

    def forward(
        self, tokens_N: Tensor, positions_N: Tensor, attention: Attention, lora: LoraBatch | None
    ) -> Tensor: ...

    def read(self, trie: Trie, lora: LoraBatch | None, key_values: list[Tensor] | None = None) -> Tensor: ...


def prefill(
    backbone: Layers, rows: Sequence[Row], lora: LoraBatch | None, tokens: int
) -> Iterator[tuple[list[Row], Trie, Tensor, list[Tensor]]]:
    """Batches of distinct prompts, with each one's last hidden state, and each layer's keys and values."""
    for batch in batches(rows, backbone, tokens):
        trie = Trie(batch, backbone.heads, backbone.device)
        key_values: list[Tensor] = []
        own_lora = lora.among([row.adapter for row in batch]) if lora else None
        yield batch, trie, backbone.read(trie, own_lora, key_values), key_values


class FusedDecoder:
    def __init__(self, backbone: Layers, rows: Sequence[Row], prefill_tokens: int) -> None:
        self._backbone = backbone
        self._window = 256 if backbone.graphs else 32
        self._lora = self._joined_lora(rows)
        # These three have an item per slot of the cache; `_live` names the slot of each live row.
        self._owners = [row.adapter for row in rows]
        self._lengths = [len(row.tokens) for row in rows]
        self._caches_2NHLD: list[Tensor] = []
        self._live = list(range(len(rows)))
        self._reshaped = True
        # Never `_forward` itself: that cycle would keep the cache alive until Python's collector came by.
        self._replay: Callable[[], Tensor] | None = None
        self.logits_NV = backbone.logits(self._prefill(rows, prefill_tokens))

    def advance(self, kept: Sequence[int], tokens_N: Tensor) -> None:
        self._live = [self._live[row] for row in kept]
        slots = len(self._owners)
        if len(kept) < slots and (not self._backbone.graphs or (slots > _GRAPH_FREE_ROWS and 2 * len(kept) <= slots)):
            self._close_gaps()
        if max(self._lengths[slot] for slot in self._live) == self._caches_2NHLD[0].shape[3]:
            for layer, cache in enumerate(self._caches_2NHLD):
                self._caches_2NHLD[layer] = functional.pad(cache, (0, 0, 0, self._window))
            self._reshaped = True

        # A slot that has finished but is still in the graph writes to its own position 0.
        positions = [0] * len(self._owners)
        for slot in self._live:
            positions[slot] = self._lengths[slot]
            self._lengths[slot] += 1
        blank = [0] * len(positions)
        inputs_3N = sent([blank, positions, self._live + blank[len(kept) :]], torch.long, self._backbone.device)
        inputs_3N[0].index_copy_(0, inputs_3N[2, : len(kept)], tokens_N)
        if self._reshaped:
            self._inputs_3N = inputs_3N
            self._assign()
            if self._backbone.graphs:
                self._replay = None  # its memory serves the next recording
                self._replay = self._backbone.graphs.record(self._forward, (len(positions), self._lora is None))
            self._reshaped = False
        else:
            self._inputs_3N.copy_(inputs_3N)
        if self._replay:  # another decoder's graph shares the pool, and may write over this one's output
            self.logits_NV = self._replay()[: len(kept)].clone()
        else:
            self.logits_NV = self._forward()[: len(kept)]

    def absorb(self, other: object) -> bool:
        if not isinstance(other, FusedDecoder) or (self._lora is None) != (other._lora is None):
            return False
        self._close_gaps()
        self._live += [len(self._owners) + slot for slot in other._live]
        self._owners += other._owners
        self._lengths += other._lengths
        capacity = (max(self._lengths) // self._window + 1) * self._window
        for layer, parts in enumerate(zip(self._caches_2NHLD, other._caches_2NHLD, strict=True)):
            merged = parts[0].new_zeros(2, len(self._owners), parts[0].shape[2], capacity, parts[0].shape[4])
            for place, part in zip(merged.split([part.shape[1] for part in parts], 1), parts, strict=True):
                place[:, :, :, : part.shape[3]] = part[:, :, :, :capacity]
            self._caches_2NHLD[layer] = merged
        if self._lora is not None and set(self._lora.adapters) != set(self._owners):
            self._lora = self._joined_lora([Row(owner, ()) for owner in self._owners])
        self.logits_NV = torch.cat([self.logits_NV, other.logits_NV])
        return True

    def _joined_lora(self, rows: Sequence[Row]) -> LoraBatch | None:
        if (lora := lora_of(rows, self._backbone.dtype)) is not None:
            for names in self._backbone.projection_names:
                lora.join(names)  # now, or a graph would record the joining and repeat it at every token
        return lora

    def _assign(self) -> None:
        """After the slots have changed."""
        if self._lora is not None:
            self._lora.assign(self._owners)

    def _forward(self) -> Tensor:
        tokens_N, positions_N, live_N = self._inputs_3N
        return self._backbone.logits(self._hidden(tokens_N, positions_N).index_select(0, live_N))

    def _hidden(self, tokens_N: Tensor, positions_N: Tensor) -> Tensor:
        slots_N = torch.arange(len(tokens_N), device=tokens_N.device)
        bias = causal_bias(positions_N[:, None], self._caches_2NHLD[0].shape[3], self._backbone.dtype)

        def attention(layer: int, qkv_NHD: Tensor) -> Tensor:
            query_NHGD, key_value_N2HD = self._backbone.heads.split(qkv_NHD)
            cache = self._caches_2NHLD[layer]
            cache[:, slots_N, :, positions_N] = key_value_N2HD
            return attend(query_NHGD, cache[0], cache[1], bias).flatten(1)

        return self._backbone.forward(tokens_N, positions_N, attention, self._lora)

    def _prefill(self, rows: Sequence[Row], prefill_tokens: int) -> Tensor:
        """Fills the cache, and returns each row's last hidden state."""
        backbone = self._backbone
        capacity = (max(self._lengths) // self._window + 1) * self._window
        slots_of: dict[Row, list[int]] = {}
        for slot, row in enumerate(rows):
            slots_of.setdefault(row, []).append(slot)
        hidden = []
        order = []
        for batch, trie, hidden_SD, key_values in prefill(backbone, rows, self._lora, prefill_tokens):
            sources = [index for index, row in enumerate(batch) for _ in slots_of[row]]
            slots_N = torch.tensor([slot for row in batch for slot in slots_of[row]], device=backbone.device)
            hidden.append(hidden_SD[sources])
            order.append(slots_N)
            paths_NL = trie.paths_SL[sources, :capacity]
            if not self._caches_2NHLD:
                _, _, heads, size = key_values[0].shape
                self._caches_2NHLD = [layer.new_zeros(2, len(rows), heads, capacity, size) for layer in key_values]
            for cache, layer in zip(self._caches_2NHLD, key_values, strict=True):
                prompts_NL2HD = layer.index_select(0, paths_NL.flatten()).unflatten(0, paths_NL.shape)
                cache[:, :, :, : paths_NL.shape[1]].index_copy_(1, slots_N, prompts_NL2HD.permute(2, 0, 3, 1, 4))
        return torch.cat(hidden)[torch.cat(order).argsort()]

    def _close_gaps(self) -> None:
        """Moves the last live rows into the slots of finished ones, which copies far less than repacking all."""
        count = len(self._live)
        gaps = sorted(set(range(count)) - set(self._live))
        moves = dict(zip((slot for slot in self._live if slot >= count), gaps, strict=True))
        for source, gap in moves.items():
            self._owners[gap] = self._owners[source]
            self._lengths[gap] = self._lengths[source]
        sources_M, gaps_M = torch.tensor([list(moves), gaps], dtype=torch.long, device=self._backbone.device)
        for layer, cache in enumerate(self._caches_2NHLD):
            if moves:
                cache.index_copy_(1, gaps_M, cache.index_select(1, sources_M))
            self._caches_2NHLD[layer] = cache[:, :count]
        del self._owners[count:], self._lengths[count:]
        self._live = [moves.get(slot, slot) for slot in self._live]
        self._reshaped = True
