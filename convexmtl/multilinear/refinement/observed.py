"""The rows as entries of a tensor, which is held by its observed cells alone."""

from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.multilinear.data.groups import group_ids

FEATURES = -1  # the mode of the features; the others are numbered as the columns of `tasks`


MANY_LEVELS = 50  # from which a regression across a mode's levels has something to go on
_FEWEST_ROWS = 1.5  # for each level: with fewer, a factor could not be told from the noise
_ROUNDING = 1e-10  # of a sum of squares


class ObservedTensor:
    """`x` is the features on their principal `axes`, or None.

    `modes` leaves out those that have a single level, or about a level for each row.

    A feature that is constant within the levels of a long mode is no part of x: that mode's factor can hold all it
    says. It is one of the mode's `attributes`, which have a row for each level and one for a new label.
    """

    def __init__(self, x: Floats | None, tasks: Ints, task_shape: Shape, weights: Floats) -> None:
        self.tasks, self.task_shape, self.weights = tasks, task_shape, weights
        seen = [np.count_nonzero(np.bincount(levels)) for levels in tasks.T]
        self.task_modes = tuple(k for k, count in enumerate(seen) if 1 < count <= len(tasks) / _FEWEST_ROWS)
        self.long_modes = [k for k in self.task_modes if task_shape[k] >= MANY_LEVELS]
        self.x, self.axes, self.energies = None, None, np.ones(1)
        self.attributes: dict[int, Floats] = {}
        if x is not None and (own := self._find_attributes(x)).any():
            values, vectors = np.linalg.eigh(((x.T * weights) @ x)[np.ix_(own, own)] / weights.sum())
            kept = values > _ROUNDING * values[-1]
            self.axes, self.energies = np.eye(len(own))[:, own] @ vectors[:, kept], values[kept]
            self.x = x @ self.axes
        self.modes = self.task_modes if self.x is None else (FEATURES, *self.task_modes)
        self.cells = narrow(group_ids(tasks[:, self.task_modes]))
        examples = np.empty(self.cells.max() + 1, np.int64)
        examples[self.cells] = np.arange(len(tasks))
        self.cell_tasks = narrow(tasks[examples])
        self._by_level: dict[int, tuple[Ints, Ints]] = {}

    @property
    def spectral_modes(self) -> tuple[int, ...]:
        """Those whose unfoldings have a spectrum of their own: a matrix has one, and a vector none.

        With features it is read from their mode: in the other, each row is one cell, and its sign is no test.
        """
        if len(self.modes) == 2:
            return (FEATURES if self.x is not None else min(self.modes, key=self.size),)
        return self.modes if len(self.modes) > 2 else ()

    def size(self, mode: int) -> int:
        return len(self.energies) if mode == FEATURES else self.task_shape[mode]

    def others(self, mode: int) -> tuple[int, ...]:
        return tuple(k for k in self.task_modes if k != mode)

    def fibres(self, mode: int) -> Ints:
        """For each cell, its combination of the levels of the other task modes, numbered from 0."""
        return narrow(group_ids(self.cell_tasks[:, self.others(mode)]))

    def cells_by_level(self, mode: int) -> tuple[Ints, Ints]:
        """The cells in the order of their levels, and where each level starts."""
        if mode not in self._by_level:
            levels = self.cell_tasks[:, mode]
            starts = np.append(0, np.bincount(levels, minlength=self.size(mode)).cumsum())
            self._by_level[mode] = narrow(np.argsort(levels)), starts
        return self._by_level[mode]

    def sums(self, values: Floats) -> Floats:
        """Σ_i values_i x_i within each cell: (cells, features)."""
        if self.x is None:
            return np.asarray(np.bincount(self.cells, values)[:, None], float)
        return np.asarray(csr_array((values, self.cells, np.arange(len(values) + 1))).T @ self.x)

    def _find_attributes(self, x: Floats) -> NDArray[np.bool_]:
        """Returns which features are left."""
        weights, left = self.weights, np.ones(x.shape[1], bool)
        squares, varies = np.einsum("n,nj,nj->j", weights, x, x), np.ptp(x, axis=0) > 0
        for mode in self.long_modes:
            if 2 * self.size(mode) <= len(x):  # else too many levels have a single row
                by_level = csr_array(
                    (weights, self.tasks[:, mode], np.arange(len(x) + 1)), (len(x), self.size(mode) + 1)
                ).T
                sums, sizes = by_level @ x, np.asarray(by_level @ np.ones((len(x), 1)))
                means = np.where(sizes > 0, sums / (sizes + (sizes == 0)), sums.sum(axis=0) / weights.sum())
                if (found := varies & (squares - np.vecdot(sums.T, means.T) <= _ROUNDING * squares)).any():
                    self.attributes[mode], left = means[:, found], left & ~found
        return left if (left & varies).any() else np.zeros_like(left)


def narrow(positions: Ints) -> Ints:
    """In 32 bits: on a large table these arrays are half of the memory that the fit holds."""
    return cast("Ints", positions.astype(np.int32, casting="same_value"))


def in_own_columns(x: Floats, groups: Ints) -> csr_array:
    """The matrix that has each row of x in the columns of its group."""
    columns = groups[:, None] * np.int64(x.shape[1]) + np.arange(x.shape[1])
    return csr_array((x.ravel(), columns.ravel(), np.arange(len(x) + 1) * x.shape[1]))
