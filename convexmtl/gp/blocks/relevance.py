"""The blocks of one mode as one low-rank kernel, in which each feature has a relevance of its own."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.kernels import LowRank

type Blocks = dict[str, Floats]  # by name, each of shape (levels, features)

CONSTANT, SIDE = "constant", "side"
_BAND = 0.2  # in the logarithm of a feature's rank. A relevance for each would let ARD fit the noise
_ROUNDING = 1e-7  # a block that varies less than this is constant


@dataclass(frozen=True)
class LevelFeatures:
    """The blocks side by side in `kernel.factor`; `kernel.weights` is each feature's relevance.

    `blocks` holds each feature's position in `names`, and `shares` each level's share of the observations.
    """

    names: tuple[str, ...]
    blocks: Ints
    kernel: LowRank
    shares: Floats

    @classmethod
    def of(cls, blocks: Mapping[str, Floats], shares: Floats) -> Self:
        """A constant, and then `blocks`."""
        ones = LowRank.constant(len(shares))
        return cls((CONSTANT,), np.zeros(1, np.int64), ones, shares).extended(blocks)

    def extended(self, blocks: Mapping[str, Floats]) -> Self:
        """With these blocks too: centred, at mean square 1, and 0 for the unseen label."""
        units = {name: standardised(block, self.shares) for name, block in blocks.items()}
        units = {name: unit for name, unit in units.items() if unit.any()}
        widths = [unit.shape[1] for unit in units.values()]
        factor = np.hstack([self.kernel.factor, *units.values()])
        factor[-1, 1:] = 0
        return replace(
            self,
            names=(*self.names, *units),
            blocks=np.append(self.blocks, np.arange(len(units)).repeat(widths) + len(self.names)),
            kernel=LowRank(factor, np.append(self.kernel.weights, np.ones(sum(widths)))),
        )

    def without(self, names: Collection[str]) -> Self:
        kept = ~np.isin(self.names, list(names))[self.blocks]
        if kept.all():
            return self
        left, blocks = np.unique(self.blocks[kept], return_inverse=True)
        kernel = LowRank(self.kernel.factor[:, kept], self.kernel.weights[kept])
        return replace(self, names=tuple(self.names[k] for k in left), blocks=blocks, kernel=kernel)

    def head(self, n_levels: int) -> Self:
        """The first levels, of which the last becomes the unseen label."""
        if n_levels == len(self.shares):
            return self
        kernel = LowRank(self.kernel.factor[np.r_[: n_levels - 1, -1]], self.kernel.weights)
        return replace(self, kernel=kernel, shares=self.shares[:n_levels])

    def reweighted(self, relevances: Floats) -> Self:
        return replace(self, kernel=self.kernel.reweighted(relevances))

    @cached_property
    def members(self) -> Floats:
        """(features, blocks): whether the feature is in the block."""
        return np.eye(len(self.names))[self.blocks]

    @cached_property
    def neighbours(self) -> Floats:
        """(features, features): how far each shares the evidence for its relevance with each other one.

        A block's features run from smooth to rough, so their relevances are a spectrum, and are pooled in bands.
        Those of a side table's own columns have no order.
        """
        ranks = np.log(np.arange(len(self.blocks)) - np.searchsorted(self.blocks, self.blocks) + 1)
        ordered = (np.array(self.names) != SIDE)[self.blocks]
        together = (self.blocks[:, None] == self.blocks) & ordered | np.eye(len(ranks), dtype=bool)
        return np.asarray(together * np.exp(-((np.subtract.outer(ranks, ranks) / _BAND) ** 2) / 2))

    def variances(self) -> Floats:
        """(levels, blocks): the diagonal of each block's kernel."""
        return self.kernel.factor**2 @ (self.members * self.kernel.weights[:, None])


def standardised(block: Floats, shares: Floats) -> Floats:
    """Centred, and with rows whose squares sum to 1 on average."""
    centred = block - shares @ block
    size = np.sqrt(shares @ np.vecdot(centred, centred))
    return np.asarray(centred / size if size > _ROUNDING else 0 * centred)
