"""Applies many adapters to one batch, with one batched matmul per matrix."""

import copy
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from harness.engine.adapters import Adapter
from harness.engine.grouping import Grouping
from harness.engine.shared_products import SharedProducts


class Updates(Protocol):
    def add_update(self, names: tuple[str, ...], inputs: Tensor, outputs: Tensor) -> Tensor:
        """`outputs` of the projections `names`, side by side, plus each row's own low-rank update."""


class LoraBatch:
    """The adapters of a batch, in compute precision, and which of them owns each row."""

    by_adapter: Grouping

    def __init__(self, adapters: Sequence[Adapter], dtype: torch.dtype, *, trainable: bool = False) -> None:
        self.adapters = list(dict.fromkeys(adapters))
        shape = self.adapters[0].shape
        self._scale = shape.lora.alpha / shape.lora.rank
        self.values_RP = self.adapters[0].values.new_empty(len(self.adapters), shape.parameters, dtype=dtype)
        for values, adapter in zip(self.values_RP, self.adapters, strict=True):
            values.copy_(adapter.values)
        self.values_RP.requires_grad_(trainable)
        self._matrices = shape.unflatten(self.values_RP)
        self._joined: dict[tuple[str, ...], tuple[Tensor, Tensor]] = {}
        self.shared: SharedProducts | None = None
        """Set where the adapters are aliases of one."""

    def among(self, owners: Sequence[Adapter | None]) -> "LoraBatch":
        """For a batch whose rows belong to some of its adapters. It shares the matrices that are already joined."""
        wanted = set(owners)
        numbers = [number for number, adapter in enumerate(self.adapters) if adapter in wanted]
        span = slice(numbers[0], numbers[-1] + 1)
        part = copy.copy(self)
        part.adapters = self.adapters[span]
        part._matrices = {name: (down[span], up[span]) for name, (down, up) in self._matrices.items()}
        part._joined = {names: (down[span], up[span]) for names, (down, up) in self._joined.items()}
        return part

    def assign(self, owners: Sequence[Adapter | None]) -> None:
        """Says who owns each row of the batches that follow."""
        numbers: dict[Adapter | None, int] = {adapter: number for number, adapter in enumerate(self.adapters)}
        self.by_adapter = Grouping([numbers[owner] for owner in owners], len(numbers), self.values_RP.device)

    def add_product(self, rows: Tensor, low_RNr: Tensor, matrix_RrW: Tensor) -> Tensor:
        """`rows` plus each adapter's product. In place, where no gradient is recorded."""
        in_place = not torch.is_grad_enabled()
        if self.by_adapter.is_in_order:
            grouped_RNW = self.by_adapter.grouped(rows)
            return (grouped_RNW.baddbmm_ if in_place else grouped_RNW.baddbmm)(low_RNr, matrix_RrW).view_as(rows)
        product = self.by_adapter.ungrouped(low_RNr.bmm(matrix_RrW)).view_as(rows)
        return rows.add_(product) if in_place else rows + product

    def add_update(self, names: tuple[str, ...], inputs: Tensor, outputs: Tensor) -> Tensor:
        down_RrI, up_RrO = self.join(names)
        return self.add_product(outputs, self.by_adapter.grouped(inputs).bmm(down_RrI.mT), up_RrO)

    def join(self, names: tuple[str, ...]) -> tuple[Tensor, Tensor]:
        """Projections that share an input become one: their A matrices stacked, their B matrices block-diagonal.

        The B matrices hold LoRA's scale.
        """
        if names not in self._joined:
            downs, ups = zip(*(self._matrices[name] for name in names), strict=True)
            widths = [up.shape[-1] for up in ups]
            blocks = [functional.pad(up, (sum(widths[:i]), sum(widths[i + 1 :]))) for i, up in enumerate(ups)]
            self._joined[names] = torch.cat(downs, dim=1), torch.cat(blocks, dim=1).mul_(self._scale)
        return self._joined[names]
