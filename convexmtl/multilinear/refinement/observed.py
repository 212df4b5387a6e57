"""The rows as entries of a tensor, which is held by its observed cells alone."""

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.multilinear.data.groups import group_ids

FEATURES = -1  # the mode of the features; the others are numbered as the columns of `tasks`


class ObservedTensor:
    """`x` is the features on their principal `axes`, or None. `modes` leaves out those of a single level."""

    def __init__(self, x: Floats | None, tasks: Ints, task_shape: Shape, weights: Floats) -> None:
        self.tasks, self.task_shape, self.weights = tasks, task_shape, weights
        self.x, self.axes, self.energies = None, None, np.ones(1)
        if x is not None:
            values, vectors = np.linalg.eigh((x.T * weights) @ x / weights.sum())
            kept = values > 1e-10 * values[-1]
            self.axes, self.energies = vectors[:, kept], values[kept]
            self.x = x @ self.axes
        self.task_modes = tuple(k for k, size in enumerate(task_shape) if size > 1)
        self.modes = self.task_modes if x is None else (FEATURES, *self.task_modes)
        self.cells = group_ids(tasks)
        examples = np.empty(self.cells.max() + 1, np.int64)
        examples[self.cells] = np.arange(len(tasks))
        self.cell_tasks = tasks[examples]
        self._by_level: dict[int, tuple[Ints, Ints]] = {}

    def size(self, mode: int) -> int:
        return len(self.energies) if mode == FEATURES else self.task_shape[mode]

    def others(self, mode: int) -> tuple[int, ...]:
        return tuple(k for k in self.task_modes if k != mode)

    def fibres(self, mode: int) -> Ints:
        """For each cell, its combination of the levels of the other task modes, numbered from 0."""
        return group_ids(self.cell_tasks[:, self.others(mode)])

    def cells_by_level(self, mode: int) -> tuple[Ints, Ints]:
        """The cells in the order of their levels, and where each level starts."""
        if mode not in self._by_level:
            levels = self.cell_tasks[:, mode]
            starts = np.append(0, np.bincount(levels, minlength=self.size(mode)).cumsum())
            self._by_level[mode] = np.argsort(levels), starts
        return self._by_level[mode]

    def sums(self, values: Floats) -> Floats:
        """Σ_i values_i x_i within each cell: (cells, features)."""
        if self.x is None:
            return np.asarray(np.bincount(self.cells, values)[:, None], float)
        return np.asarray(csr_array((values, self.cells, np.arange(len(values) + 1))).T @ self.x)


def in_own_columns(x: Floats, groups: Ints) -> csr_array:
    """The matrix that has each row of x in the columns of its group."""
    columns = groups[:, None] * x.shape[1] + np.arange(x.shape[1])
    return csr_array((x.ravel(), columns.ravel(), np.arange(len(x) + 1) * x.shape[1]))
