"""One transformer layer of Llama or Qwen, as training, scoring and each decoder run it."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from harness.engine.attention import Attention, Heads
from harness.engine.linear import Storage
from harness.engine.lora import Updates
from harness.engine.preparations import Gate, Norm, Preparation
from harness.engine.projection import Projection


class Layer(nn.Module):
    def __init__(
        self, model: Any, number: int, heads: Heads, norm: type[Norm], gate: type[Gate], storage: Storage
    ) -> None:
        def names(block: str, *projections: str) -> tuple[str, ...]:
            return tuple(f"model.layers.{number}.{block}.{name}_proj" for name in projections)

        super().__init__()
        source = model.model.layers[number]
        self._number = number
        self._heads = heads
        self.qkv = Projection(model, names("self_attn", "q", "k", "v"), norm(source.input_layernorm), storage)
        self.out = Projection(model, names("self_attn", "o"), Preparation(), storage)
        self.gate_up = Projection(model, names("mlp", "gate", "up"), norm(source.post_attention_layernorm), storage)
        self.down = Projection(model, names("mlp", "down"), gate(), storage)
        self.projections = self.qkv, self.out, self.gate_up, self.down
        self.projection_names = [each.names for each in self.projections]
        self.has_head_norms = hasattr(source.self_attn, "q_norm")
        if self.has_head_norms:
            self.query_norm = Norm(source.self_attn.q_norm)
            self.key_norm = Norm(source.self_attn.k_norm)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """All that it reads of the frozen model."""
        return dict(self.named_buffers())

    def forward(
        self, states_ND: Tensor, cos: Tensor, sin: Tensor, attention: Attention, lora: Updates | None
    ) -> Tensor:
        qkv = self.qkv(states_ND, lora).unflatten(1, (self._heads.joined, -1))
        if self.has_head_norms:
            query, key, value = qkv.split([self._heads.query, self._heads.key, self._heads.key], dim=1)
            qkv = torch.cat([self.query_norm(query), self.key_norm(key), value], 1)
        halves_swapped = qkv.unflatten(2, (2, -1)).flip(2).flatten(2)
        qkv = (qkv * cos).addcmul_(halves_swapped, sin)
        attended_ND: Tensor = states_ND + self.out(attention(self._number, qkv), lora)
        update_ND: Tensor = self.down(self.gate_up(attended_ND, lora), lora)
        return attended_ND + update_ND
