"""Decoding through a compiled layer, in which each row finds its own adapter and keys by index.

So rows need no sorting into equal groups, and a prompt's keys are kept once for all of its rollouts. The products
are written as sums, which the compiler fuses with their neighbours. Uncompiled, they would be far too slow.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from harness.engine.adapters import Adapter
from harness.engine.attention import Heads, attention_weights, causal_bias
from harness.engine.backbone import Row, lora_of
from harness.engine.compiler import Compiler, Kernel
from harness.engine.fused_decoder import Layers, prefill
from harness.engine.layer import Layer
from harness.engine.lora import LoraBatch

_PAGE_TOKENS = 32


class PagedDecoder:
    def __init__(self, backbone: Layers, kernel: Kernel, rows: Sequence[Row], prefill_tokens: int) -> None:
        self._backbone = backbone
        self._kernel = kernel
        self._owners = [row.adapter for row in rows]
        self._lengths_N = np.array([len(row.tokens) for row in rows])
        self._paths_NL = np.zeros((len(rows), self._lengths_N.max()), dtype=np.int64)
        """Where in a layer's pool each row's tokens are, and its next ones will be."""
        self._room = 0
        lora = self._set_adapters()
        hidden: dict[Row, Tensor] = {}
        paths: dict[Row, np.ndarray] = {}
        parts: list[list[Tensor]] = []
        for batch, trie, hidden_SD, key_values in prefill(backbone, rows, lora, prefill_tokens):
            hidden.update(zip(batch, hidden_SD, strict=True))
            paths.update(zip(batch, trie.paths_SL.numpy() + sum(len(part[0]) for part in parts), strict=True))
            parts.append(key_values)
        self._pools_T2HD = [torch.cat([part.pop(0) for part in parts]) for _ in backbone.layers]
        for path, row in zip(self._paths_NL, rows, strict=True):
            path[: len(row.tokens)] = paths[row][: len(row.tokens)]
        numbers = {row: number for number, row in enumerate(hidden)}
        self.logits_NV = backbone.logits(torch.stack(list(hidden.values())))[[numbers[row] for row in rows]]

    def advance(self, kept: Sequence[int], tokens_N: Tensor) -> None:
        self._owners = [self._owners[row] for row in kept]
        self._lengths_N = self._lengths_N[kept]
        self._paths_NL = self._paths_NL[kept]
        if not self._room:
            self._add_pages()
        positions_N = torch.from_numpy(self._lengths_N)
        self._lengths_N = self._lengths_N + 1
        self._room -= 1
        # Transposed, or the compiler would vectorise along the paths, and so read the values one number at a time.
        paths_LN = torch.from_numpy(self._paths_NL[:, : self._lengths_N.max()].T.copy())
        owners_N = torch.tensor([self._numbers[owner] for owner in self._owners])
        states_ND, cos, sin = self._backbone.embed(tokens_N, positions_N)
        shared = [cos.contiguous(), sin.contiguous(), positions_N, paths_LN, owners_N]
        for pool, weights in zip(self._pools_T2HD, self._weights, strict=True):
            [states_ND] = self._kernel([states_ND, *shared, pool, *weights])
        self.logits_NV = self._backbone.logits(self._backbone.normalise(states_ND))

    def absorb(self, other: object) -> bool:
        if not isinstance(other, PagedDecoder) or other._kernel is not self._kernel:
            return False
        parts = self._paths_NL, other._paths_NL + len(self._pools_T2HD[0])
        width = max(part.shape[1] for part in parts)
        self._paths_NL = np.concatenate([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])
        self._lengths_N = np.concatenate([self._lengths_N, other._lengths_N])
        self._owners += other._owners
        for layer, pool in enumerate(other._pools_T2HD):
            self._pools_T2HD[layer] = torch.cat([self._pools_T2HD[layer], pool])
        self._room = 0
        if not self._numbers.keys() >= set(self._owners):
            self._set_adapters()
        self.logits_NV = torch.cat([self.logits_NV, other.logits_NV])
        return True

    def _set_adapters(self) -> LoraBatch | None:
        lora = lora_of([Row(owner, ()) for owner in self._owners], self._backbone.dtype)
        self._numbers = {owner: number for number, owner in enumerate(dict.fromkeys(self._owners))}
        self._weights = [_weights_of(layer, lora) for layer in self._backbone.layers]
        return lora

    def _add_pages(self) -> None:
        """Gives each row room for more tokens, and lets go of those that no row reads any longer."""
        rows = len(self._lengths_N)
        columns_L = np.arange(self._lengths_N.max() + _PAGE_TOKENS)
        old_NL = self._paths_NL[:, : self._lengths_N.max()]
        kept, renumbered = np.unique(
            old_NL[columns_L[: old_NL.shape[1]] < self._lengths_N[:, None]], return_inverse=True
        )
        ahead_NL = columns_L - self._lengths_N[:, None]
        # Padding points into the row's own page, since a masked NaN from another run would still spread.
        self._paths_NL = len(kept) + _PAGE_TOKENS * np.arange(rows)[:, None] + ahead_NL.clip(max=_PAGE_TOKENS - 1)
        self._paths_NL[ahead_NL < 0] = renumbered
        for layer, old in enumerate(self._pools_T2HD):
            new = old.new_empty(len(kept) + rows * _PAGE_TOKENS, *old.shape[1:])
            torch.index_select(old, 0, torch.from_numpy(kept), out=new[: len(kept)])
            new[len(kept) :].zero_()
            self._pools_T2HD[layer] = new
        self._room = _PAGE_TOKENS


def layer_kernel(backbone: Layers, compiler: Compiler, adapter: Adapter | None) -> Kernel | None:
    """One token through one layer. It serves every layer, since weights are among its inputs."""
    layer = backbone.layers[0]
    lora = lora_of([Row(adapter, ())], backbone.dtype)
    rows_N = torch.arange(2)
    states_ND, cos, sin = backbone.embed(rows_N, rows_N + 1)
    pool_T2HD = torch.randn(6, 2, backbone.heads.key, cos.shape[-1], generator=torch.Generator()).to(cos.dtype)
    tensors = [states_ND, cos, sin, rows_N + 1, torch.arange(6).view(3, 2), 0 * rows_N, pool_T2HD]
    tensors += _weights_of(layer, lora)
    free = ["N", "N", "N", "N", "LN", "N", "T", *[""] * len(layer.tensors)]
    free += ["R"] * (len(tensors) - len(free))
    name = "the sampler for adapters" if lora else "the sampler for the base model"
    return compiler.kernel(
        name, partial(_through_layer, layer, backbone.heads), tensors, free, layer.qkv.prepare.epsilon
    )


def _weights_of(layer: Layer, lora: LoraBatch | None) -> list[Tensor]:
    matrices = [matrix for names in layer.projection_names for matrix in lora.join(names)] if lora else []
    return [*layer.tensors.values(), *matrices]


def _through_layer(layer: Layer, heads: Heads, tensors: list[Tensor]) -> list[Tensor]:
    states_ND, cos, sin, positions_N, paths_LN, owners_N, pool_T2HD, *weights = tensors
    paths_NL = paths_LN.T
    frozen = dict(zip(layer.tensors, weights, strict=False))
    matrices = weights[len(frozen) :]
    lora = _IndexedLora(layer, matrices, owners_N) if matrices else None

    def attention(_layer: int, qkv_NHD: Tensor) -> Tensor:
        query_NHGD, key_value_N2HD = heads.split(qkv_NHD)
        pool_T2HD[paths_NL.gather(1, positions_N[:, None])[:, 0]] = key_value_N2HD
        keys_NHLD, values_NHLD = pool_T2HD[paths_NL].float().permute(2, 0, 3, 1, 4)
        bias_N11L = causal_bias(positions_N[:, None], paths_NL.shape[1], torch.float32)
        # A group's heads one by one, so that a single loop reads each key for all of them.
        products = [(query_NHD[:, :, None] * keys_NHLD).sum(3) for query_NHD in query_NHGD.unbind(2)]
        weights_NHGL = attention_weights(torch.stack(products, 2), qkv_NHD.shape[2], bias_N11L)
        mixed = [(weights_NHL[..., None] * values_NHLD).sum(2) for weights_NHL in weights_NHGL.unbind(2)]
        return torch.stack(mixed, 2).flatten(1).to(qkv_NHD.dtype)

    return [functional_call(layer, frozen, (states_ND, cos, sin, attention, lora))]


class _IndexedLora:
    def __init__(self, layer: Layer, matrices: Sequence[Tensor], owners_N: Tensor) -> None:
        pairs = zip(matrices[::2], matrices[1::2], strict=True)
        self._joined = dict(zip(layer.projection_names, pairs, strict=True))
        self._widths = {projection.names: projection.widths for projection in layer.projections}
        self._owners_N = owners_N

    def add_update(self, names: tuple[str, ...], inputs: Tensor, outputs: Tensor) -> Tensor:
        down_NrI, up_NrO = (matrix[self._owners_N].float() for matrix in self._joined[names])
        # Four rows of A in one loop, which reads each input once for them.
        lows = torch.cat([(inputs[:, None] * part).sum(2) for part in down_NrI.chunk(4, 1)], 1).chunk(len(names), 1)
        # Only the blocks on B's diagonal.
        ups = [rows.split(self._widths[names], 2)[block] for block, rows in enumerate(up_NrO.chunk(len(names), 1))]
        update = torch.cat([(low[:, :, None] * up).sum(1) for low, up in zip(lows, ups, strict=True)], 1)
        return (outputs + update).to(outputs.dtype)
