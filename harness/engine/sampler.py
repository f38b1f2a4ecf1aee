"""Generates a batch of replies. Only the request decides how: a checkpoint's generation settings are never read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from harness.engine.adapters import Adapter
from harness.engine.backbone import Backbone, Row
from harness.engine.batching import row_blocks
from harness.engine.nucleus import sample_nucleus
from harness.records import Reply, Tokens


@dataclass(frozen=True, kw_only=True)
class Request:
    adapter: Adapter | None
    prompt: Tokens
    max_new_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: tuple[int, ...] = (0,)

    @property
    def batch_key(self) -> tuple[bool, float, float]:
        """Requests can share a batch when this is equal."""
        return self.adapter is None, self.temperature, self.top_p


@torch.no_grad()
def generate(
    backbone: Backbone, requests: Sequence[Request], end_tokens: Collection[int], prefill_tokens: int
) -> list[Reply]:
    temperature, top_p = requests[0].temperature, requests[0].top_p
    decoder = backbone.decoder([Row(request.adapter, request.prompt) for request in requests], prefill_tokens)
    generators = [np.random.default_rng(request.seed) for request in requests]
    tokens: list[list[int]] = [[] for _ in requests]
    logprobs: list[list[float]] = [[] for _ in requests]
    first_ranks: list[int] = []
    live = list(range(len(requests)))
    while True:
        chosen, chosen_logprobs, kept = [], [], []
        for block in row_blocks(decoder.logits_NV):
            logprobs_NV = decoder.logits_NV[block].log_softmax(1, dtype=torch.float32)
            if temperature == 0:
                chosen_N = logprobs_NV.max(1).indices
            else:
                own_generators = [generators[row] for row in live[block]]
                chosen_N = sample_nucleus((logprobs_NV / temperature).softmax(1), top_p, own_generators)
            chosen_N1 = logprobs_NV.gather(1, chosen_N[:, None])
            if not tokens[0]:
                first_ranks += (logprobs_NV > chosen_N1).count_nonzero(1).tolist()
            chosen += chosen_N.tolist()
            chosen_logprobs += chosen_N1[:, 0].tolist()
        for index, (row, token, logprob) in enumerate(zip(live, chosen, chosen_logprobs, strict=True)):
            tokens[row].append(token)
            logprobs[row].append(logprob)
            if token not in end_tokens and len(tokens[row]) < requests[row].max_new_tokens:
                kept.append(index)
        if not kept:
            break
        live = [live[index] for index in kept]
        decoder.advance(kept, [chosen[index] for index in kept])
    return [
        Reply(
            prompt=request.prompt,
            tokens=tuple(tokens[row]),
            truncated=tokens[row][-1] not in end_tokens,
            logprobs=tuple(logprobs[row]),
            first_token_rank=first_ranks[row],
        )
        for row, request in enumerate(requests)
    ]
