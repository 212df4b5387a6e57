"""One value per observed cell as a sparse matrix S, whose rows and columns are tuples of levels."""

from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Ints, Reals
from convexmtl.fast.gp.operator.fibres import Fibres
from convexmtl.fast.linalg.sparse_products import aligned, frozen, gather, over_rows, push, scatter

SPARSE_COST = 4  # a multiply-add in a sparse loop costs about this many in a matrix product
_SHORT = 8  # columns per row from which it pays to visit the few rows out of order, and not the columns


class Unfolding:
    """Products with S, for a batch of value vectors at a time. Cells in the same place add up.

    They are dense matrix products if S is full enough for that to be cheaper.
    """

    def __init__(self, rows: Fibres, cols: Fibres) -> None:
        self.rows, self.cols = rows, cols
        self.cost = min(SPARSE_COST * len(rows.codes), rows.size * cols.size)  # of a product, per column
        self.dense = self.cost == rows.size * cols.size
        self._short = _SHORT * rows.size < cols.size

    @cached_property
    def transposed(self) -> Unfolding:
        return Unfolding(self.cols, self.rows)

    def to_array(self, values: Reals) -> Reals:
        grid = np.zeros((len(values), self.rows.size * self.cols.size), values.dtype)
        for cells, vector in zip(grid, values, strict=True):
            np.add.at(cells, self._flat, vector)
        return grid.reshape(-1, self.rows.size, self.cols.size)

    def times(self, values: Reals, right: Reals) -> Reals:
        """S right."""
        if self.dense:
            return np.asarray(self.to_array(values) @ right)
        out = aligned((len(values), self.rows.size, right.shape[1]), values.dtype)
        if self._short:
            push(*self.transposed._runs, values, frozen(right), out)
        else:
            over_rows(scatter, *self._runs, values, right, out)
        return out

    def add_product(self, left: Reals, right: Reals, out: Reals) -> None:
        """Add to `out` the entries of left rightᵀ at the cells."""
        if self.dense:
            out += (left @ right.T).reshape(len(out), -1).take(self._flat, axis=1)
        elif self._short:
            for matrix, vector in zip(left, out, strict=True):
                over_rows(gather, *self.transposed._runs, right[None], matrix, vector[None])
        else:
            over_rows(gather, *self._runs, left, right, out)

    @cached_property
    def _flat(self) -> Ints:
        return self.rows.codes * self.cols.size + self.cols.codes

    @cached_property
    def _runs(self) -> tuple[Ints, Ints, Ints]:
        starts, order = self.rows.runs
        return starts, order, self.cols.codes[order]
