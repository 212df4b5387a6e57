"""The two ways in which an answer holds a tensor: entry by entry, or as the SVD of one unfolding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Shape, describe, fold, unfold
from convexmtl.core.errors import TooLargeError

MAX_BUILT_ENTRIES = 500_000_000


@dataclass(frozen=True, eq=False)
class Factors:
    """The left singular vectors (levels × rank) and descending singular values of one unfolding."""

    vectors: Floats
    singular_values: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Factors:
        vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
        return cls(vectors, values)

    def above(self, floor: float) -> Factors:
        kept = self.singular_values > floor
        return Factors(self.vectors[:, kept], self.singular_values[kept])


@dataclass(frozen=True, eq=False)
class Dense:
    array: Floats

    @property
    def shape(self) -> Shape:
        return self.array.shape

    def at(self, index: Sequence[Ints]) -> Floats:
        """The entries at one array of levels per mode; the arrays broadcast."""
        return self.array[tuple(index)]

    def contract(self, x: Floats, tasks: Sequence[Ints]) -> Floats:
        """x_i · tensor[:, t_i], for one array of levels per task mode."""
        return np.asarray(np.vecdot(x, np.moveaxis(self.array, 0, -1)[tuple(tasks)]))

    def to_array(self) -> Floats:
        return self.array

    def factors(self, mode: int) -> Factors:
        return Factors.of(unfold(self.array, mode))


@dataclass(frozen=True, eq=False)
class Factored:
    """The tensor whose unfolding along `mode` is left diag(singular_values) rightᵀ.

    `left` and `right` have orthonormal columns. `right` has one row per entry of `columns`, the ascending
    positions of the unfolding's columns that are not zero; None stands for all of them.
    """

    shape: Shape
    mode: int
    left: Floats
    singular_values: Floats
    right: Floats
    columns: Ints | None = None

    @classmethod
    def zero(cls, shape: Shape, mode: int) -> Factored:
        left, right = np.zeros((shape[mode], 0)), np.zeros((1, 0))
        return cls(shape, mode, left, np.zeros(0), right, np.zeros(1, np.int64))

    @classmethod
    def from_array(cls, tensor: Floats, mode: int) -> Factored:
        left, values, right = np.linalg.svd(unfold(tensor, mode), full_matrices=False)
        keep = values > 0
        return cls(tensor.shape, mode, left[:, keep], values[keep], right[keep].T)

    def at(self, index: Sequence[Ints]) -> Floats:
        """The entries at one array of levels per mode; the arrays broadcast."""
        left = self.left[index[self.mode]] * self.singular_values
        return np.asarray(np.einsum("...r,...r->...", left, self.right_at(self._column(index))))

    def contract(self, x: Floats, tasks: Sequence[Ints]) -> Floats:
        """x_i · tensor[:, t_i], for one array of levels per task mode."""
        index = [np.arange(x.shape[1]), *(levels[:, None] for levels in tasks)]
        if self.mode:
            return np.asarray(np.vecdot(x, self.at(index)))
        right = self.right_at(self._column(index)[:, 0])
        return np.asarray(np.vecdot(x @ (self.left * self.singular_values), right))

    def _column(self, index: Sequence[Ints]) -> Ints:
        column = np.zeros(1, np.int64)
        for mode, levels in enumerate(index):
            if mode != self.mode:
                column = column * self.shape[mode] + levels
        return column

    def right_at(self, columns: Ints) -> Floats:
        """The rows of the whole right factor at these positions."""
        if self.columns is None:
            return self.right[columns]
        slot = np.searchsorted(self.columns, columns).clip(max=len(self.columns) - 1)
        return np.asarray(self.right[slot] * (self.columns[slot] == columns)[..., None])

    def to_array(self) -> Floats:
        _check_buildable(self.shape)
        matrix = (self.left * self.singular_values) @ self.right.T
        if self.columns is not None:
            filled, matrix = matrix, np.zeros((len(matrix), math.prod(self.shape) // len(matrix)))
            matrix[:, self.columns] = filled
        return fold(matrix, self.mode, self.shape)

    def factors(self, mode: int) -> Factors:
        if mode == self.mode:
            return Factors(self.left, self.singular_values)
        # `left` is orthonormal, so the other modes have the factors of the small core right diag(values).
        columns = np.arange(len(self.right)) if self.columns is None else self.columns
        stride = math.prod(size for k, size in enumerate(self.shape) if k > mode and k != self.mode)
        level = columns // stride % self.shape[mode]
        rest, slot = np.unique(columns - level * stride, return_inverse=True)
        core_shape = (self.shape[mode], len(rest), len(self.singular_values))
        _check_buildable(core_shape)
        core = np.zeros(core_shape)
        core[level, slot] = self.right * self.singular_values
        return Factors.of(core.reshape(len(core), len(rest) * len(self.singular_values)))


Part = Dense | Factored


def summed(parts: Sequence[Part]) -> Floats:
    first, *others = (part.to_array() for part in parts)
    return sum(others, first)


def _check_buildable(shape: Shape) -> None:
    if math.prod(shape) > MAX_BUILT_ENTRIES:
        raise TooLargeError(
            f"an array of {describe(shape)} is past the limit of {MAX_BUILT_ENTRIES:,} entries; "
            "use the solution's predict, entries or parts"
        )
