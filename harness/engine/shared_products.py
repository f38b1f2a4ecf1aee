"""Spares an adapter's aliases the frozen matmuls of the forward pass, on tokens that one of them has already read.

Each alias needs a backward pass of its own. But their weights are equal, so after equal tokens their states are too.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from harness.engine.linear import FrozenLinear
from harness.records import Tokens


class SharedProducts:
    def __init__(self, sequences: Iterable[Tokens]) -> None:
        """Numbers the nodes of the sequences' prefix tree."""
        nodes: dict[tuple[int, int], int] = {}
        self._paths: dict[Tokens, list[int]] = {}
        for tokens in sequences:
            path = [-1]
            for token in tokens:
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            self._paths[tokens] = path[1:]
        self.size = len(nodes)
        self._is_known = np.zeros(self.size, dtype=bool)
        self._outputs: dict[FrozenLinear, Tensor] = {}

    def enter(self, sequences: Sequence[Tokens], paths_SL: Tensor, tokens: int) -> None:
        """Starts a batch of so many tokens. `paths_SL` says which of them make up each sequence."""
        nodes_N = np.zeros(tokens, dtype=np.int64)
        for sequence, path in zip(sequences, paths_SL.cpu().numpy(), strict=True):
            nodes_N[path[: len(sequence)]] = self._paths[sequence]
        distinct, first = np.unique(nodes_N, return_index=True)
        new = first[~self._is_known[distinct]]
        self._is_known[distinct] = True
        self._nodes_N = torch.from_numpy(nodes_N).to(paths_SL.device)
        self._new_M = torch.from_numpy(new).to(paths_SL.device)
        self._new_nodes_M = self._nodes_N[self._new_M]

    def multiply(self, layer: FrozenLinear, inputs_NI: Tensor) -> Tensor:
        if len(self._new_M):
            new_MO = layer(inputs_NI.index_select(0, self._new_M))
            if layer not in self._outputs:
                self._outputs[layer] = new_MO.new_empty(self.size, new_MO.shape[1])
            self._outputs[layer].index_copy_(0, self._new_nodes_M, new_MO)
        return self._outputs[layer].index_select(0, self._nodes_N)
