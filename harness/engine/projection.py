"""A layer's projections on the fused path: what prepares their input, the frozen matmul and the adapters' updates.

The backward pass keeps only what came in, and prepares it again. On a CPU that is faster than reading autograd's
temporaries back from memory, and it needs a third of the room.
"""

from typing import Any

import torch
from torch import Tensor, nn

from harness.engine.linear import FrozenLinear, Storage
from harness.engine.lora import LoraBatch, Updates
from harness.engine.preparations import Preparation


class Projection(nn.Module):
    """Linear layers that read the same input, as one matmul."""

    def __init__(self, model: Any, names: tuple[str, ...], prepare: Preparation, storage: Storage) -> None:
        super().__init__()
        modules = [model.get_submodule(name) for name in names]
        self.names = names
        self.widths: list[int] = [module.out_features for module in modules]
        self.prepare = prepare
        self.linear = FrozenLinear(modules, storage)
        for module in modules:
            module.weight = None  # or the whole model would be held twice

    def forward(self, source: Tensor, lora: Updates | None) -> Tensor:
        if isinstance(lora, LoraBatch) and lora.values_RP.requires_grad:
            trained: Tensor = _Adapted.apply(source, *lora.join(self.names), self, lora)
            return trained
        inputs = self.prepare(source)
        outputs: Tensor = self.linear(inputs)
        return outputs if lora is None else lora.add_update(self.names, inputs, outputs)


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, source: Tensor, down_RrI: Tensor, up_RrO: Tensor, projection: Projection, lora: LoraBatch
    ) -> Tensor:
        inputs = projection.prepare(source)
        outputs = lora.shared.multiply(projection.linear, inputs) if lora.shared else projection.linear(inputs)
        low_RNr = lora.by_adapter.grouped(inputs).bmm(down_RrI.mT)
        ctx.save_for_backward(source, low_RNr, down_RrI, up_RrO)
        ctx.projection = projection
        ctx.lora = lora
        return lora.add_product(outputs, low_RNr, up_RrO)

    @staticmethod
    def backward(ctx: Any, by_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None, None]:
        source, low_RNr, down_RrI, up_RrO = ctx.saved_tensors
        lora: LoraBatch = ctx.lora
        by_outputs_RNO = lora.by_adapter.grouped(by_outputs, pads_with_zero=True)
        by_low_RNr = by_outputs_RNO.bmm(up_RrO.mT)
        by_up = low_RNr.mT.bmm(by_outputs_RNO)
        if ctx.needs_input_grad[0]:
            by_inputs = lora.add_product(ctx.projection.linear.backward(by_outputs), by_low_RNr, down_RrI)
            inputs, by_source = ctx.projection.prepare.again(source, by_inputs)
        else:
            inputs = ctx.projection.prepare(source)
            by_source = None
        by_down = by_low_RNr.mT.bmm(lora.by_adapter.grouped(inputs))
        return by_source, by_down, by_up, None, None
