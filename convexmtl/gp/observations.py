"""The rows of a table as entries of a grid, and the ways of holding some of them out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.gp import Entries

MIN_CELLS = 50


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
        return Entries((self.rows, self.cols), self.shape)

    @cached_property
    def counts(self) -> tuple[Ints, Ints]:
        return np.bincount(self.rows, minlength=self.shape[0]), np.bincount(
            self.cols, minlength=self.shape[1]
        )

    @property
    def shares(self) -> tuple[Floats, Floats]:
        """For each axis, the share of the observations that each level has."""
        return self.counts[0] / len(self), self.counts[1] / len(self)

    @property
    def n_cells(self) -> int:
        return len(self.entries.cells)

    def trimmed(self) -> Observations:
        """On a grid that ends just after the observed levels. Those of a side table alone come last."""
        return replace(self, shape=(int(self.rows.max()) + 2, int(self.cols.max()) + 2))

    def take(self, chosen: Ints) -> Observations:
        return Observations(self.rows[chosen], self.cols[chosen], self.y[chosen], self.shape)

    def splits(self, share: float, count: int, rng: np.random.Generator) -> list[Split]:
        """`count` splits, each holding out a different `share` of the cells, or of the rows if cells are few.

        A cell's repeats stay together: those left in would predict the others, whatever the kernels.
        """
        units = (
            pd.factorize(self.rows * self.shape[1] + self.cols)[0]
            if self.n_cells >= MIN_CELLS
            else np.arange(len(self))
        )
        order = rng.permutation(units.max() + 1)
        folds = np.argsort(order)[units] // math.floor(share * len(order))
        return [
            Split(self.take(np.flatnonzero(folds != k)), self.take(np.flatnonzero(folds == k)))
            for k in range(count)
        ]


@dataclass(frozen=True)
class Split:
    """Kernels are built from `train` alone, so that no target in `test` reaches what it scores."""

    train: Observations
    test: Observations
