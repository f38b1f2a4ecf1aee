"""Estimates memory from a model's config.json alone, for `harness plan` and for sizing batches.

The formulas describe a transformer with gated MLPs, dense or as a mixture of experts. They are rough for anything else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Footprint:
    vocabulary: int
    weight_bytes: int
    run_bytes: int
    """One run's adapter, gradient and two Adam moments in fp32, and its working copies."""
    cache_bytes_per_token: int
    activation_bytes_per_token: int

    @classmethod
    def of(cls, config: Mapping[str, Any], rank: int, bytes_per_value: int) -> "Footprint":
        config = config.get("text_config", config)

        def first(*names: str, default: int) -> int:
            return next((config[name] for name in names if isinstance(config.get(name), int)), default)

        hidden = first("hidden_size", "n_embd", "d_model", default=4096)
        layers = first("num_hidden_layers", "n_layer", "n_layers", "num_layers", default=32)
        heads = first("num_attention_heads", "n_head", "n_heads", default=1)
        head_size = first("head_dim", default=hidden // heads)
        query = heads * head_size
        key = first("num_key_value_heads", default=heads) * head_size
        mlp = first("intermediate_size", "n_inner", "ffn_dim", default=4 * hidden)
        vocabulary = first("vocab_size", default=2**17)

        experts = first("num_local_experts", "num_experts", "n_routed_experts", default=0)
        expert = first("moe_intermediate_size", default=mlp)
        always_on = first("shared_expert_intermediate_size", default=first("n_shared_experts", default=0) * expert)
        dense_layers = first("first_k_dense_replace", default=len(config.get("mlp_only_layers") or ()))
        sparse_layers = layers - dense_layers if experts else 0

        def over_layers(sparse_width: int) -> int:
            """The MLPs' widths, summed."""
            return (layers - sparse_layers) * mlp + sparse_layers * (sparse_width + always_on)

        attention = layers * (2 * query + 2 * key)
        adapted = attention + 3 * over_layers(0)  # experts get no adapter
        adapted_inputs = hidden * (4 * layers + 3 * (layers if always_on else layers - sparse_layers))
        active = over_layers(first("num_experts_per_tok", default=1) * expert)
        embeddings = vocabulary * hidden * (1 if config.get("tie_word_embeddings", True) else 2)
        return cls(
            vocabulary=vocabulary,
            weight_bytes=(hidden * (attention + 3 * over_layers(experts * expert)) + embeddings) * bytes_per_value,
            run_bytes=rank * (adapted_inputs + adapted) * (16 + 3 * bytes_per_value),
            cache_bytes_per_token=layers * 2 * key * bytes_per_value,
            activation_bytes_per_token=(12 * layers * hidden + 5 * active) * bytes_per_value,
        )
