"""A frozen linear layer. On x86 CPUs its weights are prepacked for oneDNN, which is up to 3 times faster."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor


class FrozenLinear:
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._is_packed = _can_pack(weight)
        self._weight = _pack(weight) if self._is_packed else weight
        self._bias = bias

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self._is_packed:
            return torch.nn.functional.linear(inputs, self._weight, self._bias)
        if not inputs.requires_grad:
            return self.multiply(inputs)
        return self.with_outputs(inputs, self.multiply(inputs.detach()))

    def with_outputs(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """`outputs`, which are its own for `inputs`, joined to their graph."""
        joined: Tensor = _Joined.apply(inputs, self, outputs) if inputs.requires_grad else outputs
        return joined

    def backward(self, gradient: Tensor) -> Tensor:
        return self.transposed.multiply(gradient.contiguous()) if self._is_packed else gradient @ self._weight

    def multiply(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return outputs

    @cached_property
    def transposed(self) -> "FrozenLinear":
        """For the backward pass. Made on first use, so that a model that is only scored is held once."""
        return FrozenLinear(self._weight.to_dense().T.contiguous())


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: FrozenLinear, outputs: Tensor) -> Tensor:
        ctx.layer = layer
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.layer.backward(gradient), None, None


def _can_pack(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available() or not torch.cpu._is_avx2_supported():
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _pack(weight: Tensor) -> Tensor:
    typical_rows = 64
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, typical_rows)
    return packed
