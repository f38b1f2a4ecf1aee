"""A frozen linear layer. On x86 CPUs its weights are prepacked for oneDNN, which is up to 3 times faster."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.engine.hardware import page_out

# Rows of narrow weights that are widened at a time, so that the copy stays in cache.
_WIDENED_ROWS = 512


class Storage(NamedTuple):
    dtype: torch.dtype
    """Of the products. Weights may be narrower."""
    is_frugal: bool


def _multiply(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.dtype != inputs.dtype:
        blocks = [_multiply(inputs, block.to(inputs.dtype), None) for block in weight.split(_WIDENED_ROWS)]
        return torch.cat(blocks, 1) if bias is None else torch.cat(blocks, 1).add_(bias)
    if not weight.is_mkldnn and not _can_pack(weight):
        return nn.functional.linear(inputs, weight, bias)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


# The compiler takes oneDNN's own operator only with weights that are built into the code.
torch.library.define("harness::linear", "(Tensor inputs, Tensor weight, Tensor? bias) -> Tensor")
torch.library.impl("harness::linear", "default", _multiply)
torch.library.register_fake(
    "harness::linear", lambda inputs, weight, _: inputs.new_empty(inputs.shape[0], weight.shape[0])
)


class FrozenLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear], storage: Storage) -> None:
        """The layers' outputs come side by side."""
        super().__init__()
        weight = torch.cat([layer.weight for layer in layers]) if len(layers) > 1 else layers[0].weight.detach()
        is_packed = weight.dtype == storage.dtype and _can_pack(weight)
        self.weight = nn.Buffer(_pack(weight) if is_packed else weight)
        self.bias = None if layers[0].bias is None else nn.Buffer(torch.cat([layer.bias for layer in layers]))
        self._keeps_transposed = is_packed and not storage.is_frugal
        self._transposed: Tensor | None = None
        if storage.is_frugal and (is_packed or len(layers) > 1):
            for layer in layers:
                page_out(layer.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor
        if torch.compiler.is_compiling():
            outputs = torch.ops.harness.linear(inputs, self.weight, self.bias)
        elif inputs.requires_grad:
            outputs = _Frozen.apply(inputs, self)
        else:
            outputs = _multiply(inputs, self.weight, self.bias)
        return outputs

    def backward(self, gradient: Tensor) -> Tensor:
        if self._keeps_transposed:
            if self._transposed is None:  # on first use, so that a model that is only scored is held once
                self._transposed = _pack(self.weight.to_dense().T.contiguous())
            return _multiply(gradient.contiguous(), self._transposed, None)
        if self.weight.dtype == gradient.dtype:
            return gradient @ self.weight.to_dense()
        total = gradient.new_zeros(len(gradient), self.weight.shape[1])
        for part, block in zip(gradient.split(_WIDENED_ROWS, 1), self.weight.split(_WIDENED_ROWS), strict=True):
            total.addmm_(part, block.to(gradient.dtype))
        return total


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer = layer
        return _multiply(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.backward(gradient), None


def _can_pack(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available() or not torch.cpu._is_avx2_supported():
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _pack(weight: Tensor) -> Tensor:
    typical_rows = 64
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, typical_rows)
    return packed
