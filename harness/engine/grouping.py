"""Sorts a batch's rows into equal groups, so that one batched matmul can give each group its own matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from harness.engine.hardware import sent


class Grouping:
    def __init__(self, group_of: Sequence[int], groups: int, device: torch.device) -> None:
        rows_of: list[list[int]] = [[] for _ in range(groups)]
        for row, group in enumerate(group_of):
            rows_of[group].append(row)
        width = max(map(len, rows_of))
        # Short groups repeat a row of their own, so that a NaN in one run cannot reach another's gradient.
        grid = [row for rows in rows_of for row in rows + (rows[:1] or [0]) * (width - len(rows))]
        cells = [0] * len(group_of)
        for group, rows in enumerate(rows_of):
            for column, row in enumerate(rows):
                cells[row] = group * width + column
        self._groups = groups
        self.is_in_order = grid == list(range(len(group_of)))
        """If so, `grouped` gives a view."""
        self._grid = sent(grid, torch.long, device)
        self._cells = sent(cells, torch.long, device)

    def grouped(self, rows: Tensor, *, pads_with_zero: bool = False) -> Tensor:
        """[rows, ..., width] as [groups, all that each one's rows hold, width]."""
        if self.is_in_order:
            cells = rows
        elif pads_with_zero:
            cells = rows.new_zeros(len(self._grid), *rows.shape[1:]).index_copy_(0, self._cells, rows)
        else:
            cells = rows.reshape(len(self._cells), -1).index_select(0, self._grid)
        return cells.reshape(self._groups, -1, rows.shape[-1])

    def ungrouped(self, grouped: Tensor) -> Tensor:
        """The reverse, as [rows, what each holds, width]."""
        cells = grouped.view(len(self._grid), -1, grouped.shape[2])
        return cells if self.is_in_order else cells.index_select(0, self._cells)
