"""`FusedDecoder` with ten launches a layer: the four frozen matmuls, and the `junctions` between them."""

from collections import defaultdict
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.engine.adapters import Adapter
from harness.engine.cuda import junctions
from harness.engine.cuda.junctions import Link
from harness.engine.fused_decoder import FusedDecoder
from harness.engine.hardware import sent
from harness.engine.layer import Layer
from harness.engine.preparations import Norm
from harness.engine.projection import Projection

_STATE_TILE = 128
_GATE_TILE = 128
_KEY_BLOCK_BYTES = 2**14
# With few rows, each head's keys are split among programs, until about this many share the work.
_BUSY_PROGRAMS = 256
_SPLITS = (1, 4, 8)
_WARPS = 8


class TritonDecoder(FusedDecoder):
    def _assign(self) -> None:
        numbers = {adapter: number for number, adapter in enumerate(self._lora.adapters)} if self._lora else {}
        slots_of: dict[Adapter | None, list[int]] = defaultdict(list)
        for slot, owner in enumerate(self._owners):
            slots_of[owner].append(slot)
        size = junctions.GROUP_ROWS.value
        groups = [
            [*(slots[start : start + size] + [-1] * size)[:size], numbers[owner] if owner else 0]
            for owner, slots in slots_of.items()
            for start in range(0, len(slots), size)
        ]
        self._groups_GB = sent(groups, torch.long, self._backbone.device)

    def _hidden(self, tokens_N: Tensor, positions_N: Tensor) -> Tensor:
        backbone = self._backbone
        states_ND, cos, sin = backbone.embed(tokens_N, positions_N)
        down = None
        for layer, cache in zip(backbone.layers, self._caches_2NHLD, strict=True):
            qkv = self._link(layer.qkv, _STATE_TILE)
            states_ND = self._add(states_ND, down, qkv, layer.qkv)
            _multiply(qkv, layer.qkv)
            out = self._link(layer.out, cos.shape[2])
            self._feed(junctions.merge, out, *self._attend(layer, qkv, cos, sin, cache, positions_N))
            _multiply(out, layer.out)
            gate_up = self._link(layer.gate_up, _STATE_TILE)
            states_ND = self._add(states_ND, out, gate_up, layer.gate_up)
            _multiply(gate_up, layer.gate_up)
            down = self._link(layer.down, _GATE_TILE)
            self._feed(junctions.gate, down, gate_up)
            _multiply(down, layer.down)
        # Only the sum is wanted here, so any projection will do as the next.
        return backbone.normalise(self._add(states_ND, down, qkv, layer.qkv))

    def _link(self, projection: Projection, tile: int) -> Link:
        weight = projection.linear.weight
        outputs, inputs = weight.shape
        rows = len(self._owners)
        parts = triton.cdiv(inputs, tile)
        down_RrI, up_RrO = self._lora.join(projection.names) if self._lora else (None, None)
        ranks = 0 if down_RrI is None else down_RrI.shape[1]
        norm = projection.prepare if isinstance(projection.prepare, Norm) else None
        return Link(
            inputs_NI=weight.new_empty(rows, inputs),
            squares_NP=weight.new_empty(rows, parts, dtype=torch.float32) if norm else None,
            lows_NPr=weight.new_empty(rows, parts, ranks, dtype=torch.float32) if ranks else None,
            down_RrI=down_RrI,
            up_RrO=up_RrO,
            bias_O=projection.linear.bias,
            base_NO=weight.new_empty(rows, outputs),
            inputs=tl.constexpr(inputs),
            outputs=tl.constexpr(outputs),
            tile=tl.constexpr(tile),
            parts=tl.constexpr(parts),
            rank=tl.constexpr(ranks // len(projection.names)),
            ranks=tl.constexpr(ranks),
            epsilon=tl.constexpr(norm.epsilon if norm else 0.0),
        )

    def _feed(self, junction: Any, after: Link, *arguments: object) -> None:
        rank_blocks = max(1, triton.cdiv(after.ranks.value, junctions.FED_RANKS.value))
        junction[after.parts.value, len(self._groups_GB), rank_blocks](
            self._groups_GB, after, *arguments, num_warps=_WARPS
        )

    def _add(self, states_ND: Tensor, before: Link | None, after: Link, reader: Projection) -> Tensor:
        sums_ND = torch.empty_like(states_ND)
        self._feed(
            junctions.residual, after, before or after, states_ND, sums_ND, reader.prepare.weight, before is not None
        )
        return sums_ND

    def _attend(
        self, layer: Layer, qkv: Link, cos: Tensor, sin: Tensor, cache_2NHLD: Tensor, positions_N: Tensor
    ) -> tuple[Tensor, Tensor, int]:
        heads = self._backbone.heads
        _, rows, _, capacity, size = cache_2NHLD.shape
        norms = (layer.query_norm.weight, layer.key_norm.weight) if layer.has_head_norms else (None, None)
        query_NHD = cos.new_empty(rows, heads.query, size)
        attended = query_NHD, *cache_2NHLD, positions_N, capacity
        rotate = junctions.rotate[heads.joined, len(self._groups_GB)]
        rotate(self._groups_GB, qkv, cos, sin, *norms, *attended, *heads, size)
        splits = next((count for count in _SPLITS if count * rows * heads.key >= _BUSY_PROGRAMS), _SPLITS[-1])
        mixed_NHSD = cos.new_empty(rows, heads.query, splits, size, dtype=torch.float32)
        masses_NHS = cos.new_empty(rows, heads.query, splits, dtype=torch.float32)
        keys = max(16, min(64, _KEY_BLOCK_BYTES // (triton.next_power_of_2(size) * cos.itemsize)))
        attend = junctions.attend[rows, heads.key, splits]
        attend(*attended, mixed_NHSD, masses_NHS, heads.group, size, splits, keys, num_stages=2)
        return mixed_NHSD, masses_NHS, splits


def _multiply(link: Link, projection: Projection) -> None:
    torch.mm(link.inputs_NI, projection.linear.weight.T, out=link.base_NO)
