"""The fast path for Llama and Qwen: joined projections, prepacked weights, shared prefixes and its own cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from harness.engine.backbone import Row
from harness.engine.fused_decoder import Attention, FusedDecoder, GraphRecorder
from harness.engine.linear import FrozenLinear
from harness.engine.lora import LoraBatch
from harness.engine.trie import Trie


def why_not_fused(config: Any) -> str | None:
    if config.model_type not in ("llama", "qwen2", "qwen3"):
        return f"it does not cover {config.model_type} models"
    if config.hidden_act != "silu" or getattr(config, "quantization_config", None):
        return "it covers only unquantised models with SiLU"
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        return "it does not cover sliding windows"
    if config.rope_parameters["rope_type"] in ("dynamic", "longrope"):
        return "it does not cover rotary frequencies that change with the length"
    return None


class _Projection:
    """Linear layers that read the same input, as one matmul."""

    def __init__(self, model: Any, prefix: str, *names: str) -> None:
        self.names = tuple(f"{prefix}.{name}_proj" for name in names)
        modules = [model.get_submodule(name) for name in self.names]
        bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
        self._linear = FrozenLinear(torch.cat([module.weight for module in modules]), bias)
        for module in modules:
            module.weight = None  # or the whole model would be held twice

    def __call__(self, inputs: Tensor, lora: LoraBatch | None) -> Tensor:
        if lora is None:
            return self._linear(inputs)
        outputs = lora.shared.multiply(self._linear, inputs) if lora.shared else self._linear(inputs)
        return lora.add_update(self.names, inputs, outputs)


def _normalise(states: Tensor, norm: Any) -> Tensor:
    return functional.rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


class _Layer:
    def __init__(self, model: Any, number: int) -> None:
        self._number = number
        self._source = model.model.layers[number]
        self._heads = (model.config.num_attention_heads, *[model.config.num_key_value_heads] * 2)
        attention = f"model.layers.{number}.self_attn"
        mlp = f"model.layers.{number}.mlp"
        self._qkv = _Projection(model, attention, "q", "k", "v")
        self._out = _Projection(model, attention, "o")
        self._gate_up = _Projection(model, mlp, "gate", "up")
        self._down = _Projection(model, mlp, "down")
        self.projection_names = [each.names for each in (self._qkv, self._out, self._gate_up, self._down)]
        self._head_norms = [getattr(self._source.self_attn, name, None) for name in ("q_norm", "k_norm")]

    def __call__(
        self, states_ND: Tensor, cos: Tensor, sin: Tensor, attention: Attention, lora: LoraBatch | None
    ) -> Tensor:
        qkv = self._qkv(_normalise(states_ND, self._source.input_layernorm), lora).unflatten(1, (sum(self._heads), -1))
        if self._head_norms[0] is not None:
            query, key, value = qkv.split(self._heads, dim=1)
            qkv = torch.cat([_normalise(query, self._head_norms[0]), _normalise(key, self._head_norms[1]), value], 1)
        qkv = torch.addcmul(qkv * cos, qkv.roll(qkv.shape[-1] // 2, dims=-1), sin)
        query, key_value = qkv.split([self._heads[0], 2 * self._heads[1]], dim=1)
        states_ND = states_ND + self._out(attention(self._number, query, key_value.unflatten(1, (2, -1))), lora)
        gate, up = self._gate_up(_normalise(states_ND, self._source.post_attention_layernorm), lora).chunk(2, dim=1)
        return states_ND + self._down(functional.silu(gate) * up, lora)


class FusedBackbone:
    """Takes over the weights of `model`, which is of no further use."""

    shares_prefixes = True

    def __init__(self, model: Any) -> None:
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.graphs = GraphRecorder() if self.device.type == "cuda" else None
        self._trunk = model.model
        self._layers = [_Layer(model, number) for number in range(len(model.model.layers))]
        self.projection_names = [names for layer in self._layers for names in layer.projection_names]
        self._head = FrozenLinear(model.lm_head.weight)
        heads = model.config.num_attention_heads
        value_heads = model.config.num_key_value_heads
        self._rotates_H1 = (torch.arange(heads + 2 * value_heads, device=self.device) < heads + value_heads)[:, None]

    def forward(
        self,
        tokens_N: Tensor,
        positions_N: Tensor,
        attention: Attention,
        lora: LoraBatch | None,
        recompute: bool = False,
    ) -> Tensor:
        states_ND = self._trunk.embed_tokens(tokens_N)
        cos, sin = (part[0, :, None] for part in self._trunk.rotary_emb(states_ND, positions_N[None]))
        first_half, second_half = sin.chunk(2, dim=-1)
        # Values turn by an angle of 0, so that one rotation serves the whole joined projection.
        cos = torch.where(self._rotates_H1, cos, 1)
        sin = torch.where(self._rotates_H1, torch.cat([-first_half, second_half], dim=-1), 0)
        for layer in self._layers:
            if recompute:
                states_ND = checkpoint(layer, states_ND, cos, sin, attention, lora, use_reentrant=False)
            else:
                states_ND = layer(states_ND, cos, sin, attention, lora)
        return _normalise(states_ND, self._trunk.norm)

    def read(
        self, trie: Trie, lora: LoraBatch | None, key_values: list[Tensor] | None = None, recompute: bool = False
    ) -> Tensor:
        """Hidden states at the positions that the trie's rows read. Each layer's keys and values go to the list."""

        def attention(_layer: int, query: Tensor, key_value: Tensor) -> Tensor:
            if key_values is not None:
                key_values.append(key_value.contiguous())
            return trie.attend(query, key_value)

        if lora is not None:
            lora.assign(trie.owners)
        return self.forward(trie.tokens_N, trie.positions_N, attention, lora, recompute).index_select(0, trie.read)

    def hidden(self, rows: Sequence[Row], lora: LoraBatch | None, *, recompute: bool = False) -> Tensor:
        trie = Trie(rows, self.device)
        if lora and lora.shared:
            lora.shared.enter([row.tokens for row in rows], trie.paths_SL, len(trie.tokens_N))
        if lora and recompute:  # now, so that a layer does the same work both times
            for names in self.projection_names:
                lora.join(names)
        return self.read(trie, lora, recompute=recompute)

    def logits(self, hidden_ND: Tensor) -> Tensor:
        return self._head(hidden_ND)

    def decoder(self, rows: Sequence[Row], prefill_tokens: int) -> FusedDecoder:
        return FusedDecoder(self, rows, prefill_tokens)
