"""The rows of a table as entries of a grid, and the ways of holding some of them out."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.gp.entries import Entries


@dataclass(frozen=True)
class Observations:
    """y is standardised. The last level of each axis is never observed: it stands for any unseen label."""

    rows: Ints
    cols: Ints
    y: Floats
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def entries(self) -> Entries:
        return Entries(self.rows, self.cols, self.shape)

    @property
    def shares(self) -> tuple[Floats, Floats]:
        """For each axis, the share of the observations that each level has."""
        return self.entries.shares

    def take(self, chosen: Ints) -> "Observations":
        return Observations(self.rows[chosen], self.cols[chosen], self.y[chosen], self.shape)

    def splits(self, share: float, count: int, rng: np.random.Generator) -> list["Split"]:
        """`count` splits, each holding out a different `share` of the observations."""
        order, size = rng.permutation(len(self)), math.floor(share * len(self))
        held_out = (np.sort(order[k * size : (k + 1) * size]) for k in range(count))
        return [Split(self.take(np.delete(np.arange(len(self)), each)), self.take(each)) for each in held_out]


@dataclass(frozen=True)
class Split:
    """Kernels are built from `train` alone, so that no target in `test` reaches what it scores."""

    train: Observations
    test: Observations
