"""The rows of a table as entries of a grid, and the ways of holding some of them out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.fast.gp import Entries

MIN_CELLS = 50  # with fewer, holding out whole cells leaves too little of the grid


@dataclass(frozen=True)
class Observations:
    """y is standardised, and `weights` are its precisions, with median 1.

    The last level of each mode is never observed: it stands for any unseen label. The modes are the task
    columns, and then one for each of `parents`: a side column that sorts that mode's levels into many groups.
    """

    levels: tuple[Ints, ...]
    y: Floats
    shape: Shape
    weights: Floats
    parents: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_tasks(self) -> int:
        return len(self.shape) - len(self.parents)

    @cached_property
    def entries(self) -> Entries:
        return Entries(self.levels, self.shape)

    @property
    def n_cells(self) -> int:
        return len(self.entries.cells)

    @cached_property
    def influence(self) -> Floats:
        return influence(self.weights)

    @cached_property
    def shares(self) -> list[Floats]:
        """For each mode, the share of the observations that each level has."""
        return [each / self.influence.sum() for each in self.totals(self.influence)]

    def totals(self, values: Floats) -> list[Floats]:
        """For each mode, the sum of the rows' values at each level."""
        return [np.bincount(each, values, size) for each, size in zip(self.levels, self.shape, strict=True)]

    def mean_square(self, values: Floats) -> float:
        return float(np.average(values**2, weights=self.influence))

    def codes(self, modes: Iterable[int]) -> Ints:
        """Each row's tuple of levels along these modes, numbered in order of appearance."""
        codes = np.zeros(len(self), np.int64)
        for mode in modes:
            codes = pd.factorize(codes * self.shape[mode] + self.levels[mode])[0]
        return codes

    def family(self, modes: Collection[int]) -> list[int]:
        """These task modes, and the modes that group their levels."""
        return [*modes, *(k for k, parent in enumerate(self.parents, self.n_tasks) if parent in modes)]

    def as_unseen(self, modes: Collection[int]) -> list[Ints]:
        """The rows' levels, as if their labels along these task modes were new."""
        new = self.family(modes)
        return [
            np.full(len(self), self.shape[k] - 1) if k in new else each for k, each in enumerate(self.levels)
        ]

    def trimmed(self) -> Observations:
        """On a grid that ends just after the observed levels. Those of a side table alone come last."""
        shape = tuple(int(each.max()) + 2 for each in self.levels)
        return self if shape == self.shape else replace(self, shape=shape)

    def take(self, chosen: Ints) -> Observations:
        levels = tuple(each[chosen] for each in self.levels)
        return replace(self, levels=levels, y=self.y[chosen], weights=self.weights[chosen])

    def splits(self, share: float, count: int, rng: np.random.Generator) -> list[CellSplit]:
        """`count` splits, each holding out a different `share` of the cells, or of the rows if cells are few.

        A cell's repeats stay together: those left in would predict the others, whatever the kernels.
        """
        by_cell = MIN_CELLS <= self.n_cells < len(self)
        units = self.codes(range(self.n_tasks)) if by_cell else np.arange(len(self))
        order = rng.permutation(units.max() + 1)
        folds = np.argsort(order)[units] // (share * len(order))
        return [
            CellSplit(self.take(np.flatnonzero(folds != k)), self.take(np.flatnonzero(folds == k)))
            for k in range(count)
        ]


@dataclass(frozen=True)
class CellSplit:
    """Kernels see the targets of `train` alone, so that none in `test` reaches what it scores."""

    train: Observations
    test: Observations


def influence(weights: Floats) -> Floats:
    """2 w / (1 + w): how much a row counts in an average. However precise, it shows only one value of f."""
    return 2 / (1 + 1 / weights)
