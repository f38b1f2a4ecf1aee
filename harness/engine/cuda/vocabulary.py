"""Kernels that each walk along one row of logits: `softmax.measure`, and a draw as `nucleus` makes it."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.engine.softmax import Slopes

_MOST_LANES = 8192
_BITS_PER_NAT = tl.constexpr(1 / math.log(2))
# For cells past the row's end. It weighs nothing, and unlike −∞ its product with 0 is 0.
_NO_LOGIT = tl.constexpr(-1e30)


def _sizes(logits_NV: Tensor) -> dict[str, int]:
    lanes = min(_MOST_LANES, triton.next_power_of_2(logits_NV.shape[1] // 8 + 1))
    return {"VOCABULARY": logits_NV.shape[1], "LANES": lanes, "num_warps": max(1, lanes // 256)}


def measure(
    logits_NV: Tensor, reference_NV: Tensor | None, targets_N1: Tensor, slopes: Slopes, *, entropy: bool
) -> Tensor:
    measures_4N = torch.full((len(logits_NV), 4), torch.nan, device=logits_NV.device).T
    kernel = _measure[len(logits_NV),]
    kernel(logits_NV, reference_NV, targets_N1, *slopes, measures_4N, ENTROPY=entropy, **_sizes(logits_NV))
    return measures_4N


def draw(logits_NV: Tensor, settings_M4: Tensor) -> Tensor:
    """From a row's number, temperature (0 is greedy), top-p and seed, to a token, its log-probability and rank, and
    the row's entropy. All are float64, so that each way takes one copy."""
    drawn_M4 = torch.empty_like(settings_M4)
    _draw[len(settings_M4),](logits_NV.contiguous(), settings_M4, drawn_M4, **_sizes(logits_NV))
    return drawn_M4


@triton.jit
def _logits(row: tl.tensor, tokens: tl.tensor, VOCABULARY: tl.constexpr) -> tl.tensor:
    return tl.where(tokens < VOCABULARY, tl.load(row + tokens, tokens < VOCABULARY).to(tl.float32), _NO_LOGIT)


@triton.jit
def _exp(nats: tl.tensor) -> tl.tensor:
    return tl.exp2(nats * _BITS_PER_NAT)


@triton.jit
def _softmax(row: tl.tensor, VOCABULARY: tl.constexpr, LANES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The top logit, the first token that has it, the log of the total weight with the top's as 1, and the entropy."""
    lanes = tl.arange(0, LANES)
    tops = tl.full([LANES], _NO_LOGIT, tl.float32)
    for start in tl.range(0, VOCABULARY, LANES, loop_unroll_factor=4):
        tops = tl.maximum(tops, _logits(row, start + lanes, VOCABULARY))
    top = tl.max(tops)
    firsts = tl.full([LANES], VOCABULARY - 1, tl.int32)
    totals = tl.zeros([LANES], tl.float32)
    weighted = tl.zeros([LANES], tl.float32)
    for start in tl.range(0, VOCABULARY, LANES, loop_unroll_factor=2):
        below = _logits(row, start + lanes, VOCABULARY) - top
        weights = _exp(below)
        firsts = tl.where(below == 0, tl.minimum(firsts, start + lanes), firsts)
        totals += weights
        weighted += tl.where(weights > 0, weights * below, 0)
    total = tl.sum(totals)
    return top, tl.min(firsts), tl.log(total), tl.log(total) - tl.sum(weighted) / total


@triton.jit
def _measure(
    logits_NV: tl.tensor,
    reference_NV: tl.tensor,
    targets_N: tl.tensor,
    probabilities_NV: tl.tensor,
    kl_slope_NV: tl.tensor,
    entropy_slope_NV: tl.tensor,
    measures_N4: tl.tensor,
    ENTROPY: tl.constexpr,
    VOCABULARY: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    first = number * VOCABULARY
    lanes = tl.arange(0, LANES)
    target = tl.load(targets_N + number)
    policy = logits_NV + first
    top, _, log_total, entropy = _softmax(policy, VOCABULARY, LANES)
    tl.store(measures_N4 + 4 * number, tl.load(policy + target).to(tl.float32) - top - log_total)
    if ENTROPY:
        tl.store(measures_N4 + 4 * number + 3, entropy)
    if reference_NV is not None:
        reference = reference_NV + first
        other_top, _, other_log_total, _ = _softmax(reference, VOCABULARY, LANES)
        tl.store(measures_N4 + 4 * number + 1, tl.load(reference + target).to(tl.float32) - other_top - other_log_total)
        gaps = tl.zeros([LANES], tl.float32)
        for start in range(0, VOCABULARY, LANES):
            below = _logits(policy, start + lanes, VOCABULARY) - top
            gaps += _exp(below - log_total) * (below - (_logits(reference, start + lanes, VOCABULARY) - other_top))
        mean_gap = tl.sum(gaps)
        tl.store(measures_N4 + 4 * number + 2, mean_gap + (other_log_total - log_total))
    if probabilities_NV is not None:
        tl.debug_barrier()  # a slope may take the place of the reference, which other threads must have read by then
        for start in range(0, VOCABULARY, LANES):
            tokens = start + lanes
            below = _logits(policy, tokens, VOCABULARY) - top
            probabilities = _exp(below - log_total)
            if kl_slope_NV is not None:
                gap = below - (_logits(reference, tokens, VOCABULARY) - other_top)
                tl.store(
                    kl_slope_NV + first + tokens, probabilities * (gap - mean_gap) * _BITS_PER_NAT, tokens < VOCABULARY
                )
            if entropy_slope_NV is not None:
                slope = probabilities * (log_total - below - entropy) * _BITS_PER_NAT
                tl.store(entropy_slope_NV + first + tokens, slope, tokens < VOCABULARY)
            tl.store(probabilities_NV + first + tokens, probabilities, tokens < VOCABULARY)


@triton.jit
def _weights_above(
    row: tl.tensor, tokens: tl.tensor, floor: tl.tensor, top: tl.tensor, coldness: tl.tensor, VOCABULARY: tl.constexpr
) -> tl.tensor:
    logits = _logits(row, tokens, VOCABULARY)
    return tl.where(logits > floor, _exp((logits - top) * coldness), 0)


@triton.jit
def _lanes_above(
    row: tl.tensor, floor: tl.tensor, top: tl.tensor, coldness: tl.tensor, VOCABULARY: tl.constexpr, LANES: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """What the logits above `floor` weigh in each lane, and how many there are."""
    weights = tl.zeros([LANES], tl.float32)
    counts = tl.zeros([LANES], tl.int32)
    for start in tl.range(0, VOCABULARY, LANES, loop_unroll_factor=4):
        tokens = start + tl.arange(0, LANES)
        weights += _weights_above(row, tokens, floor, top, coldness, VOCABULARY)
        counts += (_logits(row, tokens, VOCABULARY) > floor).to(tl.int32)
    return weights, tl.sum(counts)


@triton.jit
def _race(weights: tl.tensor, seed: tl.tensor, places: tl.tensor) -> tl.tensor:
    """The winner of an exponential race. `places` are those of its times in the seed's stream."""
    uniform = tl.rand(seed, places)
    # Short times decide for rare tokens, and 1 − u would round them away.
    times = tl.where(uniform < 1e-3, uniform * (1 + uniform / 2) + 1e-30, -tl.log(1 - uniform))
    return tl.argmax(weights / times, 0)


@triton.jit
def _draw(
    logits_NV: tl.tensor, settings_M4: tl.tensor, drawn_M4: tl.tensor, VOCABULARY: tl.constexpr, LANES: tl.constexpr
) -> None:
    DEPTH: tl.constexpr = triton.next_power_of_2(triton.cdiv(VOCABULARY, LANES))
    own = 4 * tl.program_id(0)
    row = logits_NV + tl.load(settings_M4 + own).to(tl.int64) * VOCABULARY
    temperature = tl.load(settings_M4 + own + 1).to(tl.float32)
    top_p = tl.load(settings_M4 + own + 2).to(tl.float32)
    seed = tl.load(settings_M4 + own + 3).to(tl.int64)
    top, token, log_total, entropy = _softmax(row, VOCABULARY, LANES)
    floor = top
    rank = tl.zeros([], tl.int32)
    if temperature > 0:
        floor = tl.full([], _NO_LOGIT, tl.float32)
        lanes, rank = _lanes_above(row, floor, top, 1 / temperature, VOCABULARY, LANES)
        likelier = tl.sum(lanes)
        nucleus = top_p * likelier
        used = tl.zeros([], tl.int32)
        while (likelier >= nucleus) & (likelier > 0):
            lane = _race(lanes, seed, used + tl.arange(0, LANES))
            weights = _weights_above(row, lane + LANES * tl.arange(0, DEPTH), floor, top, 1 / temperature, VOCABULARY)
            token = tl.minimum(lane + LANES * _race(weights, seed, used + LANES + tl.arange(0, DEPTH)), VOCABULARY - 1)
            used += LANES + DEPTH
            floor = tl.load(row + token).to(tl.float32)
            lanes, rank = _lanes_above(row, floor, top, 1 / temperature, VOCABULARY, LANES)
            likelier = tl.sum(lanes)
    tl.store(drawn_M4 + own, token)
    tl.store(drawn_M4 + own + 1, floor - top - log_total)
    tl.store(drawn_M4 + own + 2, rank)
    tl.store(drawn_M4 + own + 3, entropy)
