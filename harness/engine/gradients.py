"""Turns terms into one gradient per adapter. The losses are the caller's.

A span is computed once, however many terms of a micro-batch read it, and one reference pass serves every adapter.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from harness.engine.adapters import Adapter
from harness.engine.backbone import Backbone, Row, lora_of
from harness.engine.batching import Unit, joint_batches, tokens_of
from harness.engine.queries import Memo, Query, chunks, read_into, reduce
from harness.engine.shared_products import SharedProducts
from harness.engine.sizes import BatchSizes
from harness.records import TokenScores


@dataclass(frozen=True, eq=False)
class LossTerm:
    queries: Sequence[Query]
    """Under one adapter. They share a micro-batch."""
    loss: Callable[[Sequence[TokenScores]], Tensor]
    weight: float
    reads_entropy: bool = False


@dataclass
class Gradients:
    by_adapter: dict[Adapter, Tensor] = field(default_factory=dict)
    losses: dict[LossTerm, float] = field(default_factory=dict)
    """Weighted."""
    scores: dict[LossTerm, list[TokenScores]] = field(default_factory=dict)
    """What each loss read, detached."""


class GradientPass:
    def __init__(self, backbone: Backbone, terms: Sequence[LossTerm], memo: Memo, sizes: BatchSizes) -> None:
        self._backbone = backbone
        self._memo = memo
        self._sizes = sizes
        self._result = Gradients()
        # Scores with a reference also serve a term that needs none, which spares the output layer a pass.
        wider = {
            Query(each.adapter, each.span): each for term in terms for each in term.queries if each.reads_reference
        }
        self._queries = {term: [wider.get(query, query) for query in term.queries] for term in terms}

    def run(self) -> Gradients:
        references = (each.reference_row for own in self._queries.values() for each in own if each.reads_reference)
        read_into(self._memo, self._backbone, references, self._sizes.batch_tokens)
        readers: dict[Unit, list[LossTerm]] = defaultdict(list)
        for term, queries in self._queries.items():
            readers[frozenset(query.row for query in queries)].append(term)
        for own, shared in self._families(readers):
            for rows, units in joint_batches(own, self._backbone, self._sizes.batch_tokens):
                self._accumulate(rows, [term for unit in units for term in readers[unit]], shared)
        return self._result

    def _families(self, units: Iterable[Unit]) -> Iterator[tuple[list[Unit], SharedProducts | None]]:
        """Each adapter's aliases, where what they would share fits beside a batch. Then all of the other units."""
        by_weights: dict[Tensor, list[Unit]] = defaultdict(list)
        for unit in units:
            adapter = next(iter(unit)).adapter
            assert adapter
            by_weights[adapter.values].append(unit)
        others = []
        for own in by_weights.values():
            rows = [row for unit in own for row in unit]
            if self._backbone.shares_prefixes and len({row.adapter for row in rows}) > 1:
                shared = SharedProducts(sorted({row.tokens for row in rows}))
                if shared.size <= self._sizes.batch_tokens:
                    yield own, shared
                    continue
            others += own
        yield others, None

    def _accumulate(self, rows: Sequence[Row], terms: Sequence[LossTerm], shared: SharedProducts | None) -> None:
        lora = lora_of(rows, self._backbone.dtype, trainable=True)
        assert lora is not None
        lora.shared = shared
        # Only a unit that cannot be cut passes the limit.
        is_too_large = shared is None and tokens_of(rows, self._backbone) > self._sizes.batch_tokens
        hidden_ND = self._backbone.hidden(rows, lora, recompute=is_too_large)
        # The graph is cut here, so that each chunk's logits are freed before the next are made.
        parts = hidden_ND.detach().split([row.outputs for row in rows])
        leaves = {row: part.requires_grad_() for row, part in zip(rows, parts, strict=True)}
        by_kind = sorted(terms, key=lambda term: self._queries[term][0].kind)
        for chunk, queries in chunks(((term, self._queries[term]) for term in by_kind), self._sizes.logit_positions):
            self._chunk_loss(chunk, queries, leaves).backward()
        by_row = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves.values()]
        hidden_ND.backward(torch.cat(by_row))
        assert lora.values_RP.grad is not None
        totals = self._result.by_adapter
        for adapter, gradient in zip(lora.adapters, lora.values_RP.grad, strict=True):
            if adapter in totals:
                totals[adapter] += gradient
            else:
                totals[adapter] = gradient.to(torch.float32, copy=True)

    def _chunk_loss(self, terms: Sequence[LossTerm], queries: Sequence[Query], hidden: dict[Row, Tensor]) -> Tensor:
        entropy = any(term.reads_entropy for term in terms)
        scores = reduce(self._backbone, queries, hidden, self._memo, entropy=entropy)
        detached = {query: _detached(own) for query, own in scores.items()}
        losses = []
        for term in terms:
            loss = term.weight * term.loss([scores[query] for query in self._queries[term]])
            self._result.losses[term] = loss.item()
            self._result.scores[term] = [detached[query] for query in self._queries[term]]
            losses.append(loss)
        return torch.stack(losses).sum()


def _detached(scores: TokenScores) -> TokenScores:
    return TokenScores(**{name: tensor.detach() for name, tensor in vars(scores).items()})
