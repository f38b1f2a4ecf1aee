"""The fast path for Llama and Qwen: joined projections, prepacked weights, shared prefixes and its own cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from harness.engine.attention import Attention, Heads
from harness.engine.backbone import Decoder, Row
from harness.engine.compiler import Kernel
from harness.engine.footprint import FUSED_FAMILIES
from harness.engine.fused_decoder import GraphRecorder
from harness.engine.kernels import Kernels
from harness.engine.layer import Layer
from harness.engine.linear import FrozenLinear, Storage
from harness.engine.lora import LoraBatch
from harness.engine.paged_decoder import PagedDecoder, layer_kernel
from harness.engine.preparations import Norm
from harness.engine.trie import Trie


def why_not_fused(config: Any) -> str | None:
    if config.model_type not in FUSED_FAMILIES:
        return f"it does not cover {config.model_type} models"
    if config.hidden_act != "silu" or getattr(config, "quantization_config", None):
        return "it covers only unquantised models with SiLU"
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        return "it does not cover sliding windows"
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "it does not cover rotary frequencies that change with the length"
    return None


class FusedBackbone:
    """Takes over the weights of `model`, which is of no further use."""

    shares_prefixes = True

    def __init__(self, model: Any, kernels: Kernels, storage: Storage) -> None:
        self.device: torch.device = model.device
        self.dtype = storage.dtype
        for vector in (each for each in model.parameters() if each.ndim == 1):  # only matrices may stay narrow
            vector.data = vector.to(self.dtype)
        self.graphs = GraphRecorder() if self.device.type == "cuda" else None
        self.heads = Heads(model.config.num_attention_heads, model.config.num_key_value_heads)
        self.layers = [
            Layer(model, number, self.heads, kernels.norm, kernels.gate, storage)
            for number in range(len(model.model.layers))
        ]
        self.projection_names = [names for layer in self.layers for names in layer.projection_names]
        self.measure = kernels.measure
        self._kernels = kernels
        self._layer_kernels: dict[bool, Kernel | None] = {}
        self._trunk = model.model
        self._norm = Norm(model.model.norm)
        self._head = FrozenLinear([model.lm_head], storage)
        self._rotates_H1 = (torch.arange(self.heads.joined, device=self.device) < sum(self.heads))[:, None]

    def embed(self, tokens_N: Tensor, positions_N: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first layer's input, and the cosines and sines that turn each token's joined projection."""
        states_ND = self._trunk.embed_tokens(tokens_N).to(self.dtype)
        cos, sin = (part[0, :, None] for part in self._trunk.rotary_emb(states_ND, positions_N[None]))
        first_half, second_half = sin.chunk(2, dim=-1)
        # Values turn by an angle of 0, so that one rotation serves the whole joined projection.
        cos = torch.where(self._rotates_H1, cos, 1)
        sin = torch.where(self._rotates_H1, torch.cat([-first_half, second_half], dim=-1), 0)
        return states_ND, cos, sin

    def normalise(self, states_ND: Tensor) -> Tensor:
        """The last layer's output, as the output layer reads it."""
        return self._norm.forward(states_ND)

    def forward(
        self,
        tokens_N: Tensor,
        positions_N: Tensor,
        attention: Attention,
        lora: LoraBatch | None,
        recompute: bool = False,
    ) -> Tensor:
        states_ND, cos, sin = self.embed(tokens_N, positions_N)
        for layer in self.layers:
            if recompute:
                states_ND = checkpoint(layer, states_ND, cos, sin, attention, lora, use_reentrant=False)
            else:
                states_ND = layer(states_ND, cos, sin, attention, lora)
        return self.normalise(states_ND)

    def read(
        self, trie: Trie, lora: LoraBatch | None, key_values: list[Tensor] | None = None, recompute: bool = False
    ) -> Tensor:
        """Hidden states at the positions that the trie's rows read. Each layer's keys and values go to the list."""

        def attention(_layer: int, qkv_NHD: Tensor) -> Tensor:
            if key_values is not None:
                key_values.append(self.heads.split(qkv_NHD)[1].contiguous())
            return trie.attend(qkv_NHD)

        if lora is not None:
            lora.assign(trie.owners)
        return self.forward(trie.tokens_N, trie.positions_N, attention, lora, recompute).index_select(0, trie.read)

    def hidden(self, rows: Sequence[Row], lora: LoraBatch | None, *, recompute: bool = False) -> Tensor:
        trie = Trie(rows, self.heads, self.device)
        if lora and lora.shared:
            lora.shared.enter([row.tokens for row in rows], trie.paths_SL, len(trie.tokens_N))
        if lora and recompute:  # now, so that a layer does the same work both times
            for names in self.projection_names:
                lora.join(names)
        return self.read(trie, lora, recompute=recompute)

    def logits(self, hidden_ND: Tensor) -> Tensor:
        return self._head.forward(hidden_ND)

    def decoder(self, rows: Sequence[Row], prefill_tokens: int) -> Decoder:
        adapter = rows[0].adapter
        is_base = adapter is None
        if self._kernels.compiler and is_base not in self._layer_kernels:
            self._layer_kernels[is_base] = layer_kernel(self, self._kernels.compiler, adapter)
        if kernel := self._layer_kernels.get(is_base):
            return PagedDecoder(self, kernel, rows, prefill_tokens)
        return self._kernels.decoder(self, rows, prefill_tokens)
