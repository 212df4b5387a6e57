"""Dense tensors as ADMM lays them out: flat, with the features last, so that each task's fibre is contiguous."""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.core.tensors import Factored
from convexmtl.fast.linalg import singular_values
from convexmtl.fast.linalg.jit import compiled


class Grid:
    def __init__(self, shape: Shape, task_shape: Shape, cells: Ints) -> None:
        self.shape, self.size = shape, math.prod(shape)
        self.shift = len(shape) - len(task_shape)  # 1 if mode 0 is the features
        self.inner_shape = (*task_shape, *shape[: self.shift])
        self._n_tasks = math.prod(task_shape)
        self._cells = None if len(cells) == self._n_tasks else cells

    def axis(self, mode: int) -> int:
        return (mode - self.shift) % len(self.shape)

    def fibres(self, flat: Floats) -> Floats:
        every = flat.reshape(self._n_tasks, -1)
        return every if self._cells is None else every.take(self._cells, axis=0)

    def fill(self, fibres: Floats) -> Floats:
        """The tensor with these fibres, and zeros in the tasks with no rows."""
        if self._cells is None:
            return fibres.ravel()
        every = np.zeros((self._n_tasks, fibres.shape[1]))
        every[self._cells] = fibres
        return every.ravel()

    def inner(self, tensor: Floats) -> Floats:
        return (tensor.reshape(len(tensor), -1).T if self.shift else tensor).ravel()

    def public(self, flat: Floats) -> Floats:
        return (flat.reshape(self._n_tasks, -1).T if self.shift else flat).reshape(self.shape)


class Unfolding:
    """One mode's own layout of a tensor, in which its unfolding is a view. `mode=None` unfolds to one row."""

    def __init__(self, grid: Grid, mode: int | None) -> None:
        self.grid, self.mode = grid, mode
        axis = 0 if mode is None else grid.axis(mode)
        self.height = 1 if mode is None else grid.shape[mode]
        before = math.prod(grid.inner_shape[:axis])
        after = grid.size // (before * self.height)
        self._is_last = after == 1
        self._swap = (1, 1, grid.size) if 1 in (before, after) else (before, self.height, after)

    def matrix(self, own: Floats) -> Floats:
        return own.reshape(-1, self.height).T if self._is_last else own.reshape(self.height, -1)

    def wide(self, own: Floats) -> Floats:
        return singular_values.short(self.matrix(own))

    def own(self, flat: Floats) -> Floats:
        return flat.reshape(self._swap).transpose(1, 0, 2).ravel()

    def flat(self, own: Floats) -> Floats:
        before, height, after = self._swap
        return own.reshape(height, before, after).transpose(1, 0, 2).ravel()

    def operator_norm(self, flat: Floats) -> float:
        return singular_values.operator_norm(self.matrix(self.own(flat)))

    def trace_norm(self, flat: Floats) -> float:
        return singular_values.trace_norm(self.matrix(self.own(flat)))

    def project(self, flat: Floats, basis: Floats) -> Floats:
        """The tensor with this unfolding's columns projected on the span of `basis`."""
        if basis.shape[1] == self.height:
            return flat
        projected = np.empty(len(flat))
        np.matmul(basis, basis.T @ self.matrix(self.own(flat)), out=self.matrix(projected))
        return self.flat(projected)

    def symmetric_core(self, flat: Floats, left: Floats, right: Floats) -> Floats:
        """The tensor whose unfolding is U sym(UᵀAV) Vᵀ, where A is that of `flat`."""
        core = left.T @ self.matrix(self.own(flat)) @ right
        out = np.empty(len(flat))
        np.matmul(left @ ((core + core.T) / 2), right.T, out=self.matrix(out))
        return self.flat(out)

    def add_to(self, flat: Floats, a: float, x: Floats, b: float, u: Floats) -> None:
        """flat += a x + b u, for x and u in this layout."""
        _add_to(flat, a, x, b, u, *self._swap)

    def combine(self, out: Floats, a: float, x: Floats, b: float, u: Floats, c: float, flat: Floats) -> None:
        """out = a x + b u + c flat, for all but `flat` in this layout."""
        _combine(out, a, x, b, u, c, flat, *self._swap)

    def factored(self, left: Floats, values: Floats, right: Floats) -> Factored:
        assert self.mode is not None
        if self.grid.shift and self.mode:  # bring the features to the front of the columns
            right = right.reshape(len(right) // self.grid.shape[0], self.grid.shape[0], len(values))
            right = right.transpose(1, 0, 2).reshape(len(right) * self.grid.shape[0], len(values))
        return Factored(self.grid.shape, self.mode, left, values, right)


@compiled
def _add_to(
    flat: Floats, a: float, x: Floats, b: float, u: Floats, before: int, height: int, after: int
) -> None:
    total = flat.reshape(before, height, after)
    first, second = x.reshape(height, before, after), u.reshape(height, before, after)
    for i in range(before):
        for j in range(height):
            for k in range(after):
                total[i, j, k] += a * first[j, i, k] + b * second[j, i, k]


@compiled
def _combine(
    out: Floats,
    a: float,
    x: Floats,
    b: float,
    u: Floats,
    c: float,
    flat: Floats,
    before: int,
    height: int,
    after: int,
) -> None:
    total, third = out.reshape(height, before, after), flat.reshape(before, height, after)
    first, second = x.reshape(height, before, after), u.reshape(height, before, after)
    for j in range(height):
        for i in range(before):
            for k in range(after):
                total[j, i, k] = a * first[j, i, k] + b * second[j, i, k] + c * third[i, j, k]
