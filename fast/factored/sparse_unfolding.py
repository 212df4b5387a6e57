"""One mode's unfolding, restricted to the entries that the data touches and to rows and columns that have any."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexmtl.core.arrays import Floats, Ints, Reals, renumbered
from convexmtl.core.tensors import Factored
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.linalg.jit import in_place
from convexmtl.fast.linalg.sparse_products import aligned, gather, over_rows, scatter

type Index = NDArray[Any]  # uint32, which halves the memory and spares the loops a check for wrapping round
type Runs = tuple[Ints, Index, Index]  # as `sparse_products` takes them
_LANES = 8  # factors are widened to a multiple of this, which spares the loops a remainder
_DENSE_SPEED = 100  # multiply-adds that BLAS does in the time of one in the sparse Gram matrix
_MOST_DENSE = 50_000_000  # entries


class SparseUnfolding:
    """The matrix is held with its short side first. Its values, `entries`, are the flattened fibres."""

    def __init__(self, rows: GroupedRows, mode: int) -> None:
        self._tensor_shape, self._mode = rows.shape, mode
        position = (rows.cells[:, None] + math.prod(rows.task_shape) * np.arange(rows.n_features)).ravel()
        after = math.prod(rows.shape[mode + 1 :])
        high, low = np.divmod(position, after)
        high, level = np.divmod(high, rows.shape[mode])
        self._levels, row = renumbered(level)
        self._columns, column = renumbered(high * after + low)
        row, column = row.astype(np.uint32), column.astype(np.uint32)
        self._transposed = len(self._levels) > len(self._columns)
        short, long = (column, row) if self._transposed else (row, column)
        self.shape = min(len(self._levels), len(self._columns)), max(len(self._levels), len(self._columns))
        self._by_short, self._by_long = _runs(short, long), _runs(long, short)
        self._in_long_order = bool((long[:-1] <= long[1:]).all())

    def sample(self, left: Reals, right: Reals) -> Reals:
        """The entries of left rightᵀ."""
        out = np.zeros((1, len(self._by_short[1])), left.dtype)
        # Writing the entries in their own order takes half the time.
        runs, first, second = (
            (self._by_long, right, left) if self._in_long_order else (self._by_short, left, right)
        )
        over_rows(gather, *runs, _widened(first)[None], _widened(second), out)
        return out.ravel()

    def times(self, entries: Reals, right: Reals) -> Reals:
        return _product(self._by_short, entries, right)

    def transposed_times(self, entries: Reals, left: Reals) -> Reals:
        return _product(self._by_long, entries, left)

    @property
    def gram_work(self) -> float:
        """The multiply-adds in `gram`."""
        return float(np.square(np.diff(self._by_long[0]), dtype=float).sum()) / 2

    def gram(self, entries: Floats) -> Floats:
        """GGᵀ, of which only the lower triangle is sure to be filled."""
        (starts, order, others), (short, long) = self._by_long, self.shape
        if short**2 * long / 2 < _DENSE_SPEED * self.gram_work and short * long < _MOST_DENSE:
            dense = sparse.csr_array((entries[order], others, starts), (long, short)).toarray()
            return np.asarray(dense.T @ dense)
        out = np.zeros((short, short))
        _add_gram(*self._by_short, entries, starts, others, entries[order], starts[:-1].copy(), out)
        return out

    def factored(self, left: Floats, values: Floats, right: Floats) -> Factored:
        by_level, by_column = (right, left) if self._transposed else (left, right)
        whole = np.zeros((self._tensor_shape[self._mode], len(values)))
        whole[self._levels] = by_level
        return Factored(self._tensor_shape, self._mode, whole, values, by_column, self._columns)

    def restrict(self, part: Factored) -> tuple[Floats, Floats]:
        """Balanced factors of `part`, on this unfolding's rows and columns."""
        root = np.sqrt(part.singular_values)
        by_level, by_column = part.left[self._levels] * root, part.right_at(self._columns) * root
        return (by_column, by_level) if self._transposed else (by_level, by_column)


def _runs(rows: Index, columns: Index) -> Runs:
    """SciPy's conversion is a counting sort, and leaves each row's columns ascending."""
    matrix = sparse.csr_array((np.arange(len(rows), dtype=np.uint32), (rows, columns)))
    return matrix.indptr.astype(np.int64), matrix.data, matrix.indices.astype(np.uint32)


def _widened(factor: Reals) -> Reals:
    width = factor.shape[1]
    out = aligned((len(factor), width + -width % _LANES * (width > 1)), factor.dtype)
    out[:, :width], out[:, width:] = factor, 0
    return out


def _product(runs: Runs, entries: Reals, factor: Reals) -> Reals:
    wide = _widened(factor)
    out = aligned((1, len(runs[0]) - 1, wide.shape[1]), factor.dtype)
    over_rows(scatter, *runs, entries.astype(factor.dtype, copy=False)[None], wide, out)
    return out[0, :, : factor.shape[1]]


@in_place
def _add_gram(
    starts: Ints,
    order: Index,
    columns: Index,
    entries: Floats,
    column_starts: Ints,
    rows: Index,
    by_column: Floats,
    reached: Ints,
    out: Floats,
) -> None:
    """Gustavson's product, row by row. `reached` marks how far down each column the rows have come."""
    for i in range(len(out)):
        for e in range(starts[i], starts[i + 1]):
            j, weight = columns[e], entries[order[e]]
            reached[j] += 1
            above, values = rows[column_starts[j] : reached[j]], by_column[column_starts[j] :]
            for k in range(len(above)):
                out[i, above[k]] += weight * values[k]
