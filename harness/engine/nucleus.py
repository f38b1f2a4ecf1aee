"""Top-p sampling without sorting the vocabulary.

A token is in the nucleus when the tokens more likely than it hold less than `top_p`. So draw from the whole
distribution, and draw again if that test fails, this time among the more likely tokens alone. The result is exact,
and nearly always needs one round.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def sample_nucleus(weights_NV: Tensor, top_p: float, generators: Sequence[np.random.Generator]) -> Tensor:
    """One token per row. Each row uses its own generator alone, so its batch-mates cannot change it."""
    if top_p == 1:
        return _draw(weights_NV, generators)
    total_N = weights_NV.sum(1)
    return _draw_within(weights_NV, total_N, top_p * total_N, generators)


def _draw_within(
    weights_NV: Tensor, total_N: Tensor, nucleus_N: Tensor, generators: Sequence[np.random.Generator]
) -> Tensor:
    """Among the tokens whose likelier ones weigh less than `nucleus_N` together."""
    tokens_N = _draw(weights_NV, generators)
    drawn_N1 = weights_NV.gather(1, tokens_N[:, None])
    # A token passes the test for certain if all of the others weigh too little to fail it.
    doubtful_M = (total_N - drawn_N1[:, 0] >= nucleus_N).nonzero()[:, 0]
    if len(doubtful_M):
        likelier_MV = weights_NV.index_select(0, doubtful_M)
        likelier_MV *= torch.gt(likelier_MV, drawn_N1[doubtful_M], out=torch.empty_like(likelier_MV))
        likelier_M = likelier_MV.sum(1)
        outside = (likelier_M >= nucleus_N[doubtful_M]).nonzero()[:, 0]
        if len(outside):
            rows = doubtful_M[outside]
            own = [generators[row] for row in rows.tolist()]
            tokens_N[rows] = _draw_within(likelier_MV[outside], likelier_M[outside], nucleus_N[rows], own)
    return tokens_N


def likeliest(weights_NV: Tensor) -> Tensor:
    """`argmax`, which over a whole vocabulary is ten times as slow on a CPU."""
    blocks_NBW = _in_blocks(weights_NV)
    block_N = blocks_NBW.amax(2).argmax(1)
    return block_N * blocks_NBW.shape[2] + _chosen(blocks_NBW, block_N).argmax(1)


def _draw(weights_NV: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
    """Two exponential races: among blocks of the vocabulary, then within the winner.

    That takes about 2√V random numbers, not V. Unlike a search in cumulative sums, it almost never changes its
    winner because of rounding.
    """
    blocks_NBW = _in_blocks(weights_NV)
    _, blocks, width = blocks_NBW.shape
    times = np.stack([generator.standard_exponential(blocks + width, dtype=np.float32) for generator in generators])
    times_N = torch.from_numpy(times.clip(min=1e-30)).to(weights_NV.device, non_blocking=weights_NV.is_cuda)
    block_N = (blocks_NBW.sum(2) / times_N[:, :blocks]).argmax(1)
    tokens_N: Tensor = block_N * width + (_chosen(blocks_NBW, block_N) / times_N[:, blocks:]).argmax(1)
    return tokens_N


def _in_blocks(weights_NV: Tensor) -> Tensor:
    rows, vocabulary = weights_NV.shape
    width = 2 ** (math.isqrt(vocabulary).bit_length() - 1)
    if vocabulary % width and vocabulary % (width // 2) == 0:
        width //= 2  # spares a padded copy
    if vocabulary % width:
        weights_NV = functional.pad(weights_NV, (0, -vocabulary % width))
    return weights_NV.view(rows, -1, width)


def _chosen(blocks_NBW: Tensor, block_N: Tensor) -> Tensor:
    return blocks_NBW[torch.arange(len(block_N), device=block_N.device), block_N]
