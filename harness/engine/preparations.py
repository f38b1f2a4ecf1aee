"""What a projection does to its input first. The derivatives are written out, in half as many passes as autograd's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Preparation(nn.Module):
    """Leaves the source as it is."""

    def forward(self, source: Tensor) -> Tensor:
        return source

    def again(self, source: Tensor, by_inputs: Tensor) -> tuple[Tensor, Tensor]:
        """For the backward pass: `forward`'s result, and the source's gradient. It may write over `by_inputs`."""
        return source, by_inputs


class Norm(Preparation):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.weight = nn.Buffer(original.weight.detach().clone())
        self.epsilon: float = original.variance_epsilon

    def forward(self, source: Tensor) -> Tensor:
        return functional.rms_norm(source, self.weight.shape, self.weight, self.epsilon)

    def again(self, source: Tensor, by_inputs: Tensor) -> tuple[Tensor, Tensor]:
        width = len(self.weight)
        unit_ND = source.to(torch.float32, copy=True)
        scale_N1 = (torch.linalg.vector_norm(unit_ND, dim=1, keepdim=True) ** 2 / width + self.epsilon).rsqrt()
        unit_ND.mul_(scale_N1)
        by_unit = by_inputs.mul_(self.weight).float()
        along_N1 = (by_unit * unit_ND).sum(1, keepdim=True)
        by_source = by_unit.addcmul_(unit_ND, along_N1, value=-1 / width).mul_(scale_N1)
        return unit_ND.to(source.dtype).mul_(self.weight), by_source.to(source.dtype)


class Gate(Preparation):
    def forward(self, source: Tensor) -> Tensor:
        gate, up = source.chunk(2, dim=1)
        return functional.silu(gate).mul_(up)

    def again(self, source: Tensor, by_inputs: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = source.chunk(2, dim=1)
        opening = functional.silu(gate)
        by_source = torch.empty_like(source)
        by_gate, by_up = by_source.chunk(2, dim=1)
        torch.mul(by_inputs, opening, out=by_up)
        torch.ops.aten.silu_backward.grad_input(by_inputs.mul_(up), gate, grad_input=by_gate)
        return opening.mul_(up), by_source
