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


def sample_nucleus(probabilities_NV: Tensor, top_p: float, generators: Sequence[np.random.Generator]) -> Tensor:
    """One token per row. Each row uses its own generator alone, so its batch-mates cannot change it."""
    tokens_N = _draw(probabilities_NV, generators)
    if top_p == 1:
        return tokens_N
    drawn_N1 = probabilities_NV.gather(1, tokens_N[:, None])
    # A token with more than 1 − top_p passes the test whatever the others hold.
    doubtful_M = (drawn_N1[:, 0] <= 1 - top_p).nonzero()[:, 0]
    if len(doubtful_M):
        likelier_MV = probabilities_NV.index_select(0, doubtful_M)
        likelier_MV *= torch.gt(likelier_MV, drawn_N1[doubtful_M], out=torch.empty_like(likelier_MV))
        outside = (likelier_MV.sum(1) >= top_p).nonzero()[:, 0]
        if len(outside):
            rows = doubtful_M[outside]
            tokens_N[rows] = sample_nucleus(likelier_MV[outside], top_p, [generators[row] for row in rows.tolist()])
    return tokens_N


def _draw(weights_NV: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
    """Two exponential races: among blocks of the vocabulary, then within the winner.

    That takes about 2√V random numbers, not V. Unlike a search in cumulative sums, it almost never changes its
    winner because of rounding.
    """
    rows, vocabulary = weights_NV.shape
    width = 2 ** (math.isqrt(vocabulary).bit_length() - 1)
    if vocabulary % width and vocabulary % (width // 2) == 0:
        width //= 2  # spares a padded copy
    if vocabulary % width:
        weights_NV = functional.pad(weights_NV, (0, -vocabulary % width))
    blocks_NBW = weights_NV.view(rows, -1, width)
    blocks = blocks_NBW.shape[1]
    times = np.stack([generator.standard_exponential(blocks + width, dtype=np.float32) for generator in generators])
    times_N = torch.from_numpy(times.clip(min=1e-30)).to(weights_NV.device, non_blocking=weights_NV.is_cuda)
    block_N = (blocks_NBW.sum(2) / times_N[:, :blocks]).argmax(1)
    within_NW = blocks_NBW[torch.arange(rows, device=weights_NV.device), block_N]
    tokens_N: Tensor = block_N * width + (within_NW / times_N[:, blocks:]).argmax(1)
    return tokens_N
