"""Estimates memory from a model's config.json alone, for `harness plan` and for sizing batches.

The formulas describe a transformer with gated MLPs, dense or as a mixture of experts. They are rough for anything else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

FUSED_FAMILIES = ("llama", "qwen2", "qwen3")
# Past this, a CPU gives up some speed to hold the weights only once.
_LARGE_WEIGHT_BYTES = 2e9


@dataclass(frozen=True, kw_only=True)
class Footprint:
    on_cpu: bool
    is_frugal: bool
    """The backward pass keeps no transposed copy of the weights."""
    is_narrow: bool
    """The weights stay in their checkpoint's bf16, and are widened to fp32 for each product."""
    vocabulary: int
    weight_bytes: int
    copied_weight_bytes: int
    """Further layouts of the weights, in training."""
    run_bytes: int
    """One run's adapter, gradient and two Adam moments in fp32, and its working copies."""
    cache_bytes_per_token: int
    activation_bytes_per_token: int

    @classmethod
    def of(
        cls, config: Mapping[str, Any], rank: int, bytes_per_value: int, *, on_cpu: bool, fused: bool
    ) -> "Footprint":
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
        parameters = hidden * (attention + 3 * over_layers(experts * expert)) + embeddings
        is_frugal = on_cpu and fused and parameters * bytes_per_value > _LARGE_WEIGHT_BYTES
        is_narrow = is_frugal and bytes_per_value == 4 and config.get("dtype", config.get("torch_dtype")) == "bfloat16"
        weight_bytes = parameters * (2 if is_narrow else bytes_per_value)
        # The fused path keeps each projection's source, and attention's operands. Autograd keeps far more.
        activations = 3 * layers * hidden + 2 * attention + 2 * active if fused else 12 * layers * hidden + 5 * active
        return cls(
            on_cpu=on_cpu,
            is_frugal=is_frugal,
            is_narrow=is_narrow,
            vocabulary=vocabulary,
            weight_bytes=weight_bytes,
            copied_weight_bytes=weight_bytes if on_cpu and fused and not is_frugal else 0,
            run_bytes=rank * (adapted_inputs + adapted) * (16 + 2 * bytes_per_value),
            cache_bytes_per_token=layers * 2 * key * bytes_per_value,
            activation_bytes_per_token=activations * bytes_per_value,
        )
