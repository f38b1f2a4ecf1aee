"""Scores spans under any adapter, and against any reference.

Logits exist only for the positions read, and for one chunk of them at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.engine.adapters import Adapter
from harness.engine.backbone import Backbone, Row, lora_of
from harness.engine.batching import batches
from harness.engine.scores import score
from harness.engine.sizes import BatchSizes
from harness.records import Span, TokenScores

Memo = dict[Row, Tensor]
"""Final hidden states that calls may share, for as long as the adapters behind them stay as they are."""


@dataclass(frozen=True)
class Query:
    adapter: Adapter | None
    """None is the base model, here and as the reference."""
    span: Span
    reads_reference: bool = False
    reference: Adapter | None = None

    @property
    def row(self) -> Row:
        return Row(self.adapter, self.span.inputs, self.span.positions)

    @property
    def reference_row(self) -> Row:
        context = self.span.reference_context or self.span.context
        return Row(self.reference, context + self.span.target[:-1], self.span.positions)

    @property
    def kind(self) -> tuple[bool, bool]:
        """Queries of one kind are reduced together."""
        return self.reads_reference, bool(self.span.avoid)


@torch.no_grad()
def read_into(memo: Memo, backbone: Backbone, rows: Iterable[Row], batch_tokens: int) -> None:
    missing = [row for row in rows if row not in memo]
    for is_base in (True, False):
        for batch in batches((row for row in missing if (row.adapter is None) == is_base), backbone, batch_tokens):
            hidden_ND = backbone.hidden(batch, lora_of(batch, backbone.dtype))
            memo.update(zip(batch, hidden_ND.split([row.outputs for row in batch]), strict=True))


def chunks[Item](
    items: Iterable[tuple[Item, Sequence[Query]]], max_positions: int
) -> Iterator[tuple[list[Item], list[Query]]]:
    """Neighbouring items with their distinct queries, of at most `max_positions`. A larger item goes alone."""
    chunk: list[Item] = []
    queries: dict[Query, None] = {}
    positions = 0
    for item, own in items:
        added = sum(query.span.positions for query in own if query not in queries)
        if chunk and added and positions + added > max_positions:
            yield chunk, list(queries)
            chunk = []
            queries = {}
            positions = 0
        positions += sum(query.span.positions for query in own if query not in queries)
        chunk.append(item)
        queries.update(dict.fromkeys(own))
    if chunk:
        yield chunk, list(queries)


def reduce(
    backbone: Backbone, queries: Sequence[Query], hidden: Mapping[Row, Tensor], memo: Memo, *, entropy: bool = False
) -> dict[Query, TokenScores]:
    """From the policy's `hidden` states, and the reference's in `memo`."""
    alike: dict[tuple[bool, bool], list[Query]] = defaultdict(list)
    for query in queries:
        alike[query.kind].append(query)
    scores: dict[Query, TokenScores] = {}
    for own in alike.values():
        reference_NV = None
        if own[0].reads_reference:
            with torch.no_grad():
                reference_NV = backbone.logits(torch.cat([memo[query.reference_row] for query in own]))
        logits_NV = backbone.logits(torch.cat([hidden[query.row] for query in own]))
        spans = [query.span for query in own]
        scores.update(zip(own, score(spans, logits_NV, reference_NV, entropy, backbone.measure), strict=True))
    return scores


@torch.no_grad()
def score_queries(backbone: Backbone, queries: Sequence[Query], memo: Memo, sizes: BatchSizes) -> list[TokenScores]:
    references = [query.reference_row for query in queries if query.reads_reference]
    read_into(memo, backbone, [*(query.row for query in queries), *references], sizes.batch_tokens)
    scores: dict[Query, TokenScores] = {}
    for _, chunk in chunks(((query, [query]) for query in dict.fromkeys(queries)), sizes.logit_positions):
        scores |= reduce(backbone, chunk, memo, memo)
    return [scores[query] for query in queries]
