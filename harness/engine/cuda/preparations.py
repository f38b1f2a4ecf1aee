"""The fused path's `preparations`, each in one pass over memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.engine import preparations

_GATE_COLUMNS = 1024


class Norm(preparations.Norm):
    def again(self, source: Tensor, by_inputs: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.empty_like(source)
        width = source.shape[1]
        kernel = _norm_again[len(source),]
        kernel(source, self.weight, inputs, by_inputs, self.epsilon, width, triton.next_power_of_2(width))
        return inputs, by_inputs


class Gate(preparations.Gate):
    def forward(self, source: Tensor) -> Tensor:
        return _gated(source, None, None)

    def again(self, source: Tensor, by_inputs: Tensor) -> tuple[Tensor, Tensor]:
        by_source = torch.empty_like(source)
        return _gated(source, by_inputs, by_source), by_source


def _gated(source: Tensor, by_inputs: Tensor | None, by_source: Tensor | None) -> Tensor:
    width = source.shape[1] // 2
    inputs = source.new_empty(len(source), width)
    _gate[len(source), triton.cdiv(width, _GATE_COLUMNS)](source, inputs, by_inputs, by_source, width, _GATE_COLUMNS)
    return inputs


@triton.jit
def _norm_again(
    source_ND: tl.tensor,
    weight_D: tl.tensor,
    inputs_ND: tl.tensor,
    gradient_ND: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    columns = tl.arange(0, PADDED)
    inside = columns < WIDTH
    cells = tl.program_id(0).to(tl.int64) * WIDTH + columns
    source = tl.load(source_ND + cells, inside, 0).to(tl.float32)
    weight = tl.load(weight_D + columns, inside, 0).to(tl.float32)
    by_unit = tl.load(gradient_ND + cells, inside, 0).to(tl.float32) * weight
    scale = tl.rsqrt(tl.sum(source * source) / WIDTH + epsilon)
    unit = source * scale
    tl.store(inputs_ND + cells, unit * weight, inside)
    tl.store(gradient_ND + cells, (by_unit - unit * tl.sum(by_unit * unit) / WIDTH) * scale, inside)


@triton.jit
def _gate(
    source_N2I: tl.tensor,
    inputs_NI: tl.tensor,
    by_inputs_NI: tl.tensor,
    by_source_N2I: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(tl.int64) * WIDTH
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < WIDTH
    gate = tl.load(source_N2I + 2 * first + columns, inside).to(tl.float32)
    up = tl.load(source_N2I + 2 * first + WIDTH + columns, inside).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    tl.store(inputs_NI + first + columns, gate * sigmoid * up, inside)
    if by_inputs_NI is not None:
        by_inputs = tl.load(by_inputs_NI + first + columns, inside).to(tl.float32)
        tl.store(by_source_N2I + 2 * first + columns, by_inputs * up * sigmoid * (1 + gate * (1 - sigmoid)), inside)
        tl.store(by_source_N2I + 2 * first + WIDTH + columns, by_inputs * gate * sigmoid, inside)
