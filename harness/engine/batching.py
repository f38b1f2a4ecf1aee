"""Orders rows so that shared prefixes are neighbours, and cuts them into batches."""

from collections.abc import Iterable, Iterator, Sequence

from torch import Tensor

from harness.engine.backbone import Backbone, Row
from harness.records import Tokens

Unit = frozenset[Row]
"""Rows of one adapter that must be in the same batch."""

# Past this many tokens, a larger matmul gains less than mixing adapters in it costs.
_CPU_SATURATED_TOKENS = 160
_GPU_SATURATED_TOKENS = 2048
_CPU_CACHED_LOGITS = 400_000


def shared_tokens(previous: Row | None, row: Row) -> int:
    if previous is None or previous.adapter is not row.adapter:
        return 0
    pairs = enumerate(zip(previous.tokens, row.tokens, strict=False))
    return next((index for index, (old, new) in pairs if old != new), min(len(previous.tokens), len(row.tokens)))


class _Batch:
    def __init__(self, shares_prefixes: bool) -> None:
        self._shares_prefixes = shares_prefixes
        self._rows: dict[Row, None] = {}
        self._longest = 0
        self.units: list[Unit] = []
        self.tokens = 0

    def tokens_with(self, unit: Unit) -> int:
        new = [row for row in sorted(unit, key=_order) if row not in self._rows]
        if not self._shares_prefixes:
            return max([self._longest, *(len(row.tokens) for row in new)]) * (len(self._rows) + len(new))
        before = [next(reversed(self._rows), None), *new]
        return self.tokens + sum(len(row.tokens) - shared_tokens(before[index], row) for index, row in enumerate(new))

    def add(self, unit: Unit, tokens: int) -> None:
        self.tokens = tokens
        self._longest = max(self._longest, *(len(row.tokens) for row in unit))
        self._rows.update(dict.fromkeys(sorted(unit, key=_order)))
        self.units.append(unit)

    def finished(self) -> tuple[list[Row], list[Unit]]:
        places = {adapter: place for place, adapter in enumerate(dict.fromkeys(row.adapter for row in self._rows))}
        return sorted(self._rows, key=lambda row: (places[row.adapter], _order(row))), self.units


def _order(row: Row) -> tuple[Tokens, int]:
    return row.tokens, row.outputs


def joint_batches(units: Iterable[Unit], backbone: Backbone, max_tokens: int) -> Iterator[tuple[list[Row], list[Unit]]]:
    """Batches of whole units, with their distinct rows, that compute at most `max_tokens`. A larger unit goes alone."""
    by_adapter: dict[object, set[Unit]] = {}
    for unit in units:
        by_adapter.setdefault(next(iter(unit)).adapter, set()).add(unit)
    saturated = _CPU_SATURATED_TOKENS if backbone.device.type == "cpu" else _GPU_SATURATED_TOKENS
    batch = _Batch(backbone.shares_prefixes)
    for group in by_adapter.values():
        if batch.tokens >= saturated:
            yield batch.finished()
            batch = _Batch(backbone.shares_prefixes)
        for unit in sorted(group, key=lambda unit: sorted(map(_order, unit))):
            tokens = batch.tokens_with(unit)
            if batch.units and tokens > max(max_tokens, batch.tokens):
                yield batch.finished()
                batch = _Batch(backbone.shares_prefixes)
                tokens = batch.tokens_with(unit)
            batch.add(unit, tokens)
    if batch.units:
        yield batch.finished()


def tokens_of(rows: Sequence[Row], backbone: Backbone) -> int:
    """That a batch of these rows computes."""
    if not backbone.shares_prefixes:
        return len(rows) * max(len(row.tokens) for row in rows)
    return sum(len(row.tokens) - shared_tokens(before, row) for before, row in zip([None, *rows], rows, strict=False))


def batches(rows: Iterable[Row], backbone: Backbone, max_tokens: int) -> Iterator[list[Row]]:
    """For rows that need no company."""
    return (batch for batch, _ in joint_batches((frozenset([row]) for row in rows), backbone, max_tokens))


def row_blocks(logits_NV: Tensor) -> list[slice]:
    """On a CPU, few enough rows at a time that their fp32 temporaries stay in cache."""
    rows, vocabulary = logits_NV.shape
    size = max(2, _CPU_CACHED_LOGITS // vocabulary) if logits_NV.device.type == "cpu" else rows
    return [slice(start, start + size) for start in range(0, rows, size)]
