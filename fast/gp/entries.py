"""The observed entries of a grid. One value per observation makes a matrix S, in which repeats add up."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Ints, Reals
from convexmtl.fast.gp import loops
from convexmtl.fast.gp.loops import aligned
from convexmtl.fast.linalg.threads import MAX_THREADS, each

SPARSE_COST = 4  # a multiply-add in a sparse loop costs about this many in a matrix product
_PIECE = 2**24  # multiply-adds that repay starting a thread


class Entries:
    """Products with S along axis 0, and with Sᵀ along axis 1, for a batch of value vectors at a time.

    They are dense matrix products if enough of the grid is observed for that to be cheaper.
    """

    def __init__(self, rows: Ints, cols: Ints, shape: tuple[int, int]) -> None:
        self.levels = (rows, cols)
        self.shape = shape
        self.counts = (np.bincount(rows, minlength=shape[0]), np.bincount(cols, minlength=shape[1]))
        self.shares = (self.counts[0] / len(rows), self.counts[1] / len(rows))
        self.flat = rows * shape[1] + cols
        self.cost = min(SPARSE_COST * len(rows), shape[0] * shape[1])  # of a product, per column
        self.dense = self.cost == shape[0] * shape[1]

    def __len__(self) -> int:
        return len(self.flat)

    @cached_property
    def cells(self) -> tuple[Ints, Ints]:
        """The distinct observed cells, as sorted positions in the grid, and each observation's cell."""
        return np.unique(self.flat, return_inverse=True)

    @property
    def distinct(self) -> "Entries":
        """Each observed cell once. A product over these costs the same however often they repeat."""
        return self._merged or self

    def merge(self, values: Reals) -> Reals:
        """From a value per observation to the sum for each entry of `distinct`."""
        if self._merged is None:
            return values
        return np.asarray(self._cell_totals @ values.T).T.astype(values.dtype, order="C")

    def repeat(self, values: Reals) -> Reals:
        """From a value per entry of `distinct` to a value per observation."""
        return values if self._merged is None else values.take(self.cells[1], axis=1)

    def find(self, rows: Ints, cols: Ints) -> Ints:
        """The position in `distinct` of each given entry, or −1 if it is not observed."""
        observed, order, flat = self.distinct.flat, self.distinct._order, rows * self.shape[1] + cols
        cell = order[np.searchsorted(observed, flat, sorter=order).clip(max=len(observed) - 1)]
        return np.where(observed[cell] == flat, cell, -1)

    def grid(self, values: Reals, axis: int) -> Reals:
        """S or Sᵀ as an array."""
        grid = np.zeros((len(values), self.shape[0] * self.shape[1]), values.dtype)
        for cells, vector in zip(grid, values, strict=True):
            np.add.at(cells, self.flat, vector)
        return grid.reshape(-1, *self.shape).swapaxes(1, 1 + axis)

    def times(self, values: Reals, right: Reals, axis: int) -> Reals:
        """S right, or Sᵀ right."""
        if self.dense:
            return np.asarray(self.grid(values, axis) @ right)
        out = aligned((len(values), self.shape[axis], right.shape[1]), values.dtype)
        if self._is_short(axis):
            loops.push(*self._runs[1 - axis], values, right, out)
        else:
            self._spread(loops.scatter, axis, values, right, out)
        return out

    def add_product(self, left: Reals, right: Reals, axis: int, out: Reals) -> None:
        """Add the observed entries of left rightᵀ to `out`. The rows of `left` are the levels of `axis`."""
        if self.dense:
            grid = left @ right.T if axis == 0 else right @ left.swapaxes(1, 2)
            out += grid.reshape(len(out), -1).take(self.flat, axis=1)
        elif self._is_short(axis):
            for matrix, vector in zip(left, out, strict=True):
                self._spread(loops.gather, 1 - axis, right[None], matrix, vector[None])
        else:
            self._spread(loops.gather, axis, left, right, out)

    def _is_short(self, axis: int) -> bool:
        """Whether to loop over the other axis, so that only this one's few rows are visited out of order."""
        return 8 * self.shape[axis] < self.shape[1 - axis]

    @cached_property
    def _merged(self) -> "Entries | None":
        observed = self.cells[0]
        return Entries(*np.divmod(observed, self.shape[1]), self.shape) if len(observed) < len(self) else None

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.flat)

    @cached_property
    def _runs(self) -> list[tuple[Ints, Ints, Ints]]:
        return [self._sorted_along(axis) for axis in (0, 1)]

    @cached_property
    def _cell_totals(self) -> "csr_array[np.float64]":
        return csr_array((np.ones(len(self)), (self.cells[1], np.arange(len(self)))))

    def _spread(self, loop: Callable[..., None], axis: int, given: Reals, right: Reals, out: Reals) -> None:
        """Run a loop over the levels of `axis`, in pieces of equal work if there is enough for threads."""
        starts, order, others = self._runs[axis]
        n_pieces = min(len(given) * len(self) * right.shape[1] // _PIECE, MAX_THREADS)
        edges = [
            0,
            *np.searchsorted(starts, np.arange(1, n_pieces) * len(self) // max(n_pieces, 1)),
            len(starts) - 1,
        ]
        each(lambda span: loop(*span, starts, order, others, given, right, out), list(pairwise(edges)))

    def _sorted_along(self, axis: int) -> tuple[Ints, Ints, Ints]:
        order = np.argsort(self.levels[axis], kind="stable")
        return np.concatenate([[0], self.counts[axis].cumsum()]), order, self.levels[1 - axis][order]
