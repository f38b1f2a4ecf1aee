"""A frozen linear layer. On x86 CPUs its weights are prepacked for oneDNN, which is up to 3 times faster."""

from typing import Any

import torch
from torch import Tensor, nn


def _multiply(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


# The compiler takes oneDNN's own operator only with weights that are built into the code.
torch.library.define("harness::linear", "(Tensor inputs, Tensor weight, Tensor? bias) -> Tensor")
torch.library.impl("harness::linear", "default", _multiply)
torch.library.register_fake("harness::linear", nn.functional.linear)


class FrozenLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._is_packed = _can_pack(weight)
        self.weight = nn.Buffer(_pack(weight) if self._is_packed else weight)
        self.bias = None if bias is None else nn.Buffer(bias)
        self._transposed: Tensor | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._is_packed:
            return nn.functional.linear(inputs, self.weight, self.bias)
        outputs: Tensor
        if torch.compiler.is_compiling():
            outputs = torch.ops.harness.linear(inputs, self.weight, self.bias)
        elif inputs.requires_grad:
            outputs = _Packed.apply(inputs, self)
        else:
            outputs = _multiply(inputs, self.weight, self.bias)
        return outputs

    def backward(self, gradient: Tensor) -> Tensor:
        if not self._is_packed:
            return gradient @ self.weight
        if self._transposed is None:  # on first use, so that a model that is only scored is held once
            self._transposed = _pack(self.weight.to_dense().T.contiguous())
        return _multiply(gradient.contiguous(), self._transposed, None)


class _Packed(torch.autograd.Function):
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
