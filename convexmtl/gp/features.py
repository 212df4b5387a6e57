"""What is known of each level apart from the targets, as named blocks of features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator
from scipy.stats import rankdata

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.kernels import LowRank
from convexmtl.gp.observations import Observations
from convexmtl.gp.spectra import kernel_features, leading_svd, principal_components

SIDE_BLOCKS = ("side", "smooth side")
PATTERN_BLOCKS = ("pattern", "profile")
SIDE_RANK = 40
SMOOTH_RANK = 24
PATTERN_RANK = 54
PROFILE_RANK = 32

Blocks = dict[str, Floats]


@dataclass(frozen=True)
class Features:
    """The blocks of one axis, side by side in `kernel.factor`; `kernel.weights` is each feature's relevance.

    `blocks` holds each feature's position in `names`, and `shares` each level's share of the observations.
    """

    names: tuple[str, ...]
    blocks: Ints
    kernel: LowRank
    shares: Floats

    @classmethod
    def of(cls, blocks: Mapping[str, Floats], shares: Floats) -> Self:
        """A constant, then `blocks`: centred, at mean square 1, and 0 for the unseen label."""
        kept = {"constant": np.ones((len(shares), 1))}
        for name, block in blocks.items():
            if (unit := _standardised(block, shares)).any():
                unit[-1] = 0
                kept[name] = unit
        widths = [block.shape[1] for block in kept.values()]
        return cls(
            tuple(kept), np.arange(len(kept)).repeat(widths), LowRank(np.hstack([*kept.values()])), shares
        )

    def extended(self, blocks: Mapping[str, Floats]) -> Features:
        more = Features.of(blocks, self.shares)
        return Features(
            self.names + more.names[1:],
            np.append(self.blocks, more.blocks[1:] + len(self.names) - 1),
            LowRank(
                np.hstack([self.kernel.factor, more.kernel.factor[:, 1:]]),
                np.append(self.kernel.weights, more.kernel.weights[1:]),
            ),
            self.shares,
        )

    def only(self, kept: Ints) -> Features:
        """The blocks at these ascending positions."""
        columns = np.isin(self.blocks, kept)
        kernel = LowRank(self.kernel.factor[:, columns], self.kernel.weights[columns])
        names = tuple(self.names[block] for block in kept)
        return Features(names, np.searchsorted(kept, self.blocks[columns]), kernel, self.shares)

    def head(self, n_levels: int) -> Features:
        kernel = LowRank(self.kernel.factor[:n_levels], self.kernel.weights)
        return replace(self, kernel=kernel, shares=self.shares[:n_levels])

    def reweighted(self, relevances: Floats) -> Features:
        return replace(self, kernel=self.kernel.reweighted(relevances))

    @cached_property
    def members(self) -> Floats:
        """(features, blocks): whether the feature is in the block."""
        return np.eye(len(self.names))[self.blocks]

    def variances(self) -> Floats:
        """(levels, blocks): the diagonal of each block's kernel."""
        return self.kernel.factor**2 @ (self.members * self.kernel.weights[:, None])


def side_blocks(side: Floats | None, shares: Floats) -> Blocks:
    """The encoded columns with a few bends in each number, and a smooth function of all of them at once."""
    if side is None or side.shape[1] == 0:
        return {}
    numbers = [column for column in side.T if len(np.unique(column[:-1])) > 3]
    bends = [np.cos(k * np.pi * rankdata(column) / len(column)) / k for column in numbers for k in (1, 2, 3)]
    columns = np.column_stack([side, *bends])
    return {
        "side": principal_components(columns - columns.mean(axis=0), SIDE_RANK),
        "smooth side": kernel_features(
            side, np.append(np.full(len(side) - 1, 1 / (len(side) - 1)), 0), SMOOTH_RANK
        ),
    }


def describe_levels(data: Observations, sides: list[Blocks], patterned: Sequence[int]) -> list[Features]:
    """Each axis's side blocks, with how often each level was observed and, on the `patterned` axes, with whom."""
    patterns = _embed_pattern(data) if patterned else []
    features = []
    for axis, (side, shares) in enumerate(zip(sides, data.shares, strict=True)):
        blocks = side | {"count": _impute(np.log1p(len(data) * shares)[:, None], side, shares)}
        if axis in patterned:
            blocks["pattern"] = _impute(patterns[axis], side, shares)
            blocks["profile"] = _profile(blocks, shares)
        features.append(Features.of(blocks, shares))
    return features


def _profile(blocks: Blocks, shares: Floats) -> Floats:
    """A smooth function of the side table, the count and the leading part of the pattern together."""
    traits = [
        weight * _standardised(blocks[name][:, :width], shares)
        for name, width, weight in (("side", None, 0.7), ("count", None, 0.5), ("pattern", 16, 1.0))
        if name in blocks
    ]
    return kernel_features(np.hstack(traits), shares, PROFILE_RANK)


def _embed_pattern(data: Observations) -> list[Floats]:
    """Who was observed with whom: the directions of each level's row of the incidence matrix.

    Dividing by the cube root of the counts keeps both the common and the rare levels from taking over.
    """
    rows, cols = data.entries.cells.levels
    row_scale, col_scale = ((counts + 1.0) ** (-1 / 3) for counts in data.counts)
    incidence = csr_array((row_scale[rows] * col_scale[cols], (rows, cols)), shape=data.shape)
    u, s, v = leading_svd(aslinearoperator(incidence), min(PATTERN_RANK, 1 + min(data.shape) // 4))
    embeddings = [u * s, v * s]
    return [each / np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-6) for each in embeddings]


def _impute(block: Floats, side: Blocks, shares: Floats) -> Floats:
    """The block centred, with levels that have no observations filled in by ridge regression on `side`."""
    seen = shares > 0
    filled = np.where(seen[:, None], block - shares @ block, 0)
    if side and not seen[:-1].all():
        x = np.hstack([_standardised(each, shares) for each in side.values()])
        ridge = x.shape[1] * (shares @ shares) * np.eye(x.shape[1]) / 4
        filled[~seen] = x[~seen] @ np.linalg.solve(x.T * shares @ x + ridge, x.T * shares @ filled)
    return filled


def _standardised(block: Floats, shares: Floats) -> Floats:
    centred = block - shares @ block
    size = np.sqrt(shares @ np.vecdot(centred, centred))
    return np.asarray(centred / size if size > 1e-7 else 0 * centred)
