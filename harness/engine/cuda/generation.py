"""Sampling in which the GPU never waits for Python: it reads each new token while the host records it."""

from functools import cached_property

import torch

from harness.engine.cuda import vocabulary
from harness.engine.hardware import sent
from harness.engine.sampler import Draft, Generation


class OverlappedGeneration(Generation):
    """The host learns of a reply's end only after the model has read on, so the decoder drops a row one step late."""

    @cached_property
    def _rows(self) -> dict[Draft, int]:
        """In the decoder."""
        return {draft: row for row, draft in enumerate(self.live)}

    @torch.no_grad()
    def draw(self) -> None:
        rows = [self._rows[draft] for draft in self.live]
        settings = [_settings(draft, row) for draft, row in zip(self.live, rows, strict=True)]
        drawn_M4 = vocabulary.draw(self._decoder.logits_NV, sent(settings, torch.float64, self._device))
        on_host_M4 = drawn_M4.to("cpu", non_blocking=True)
        arrival = torch.cuda.current_stream().record_event() if drawn_M4.is_cuda else None
        going = [n for n, draft in enumerate(self.live) if len(draft.tokens) + 1 < draft.request.max_new_tokens]
        if going:
            tokens_M = drawn_M4[:, 0].long()
            if len(going) < len(rows):
                tokens_M = tokens_M[sent(going, torch.long, self._device)]
            self._decoder.advance([rows[n] for n in going], tokens_M)
            self._rows = {self.live[n]: row for row, n in enumerate(going)}
        if arrival:
            arrival.synchronize()
        for draft, (token, logprob, rank, entropy) in zip(self.live, on_host_M4.tolist(), strict=True):
            draft.first_token_rank = draft.first_token_rank if draft.tokens else int(rank)
            draft.entropy += entropy
            self._add(draft, int(token), logprob)

    def advance(self) -> None:
        self.live = [draft for draft in self.live if not draft.finished]

    def absorb(self, other: Generation) -> bool:
        assert isinstance(other, OverlappedGeneration)
        rows = self._rows | {draft: len(self._decoder.logits_NV) + row for draft, row in other._rows.items()}
        if absorbed := super().absorb(other):
            self._rows = rows
        return absorbed


def _settings(draft: Draft, row: int) -> tuple[float, ...]:
    request = draft.request
    return row, 0 if request.is_greedy else request.temperature, request.top_p, draft.generator.random() * 2**53
