"""Any transformers causal LM, through its public forward pass and its own cache.

Sequences never share a row here, so recurrent and sliding-window layers need no special care.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from harness.engine.adapters import AdapterShape
from harness.engine.backbone import Row, lora_of
from harness.engine.lora import LoraBatch
from harness.engine.softmax import Measure
from harness.errors import UserError


class _Updates:
    """What the model's hooks hold. The backbone itself would make a cycle, which keeps the model alive."""

    lora: LoraBatch | None = None

    def add(self, name: str, _module: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
        return outputs if self.lora is None else self.lora.add_update((name,), inputs[0], outputs)

    def call(self, lora: LoraBatch | None, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """With the hooks adding `lora`'s updates."""
        outer = self.lora
        self.lora = lora
        try:
            return function(*arguments, **keywords)
        finally:
            self.lora = outer


class GeneralBackbone:
    shares_prefixes = False

    def __init__(self, model: Any, shape: AdapterShape, measure: Measure) -> None:
        self.measure = measure
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self._model = model
        accepted = signature(model.forward).parameters
        self._unwanted = {"position_ids", "logits_to_keep"} - set(accepted)
        # The name differs between families, and between versions of transformers.
        names = [name for name in ("cache", "past_key_values", "cache_params") if name in accepted]
        if not names:
            raise UserError(f"model.name: {type(model).__name__} takes no transformers cache, which sampling needs")
        self.cache_argument = names[0]
        self.has_attention = hasattr(model.config.get_text_config(), "num_attention_heads")
        self._updates = _Updates()
        self._projections = list(shape.projections)
        for name in shape.projections:
            model.get_submodule(name).register_forward_hook(partial(self._updates.add, name))

    def forward(self, rows: Sequence[Row], lora: LoraBatch | None, **inputs: Any) -> Any:
        if lora is not None:
            lora.assign([row.adapter for row in rows])
        wanted = {key: value for key, value in inputs.items() if key not in self._unwanted}
        return self._updates.call(lora, self._model, **wanted)

    def pad(self, rows: Sequence[Row], side: str) -> tuple[Tensor, Tensor]:
        """Token ids and their mask. The mask comes from lengths, since the padding id may be a real token."""
        ids = pad_sequence([torch.tensor(row.tokens) for row in rows], True, -1, side).to(self.device)
        return ids.clamp(min=0), (ids >= 0).long()

    @contextmanager
    def _head_input(self, replacement: Tensor | None = None) -> Iterator[list[Tensor]]:
        """Yields what reaches the output layer, which gets `replacement`, or one position, instead."""
        seen: list[Tensor] = []

        def swap(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor]:
            seen.append(inputs[0])
            return (inputs[0][:1, :1] if replacement is None else replacement,)

        with self._model.get_output_embeddings().register_forward_pre_hook(swap):
            yield seen

    @contextmanager
    def _recomputing(self, lora: LoraBatch) -> Iterator[None]:
        """Not transformers' own switch, which needs training mode, and that turns dropout on."""
        layers: list[Any] = [each for each in self._model.modules() if isinstance(each, GradientCheckpointingLayer)]
        for name in self._projections:  # now, so that a layer does the same work both times
            lora.join((name,))
        for layer in layers:
            layer.forward = partial(checkpoint, partial(self._updates.call, lora, layer.forward), use_reentrant=False)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def hidden(self, rows: Sequence[Row], lora: LoraBatch | None, *, recompute: bool = False) -> Tensor:
        ids_BT, mask_BT = self.pad(rows, "right")
        with self._head_input() as seen, self._recomputing(lora) if recompute and lora else nullcontext():
            self.forward(rows, lora, input_ids=ids_BT, attention_mask=mask_BT, use_cache=False)
        ends = [index * ids_BT.shape[1] + len(row.tokens) for index, row in enumerate(rows)]
        read = [position for end, row in zip(ends, rows, strict=True) for position in range(end - row.outputs, end)]
        return seen[0].flatten(0, 1)[read]

    def logits(self, hidden_ND: Tensor) -> Tensor:
        # Through the model's own forward pass, since some scale or cap their logits after the output layer.
        with self._head_input(hidden_ND[None]):
            output = self._model(input_ids=torch.zeros(1, 1, dtype=torch.long, device=self.device), use_cache=False)
        logits_NV: Tensor = output.logits[0]
        return logits_NV

    def decoder(self, rows: Sequence[Row], prefill_tokens: int) -> "GeneralDecoder":
        return GeneralDecoder(self, rows)


class GeneralDecoder:
    logits_NV: Tensor

    def __init__(self, backbone: GeneralBackbone, rows: Sequence[Row]) -> None:
        self._backbone = backbone
        self._lora = lora_of(rows, backbone.dtype)
        distinct = {row: index for index, row in enumerate(dict.fromkeys(rows))}
        self._rows = list(distinct)
        self._cache: Any = None
        ids_BT, self._mask_BT = backbone.pad(self._rows, "left")
        self._feed(ids_BT)
        self._keep([distinct[row] for row in rows])

    def advance(self, kept: Sequence[int], tokens_N: Tensor) -> None:
        if len(kept) < len(self._rows):
            self._keep(kept)
        self._mask_BT = nn.functional.pad(self._mask_BT, (0, 1), value=1)
        self._feed(tokens_N[:, None])

    def absorb(self, other: object) -> bool:
        return False  # each family's cache has its own layout

    def _keep(self, kept: Sequence[int]) -> None:
        index = torch.tensor(kept, device=self._backbone.device)
        self._cache.reorder_cache(index)
        self._rows = [self._rows[row] for row in kept]
        self._mask_BT = self._mask_BT[index]
        self.logits_NV = self.logits_NV[index]

    def _feed(self, ids_BT: Tensor) -> None:
        cache_argument = self._backbone.cache_argument
        new = ids_BT.shape[1]
        output = self._backbone.forward(
            self._rows,
            self._lora,
            input_ids=ids_BT,
            # A purely recurrent model masks its inputs, not a history.
            attention_mask=self._mask_BT if self._backbone.has_attention else self._mask_BT[:, -new:],
            position_ids=(self._mask_BT.cumsum(1) - 1).clamp(min=0)[:, -new:],
            use_cache=True,
            logits_to_keep=1,
            **{cache_argument: self._cache},
        )
        self._cache = output[cache_argument]
        self.logits_NV = output.logits[:, -1]
