"""Dense tensors as ADMM lays them out: flat, with the features last, so that each task's fibre is contiguous."""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Reals, Shape


class Grid:
    def __init__(self, shape: Shape, task_shape: Shape, cells: Ints) -> None:
        self.shape, self.size = shape, math.prod(shape)
        self.shift = len(shape) - len(task_shape)  # 1 if mode 0 is the features
        self.inner_shape = (*task_shape, *shape[: self.shift])
        self._n_tasks = math.prod(task_shape)
        self._cells = None if len(cells) == self._n_tasks else cells

    def axis(self, mode: int) -> int:
        return (mode - self.shift) % len(self.shape)

    def fibres(self, flat: Reals) -> Reals:
        every = flat.reshape(self._n_tasks, -1)
        return every if self._cells is None else every.take(self._cells, axis=0)

    def fill(self, fibres: Reals) -> Reals:
        """The tensor with these fibres, and zeros in the tasks with no rows."""
        if self._cells is None:
            return fibres.ravel()
        every = np.zeros((self._n_tasks, fibres.shape[1]), fibres.dtype)
        every[self._cells] = fibres
        return every.ravel()

    def inner(self, tensor: Floats) -> Floats:
        return (tensor.reshape(len(tensor), -1).T if self.shift else tensor).ravel()

    def public(self, flat: Floats) -> Floats:
        return (flat.reshape(self._n_tasks, -1).T if self.shift else flat).reshape(self.shape)
