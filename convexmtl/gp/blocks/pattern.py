"""Features of each level from the pattern of observed cells: how often it occurs, and with whom.

Who rated what says much about taste (implicit feedback, as in SVD++). No target is used.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.fast.gp import Entries
from convexmtl.gp.blocks.relevance import Blocks, standardised
from convexmtl.gp.blocks.side_features import imputed
from convexmtl.gp.blocks.spectra import kernel_features, leading_svd

PATTERN_BLOCKS = ("pattern", "profile")
# The ranks at which the error on held-out ratings levels off. Every feature costs a pass over the rows.
_PATTERN_RANK = 54
_PROFILE_RANK = 32
_PROFILE_TRAITS = {"side": 0.7, "count": 0.5, "pattern": 1.0}  # their say in the distance, chosen likewise
_CLEAR_RANK = 16  # the directions of the pattern that enter the distance; later ones are mostly noise
_LEVELS_PER_RANK = 4  # a small grid cannot show more directions than a quarter of its shorter side
_DAMPING = 1 / 3  # this power of the counts keeps both the common and the rare levels from taking over
_BEYOND_CHANCE = 1.05  # shuffling moves a large table's second singular value by about a hundredth


def pattern_blocks(levels: Ints, shape: Shape, sides: Sequence[Blocks] | None = None) -> list[Blocks]:
    """For each mode of the (rows, modes) `levels`, standardised blocks with a row for each level.

    They are "count", which is 0 if chance explains the counts, and "pattern" and "profile", which are left out if it
    explains who meets whom. A level without rows is at the mean, or where its `sides` suggest.
    """
    found = []
    cells = Entries([*levels.T], shape).cells
    patterns = _embeddings(cells.levels, shape)
    grid = math.prod(float(np.count_nonzero(np.bincount(each))) for each in cells.levels)
    filled = len(cells) / grid if len(cells) == len(levels) else 0.0
    for mode, side in enumerate(sides or [{}] * len(shape)):
        counts = np.bincount(levels[:, mode], minlength=shape[mode])
        shares = counts / len(levels)
        blocks = {"count": imputed(np.log1p(counts)[:, None] * _overdispersed(counts, filled), side, shares)}
        if mode in patterns:
            blocks["pattern"] = imputed(patterns[mode], side, shares)
            smooth = profile(side | blocks, _PROFILE_TRAITS, shares)
            blocks["profile"] = smooth if side else imputed(smooth, side, shares)
        found.append({name: standardised(block, shares) for name, block in blocks.items()})
    return found


def _overdispersed(counts: Ints, filled: float) -> bool:
    """Whether the counts vary more than if all cells were as likely: Fisher's index, by three deviations."""
    counts = counts[counts > 0]
    return bool(counts.var() > counts.mean() * (1 - filled) * (1 + 3 * math.sqrt(2 / len(counts))))


def profile(blocks: Blocks, says: Mapping[str, float], shares: Floats) -> Floats:
    """A smooth function of several blocks together, each with its say in the distance between levels."""
    blocks = blocks | {"pattern": blocks["pattern"][:, :_CLEAR_RANK]}
    traits = [say * standardised(blocks[name], shares) for name, say in says.items() if name in blocks]
    return kernel_features(np.hstack(traits), shares, _PROFILE_RANK)


def _embeddings(cells: Sequence[Ints], shape: Shape) -> dict[int, Floats]:
    """By mode, the direction of each level's row of the incidence matrix, in its leading singular vectors."""
    found: dict[int, Floats] = {}
    for mode in range(len(shape) if len(shape) > 2 else len(shape) - 1):  # a matrix gives both of its modes
        incidence = _incidence(cells[mode], cells, shape, mode)
        shuffled = _incidence(np.random.default_rng(0).permutation(cells[mode]), cells, shape, mode)
        shown, chance = (leading_svd(each, 2)[1][1:].sum() for each in (incidence, shuffled))
        if shown > _BEYOND_CHANCE * chance:
            u, s, v = leading_svd(incidence, min(_PATTERN_RANK, 1 + min(incidence.shape) // _LEVELS_PER_RANK))
            found |= {mode: u * s} | ({1: v * s} if len(shape) == 2 else {})
    lengths = {mode: np.linalg.norm(each, axis=1, keepdims=True) for mode, each in found.items()}
    return {mode: each / np.maximum(lengths[mode], 1e-6) for mode, each in found.items()}


def _incidence(own: Ints, cells: Sequence[Ints], shape: Shape, mode: int) -> LinearOperator[Any]:
    """How often each level of `mode` occurs with each level of the other modes, damped by their counts."""

    def damped(levels: Ints) -> Floats:
        return np.asarray(((np.bincount(levels) + 1.0) ** -_DAMPING)[levels])

    parts = [
        csr_array((damped(own) * damped(other), (own, other)), shape=(shape[mode], shape[k]))
        for k, other in enumerate(cells)
        if k != mode
    ]
    return aslinearoperator(hstack(parts, format="csr"))
