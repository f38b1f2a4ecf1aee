"""What the sampler and the trainer need of a model. `general` provides it for any, `fused` for Llama and Qwen."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from harness.engine.adapters import Adapter
from harness.engine.lora import LoraBatch
from harness.engine.softmax import Measure
from harness.records import Tokens


class Row(NamedTuple):
    adapter: Adapter | None
    """None is the base model. One batch has adapters on all of its rows or on none."""
    tokens: Tokens
    outputs: int = 1
    """How many of the last positions are read."""


class Decoder(Protocol):
    logits_NV: Tensor
    """For the next token of each live row."""

    def advance(self, kept: Sequence[int], tokens_N: Tensor) -> None:
        """Feeds one token to each of the live rows numbered in `kept`. The others leave the batch."""

    def absorb(self, other: "Decoder") -> bool:
        """Appends the other's live rows to its own, if it can."""


class Backbone(Protocol):
    device: torch.device
    dtype: torch.dtype
    shares_prefixes: bool
    measure: Measure

    def hidden(self, rows: Sequence[Row], lora: LoraBatch | None, *, recompute: bool = False) -> Tensor:
        """The final hidden states at the positions read, row after row.

        With `recompute`, the backward pass runs each layer again, and only the layers' inputs are kept for it.
        """

    def logits(self, hidden_ND: Tensor) -> Tensor: ...

    def decoder(self, rows: Sequence[Row], prefill_tokens: int) -> Decoder:
        """Reads each distinct prompt once, about `prefill_tokens` at a time."""


def lora_of(rows: Sequence[Row], dtype: torch.dtype, *, trainable: bool = False) -> LoraBatch | None:
    adapters = [row.adapter for row in rows if row.adapter is not None]
    return LoraBatch(adapters, dtype, trainable=trainable) if adapters else None
