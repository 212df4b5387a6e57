"""Features of each level from its row of a side table."""

import numpy as np
from scipy.stats import rankdata

from convexmtl.core.arrays import Floats
from convexmtl.gp.blocks.relevance import SIDE, Blocks, standardised
from convexmtl.gp.blocks.spectra import kernel_features, principal_components

SIDE_BLOCKS = (SIDE, "smooth side")
SIDE_RANK = 40  # every feature costs a pass over the rows; a wider category becomes a mode of its own
_BENDS = (1, 2, 3)  # half-waves along a number's rank: a slope, a hump and an S
_FEW_COLUMNS = 3  # a time or a place: only in so few dimensions do labels lie close enough to show detail
_FINE_RANK = 192  # resolves some 90 cycles of a series, or 14 × 14 patches of a map
_SMOOTH_RANK = 24  # among many columns, later features gained nothing on held-out ratings
_IMPUTING_RIDGE = 0.25  # noise over signal: a side table is taken to explain most of what it imputes


def side_blocks(side: Floats | None) -> Blocks:
    """The encoded columns with a few bends in each number, and a smooth function of all of them at once."""
    if side is None or side.shape[1] == 0:
        return {}
    numbers = [column for column in side.T if len(np.unique(column[:-1])) > len(_BENDS)]
    bends = [np.cos(k * np.pi * rankdata(column) / len(column)) / k for column in numbers for k in _BENDS]
    columns = np.column_stack([side, *bends])
    evenly = np.append(np.full(len(side) - 1, 1 / (len(side) - 1)), 0)
    few = side.shape[1] <= _FEW_COLUMNS
    smooth = kernel_features(side, evenly, _FINE_RANK if few else _SMOOTH_RANK)
    if (
        few
    ):  # the square of the kernel is a smoother one, whose fine detail does not start out as large as noise
        smooth *= np.sqrt(evenly @ smooth**2)
    return {SIDE: principal_components(columns - columns.mean(axis=0), SIDE_RANK), "smooth side": smooth}


def imputed(block: Floats, side: Blocks, shares: Floats) -> Floats:
    """The block centred, with levels that have no observations filled in by ridge regression on `side`."""
    seen = shares > 0
    filled = np.where(seen[:, None], block - shares @ block, 0)
    if side and not seen[:-1].all():
        x = np.hstack([standardised(each[:, :SIDE_RANK], shares) for each in side.values()])
        ridge = _IMPUTING_RIDGE * x.shape[1] * (shares @ shares) * np.eye(x.shape[1])
        filled[~seen] = x[~seen] @ np.linalg.solve(x.T * shares @ x + ridge, x.T * shares @ filled)
    return filled
