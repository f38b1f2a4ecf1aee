"""The kernels between a decode step's matmuls. Each finishes one projection's output, and makes the next one's input.

A program takes one tile of columns, for a group of rows that share an adapter. What needs a whole row is left in
parts, one per tile, for the next kernel to add up: the squares of a norm, and the product with LoRA's A. So a norm's
scale comes after the matmul, not before it.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

GROUP_ROWS = tl.constexpr(16)
FED_RANKS = tl.constexpr(64)
"""Rows of A that one program takes. A larger rank takes several programs."""
_LEAST_DOT = tl.constexpr(16)


class Link(NamedTuple):
    """One projection's tensors in a step, with None for those that it lacks, and its sizes as constants."""

    inputs_NI: Any
    squares_NP: Any
    lows_NPr: Any
    down_RrI: Any
    up_RrO: Any
    bias_O: Any
    base_NO: Any
    """The frozen matmul's result."""
    inputs: Any
    outputs: Any
    tile: Any
    """Input columns in each part."""
    parts: Any
    rank: Any
    ranks: Any
    """Of all the joined projections together."""
    epsilon: Any


@triton.jit
def _group(groups_GB: tl.tensor) -> tuple[tl.tensor, ...]:
    """Its rows, which of them exist, and its adapter's number."""
    entry = groups_GB + tl.program_id(1) * (GROUP_ROWS + 1)
    rows = tl.load(entry + tl.arange(0, GROUP_ROWS))[:, None]
    return rows, rows >= 0, tl.load(entry + GROUP_ROWS)


@triton.jit
def _finished(
    link: Link,
    rows: tl.tensor,
    present: tl.tensor,
    owner: tl.tensor,
    columns: tl.tensor,
    inside: tl.tensor,
    member: tl.tensor,
) -> tl.tensor:
    """Columns of the output, in fp32. They all belong to the `member`-th of the joined projections."""
    total = tl.load(link.base_NO + rows * link.outputs + columns, present & inside, 0).to(tl.float32)
    if link.squares_NP is not None:
        parts = tl.arange(0, triton.next_power_of_2(link.parts))[None, :]
        squares = tl.load(link.squares_NP + rows * link.parts + parts, present & (parts < link.parts), 0)
    if link.up_RrO is not None:
        for start in range(0, link.rank, _LEAST_DOT):
            is_rank = start + tl.arange(0, _LEAST_DOT) < link.rank
            ranks = member * link.rank + start + tl.arange(0, _LEAST_DOT)
            up_cells = (owner * link.ranks + ranks[:, None]) * link.outputs + columns
            up = tl.load(link.up_RrO + up_cells, is_rank[:, None] & inside, 0)
            lows = link.lows_NPr + rows * link.parts * link.ranks + ranks[None, :]
            low = tl.zeros([GROUP_ROWS, _LEAST_DOT], tl.float32)
            for part in tl.static_range(link.parts):
                low += tl.load(lows + part * link.ranks, present & is_rank[None, :], 0)
            total = tl.dot(low.to(up.dtype), up, total, input_precision="ieee")
    if link.squares_NP is not None:
        total *= tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / link.inputs + link.epsilon)
    if link.bias_O is not None:
        total += tl.load(link.bias_O + columns, inside, 0).to(tl.float32)
    return total


@triton.jit
def _tile(link: Link, owner: tl.tensor) -> tuple[tl.tensor, ...]:
    """This program's input columns, which of them exist, and its block of A. That is asked for first, since it is
    the slowest to come."""
    offsets = tl.arange(0, max(_LEAST_DOT, triton.next_power_of_2(link.tile)))[None, :]
    columns = tl.program_id(0) * link.tile + offsets
    inside = (offsets < link.tile) & (columns < link.inputs)
    down = 0
    if link.down_RrI is not None:
        ranks = _fed_ranks(link)[:, None]
        cells = (owner * link.ranks + ranks) * link.inputs + columns
        down = tl.load(link.down_RrI + cells, (ranks < link.ranks) & inside, 0)
    return columns, inside, down


@triton.jit
def _fed_ranks(link: Link) -> tl.tensor:
    return tl.program_id(2) * FED_RANKS + tl.arange(
        0, min(FED_RANKS, max(_LEAST_DOT, triton.next_power_of_2(link.ranks)))
    )


@triton.jit
def _feed(
    link: Link,
    inputs: tl.tensor,
    rows: tl.tensor,
    present: tl.tensor,
    columns: tl.tensor,
    inside: tl.tensor,
    down: tl.tensor,
) -> None:
    inputs = inputs.to(link.inputs_NI.dtype.element_ty)
    tl.store(link.inputs_NI + rows * link.inputs + columns, inputs, present & inside)
    if link.down_RrI is not None:
        ranks = _fed_ranks(link)[None, :]
        cells = (rows * link.parts + tl.program_id(0)) * link.ranks + ranks
        low = tl.dot(inputs, tl.trans(down), input_precision="ieee")
        tl.store(link.lows_NPr + cells, low, present & (ranks < link.ranks))


@triton.jit
def residual(
    groups_GB: tl.tensor,
    after: Link,
    before: Link,
    states_ND: tl.tensor,
    sums_ND: tl.tensor,
    weight_D: tl.tensor,
    ADDS: tl.constexpr,
) -> None:
    """Adds a block's output to the states, unless they are the embeddings, and starts the next block's norm."""
    rows, present, owner = _group(groups_GB)
    columns, inside, down = _tile(after, owner)
    weight = tl.load(weight_D + columns, inside, 0).to(tl.float32)
    states = tl.load(states_ND + rows * after.inputs + columns, present & inside, 0)
    if ADDS:
        states = (states + _finished(before, rows, present, owner, columns, inside, 0)).to(states.dtype)
    tl.store(sums_ND + rows * after.inputs + columns, states, present & inside)
    exact = states.to(tl.float32)
    tl.store(
        after.squares_NP + rows * after.parts + tl.program_id(0), tl.sum(exact * exact, 1, keep_dims=True), present
    )
    _feed(after, exact * weight, rows, present, columns, inside, down)


@triton.jit
def gate(groups_GB: tl.tensor, after: Link, before: Link) -> None:
    rows, present, owner = _group(groups_GB)
    columns, inside, down = _tile(after, owner)
    opening = _finished(before, rows, present, owner, columns, inside, 0)
    up = _finished(before, rows, present, owner, after.inputs + columns, inside, 1)
    _feed(after, opening * tl.sigmoid(opening) * up, rows, present, columns, inside, down)


@triton.jit(do_not_specialize=["capacity"])
def rotate(
    groups_GB: tl.tensor,
    before: Link,
    cos_NHD: tl.tensor,
    sin_NHD: tl.tensor,
    query_weight_D: tl.tensor,
    key_weight_D: tl.tensor,
    query_NHD: tl.tensor,
    keys_NHLD: tl.tensor,
    values_NHLD: tl.tensor,
    positions_N: tl.tensor,
    capacity: tl.tensor,
    QUERY_HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Turns one head of the joined projection, and puts it with the queries or in the cache."""
    HALF: tl.constexpr = SIZE // 2
    rows, present, owner = _group(groups_GB)
    head = tl.program_id(0)
    member = (head >= QUERY_HEADS).to(tl.int32) + (head >= QUERY_HEADS + KEY_HEADS).to(tl.int32)
    offsets = tl.arange(0, max(_LEAST_DOT, triton.next_power_of_2(HALF)))[None, :]
    inside = offsets < HALF
    angles = rows * before.outputs + head * SIZE + HALF + offsets
    cos = tl.load(cos_NHD + angles, present & inside, 0).to(tl.float32)
    sin = tl.load(sin_NHD + angles, present & inside, 0).to(tl.float32)
    positions = tl.load(positions_N + rows, present, 0)
    first = _finished(before, rows, present, owner, head * SIZE + offsets, inside, member)
    second = _finished(before, rows, present, owner, head * SIZE + HALF + offsets, inside, member)
    if query_weight_D is not None:  # noqa: SIM102 (the first test is for the compiler, the second for the GPU)
        if member < 2:
            weights = tl.where(member == 0, query_weight_D + offsets, key_weight_D + offsets)
            scale = tl.rsqrt(tl.sum(first * first + second * second, 1, keep_dims=True) / SIZE + before.epsilon)
            first *= scale * tl.load(weights, inside, 0).to(tl.float32)
            second *= scale * tl.load(weights + HALF, inside, 0).to(tl.float32)
    if member == 0:
        target = query_NHD + (rows * QUERY_HEADS + head) * SIZE
    elif member == 1:
        target = keys_NHLD + ((rows * KEY_HEADS + head - QUERY_HEADS) * capacity + positions) * SIZE
    else:
        target = values_NHLD + ((rows * KEY_HEADS + head - QUERY_HEADS - KEY_HEADS) * capacity + positions) * SIZE
    tl.store(target + offsets, first * cos - second * sin, present & inside)
    tl.store(target + HALF + offsets, second * cos + first * sin, present & inside)


@triton.jit(do_not_specialize=["capacity"])
def attend(
    query_NHD: tl.tensor,
    keys_NHLD: tl.tensor,
    values_NHLD: tl.tensor,
    positions_N: tl.tensor,
    capacity: tl.tensor,
    mixed_NHSD: tl.tensor,
    masses_NHS: tl.tensor,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    SPLITS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """A key head's queries, over every `SPLITS`-th block of their row's keys. A mass is log2 of the weight there."""
    row = tl.program_id(0).to(tl.int64)
    key_head = row * tl.num_programs(1) + tl.program_id(1)
    split = tl.program_id(2)
    length = tl.load(positions_N + row).to(tl.int32) + 1
    members = tl.arange(0, max(_LEAST_DOT, triton.next_power_of_2(GROUP)))[:, None]
    offsets = tl.arange(0, max(_LEAST_DOT, triton.next_power_of_2(SIZE)))[None, :]
    heads = key_head * GROUP + members
    is_own = (members < GROUP) & (offsets < SIZE)
    query = tl.load(query_NHD + heads * SIZE + offsets, is_own, 0)
    top = tl.full(members.shape, -float("inf"), tl.float32)
    total = tl.zeros(members.shape, tl.float32)
    mixed = tl.zeros(query.shape, tl.float32)
    for start in range(split * KEYS, length, SPLITS * KEYS):
        tokens = start + tl.arange(0, KEYS)
        cells = (key_head * capacity + tokens[:, None]) * SIZE + offsets
        is_past = (tokens[:, None] < length) & (offsets < SIZE)
        keys = tl.load(keys_NHLD + cells, is_past, 0)
        values = tl.load(values_NHLD + cells, is_past, 0)
        bits = tl.dot(query, tl.trans(keys), input_precision="ieee") * (1.4426950408889634 * SIZE**-0.5)
        bits = tl.where(tokens[None, :] < length, bits, -float("inf"))
        new_top = tl.maximum(top, tl.max(bits, 1, keep_dims=True))
        weights = tl.exp2(bits - new_top)
        fading = tl.exp2(top - new_top)
        total = total * fading + tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fading, input_precision="ieee")
        top = new_top
    total = tl.where(split * KEYS < length, total, 1)
    tl.store(mixed_NHSD + (heads * SPLITS + split) * SIZE + offsets, mixed / total, is_own)
    tl.store(masses_NHS + heads * SPLITS + split, top + tl.log2(total), members < GROUP)


@triton.jit
def merge(
    groups_GB: tl.tensor, after: Link, mixed_NHSD: tl.tensor, masses_NHS: tl.tensor, SPLITS: tl.constexpr
) -> None:
    """Joins the splits of one head's attention."""
    rows, present, owner = _group(groups_GB)
    columns, inside, down = _tile(after, owner)
    first = (rows * after.parts + tl.program_id(0)) * SPLITS
    masses = tl.load(masses_NHS + first + tl.arange(0, SPLITS)[None, :], present, 0)
    top = tl.max(masses, 1, keep_dims=True)
    mixed = tl.zeros([GROUP_ROWS, columns.shape[1]], tl.float32)
    for split in tl.static_range(SPLITS):
        cells = (first + split - tl.program_id(0)) * after.tile + columns
        weight = tl.exp2(tl.load(masses_NHS + first + split, present, 0) - top)
        mixed += weight * tl.load(mixed_NHSD + cells, present & inside, 0)
    _feed(after, mixed / tl.sum(tl.exp2(masses - top), 1, keep_dims=True), rows, present, columns, inside, down)
