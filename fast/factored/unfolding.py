"""One mode's unfolding, restricted to the entries that the data touches and to rows and columns that have any."""

from functools import partial
from operator import call

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats, Ints, Reals
from convexmtl.core.tensors import Factored
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.linalg.jit import compiled
from convexmtl.fast.linalg.threads import available, each

Index = NDArray[np.uint32]
_THREADED_WORK = 4_000_000
_MOST_THREADS = 4  # each holds its own product, and memory bandwidth soon limits them


class SparseUnfolding:
    """Entry e of the flattened fibres lies at (`short[e]`, `long[e]`): the matrix is held with its short side first."""

    def __init__(self, rows: GroupedRows, mode: int) -> None:
        self._tensor_shape, self._mode = rows.shape, mode
        n_tasks = int(np.prod(rows.task_shape))
        position = (rows.cells[:, None] + n_tasks * np.arange(rows.n_features)).ravel()
        after = int(np.prod(rows.shape[mode + 1 :]))
        high, low = np.divmod(position, after)
        high, level = np.divmod(high, rows.shape[mode])
        self._levels, row = _renumbered(level)
        self._columns, column = _renumbered(high * after + low)
        self._transposed = len(self._levels) > len(self._columns)
        self.short, self.long = (column, row) if self._transposed else (row, column)
        self.shape = min(len(self._levels), len(self._columns)), max(len(self._levels), len(self._columns))

    def sample(self, left: Reals, right: Reals, out: Floats) -> None:
        """Add the entries of left rightᵀ to `out`."""
        spans = _spans(len(out), left.shape[1])
        each(lambda at: _sample(self.short[at], self.long[at], left, right, out[at]), spans)

    def times(self, entries: Floats, right: Reals) -> Reals:
        return _multiply(self.short, self.long, entries, right, self.shape[0])

    def transposed_times(self, entries: Floats, left: Reals) -> Reals:
        return _multiply(self.long, self.short, entries, left, self.shape[1])

    def both(self, entries: Floats, left: Reals, right: Reals) -> list[Reals]:
        """G right and Gᵀ left: side by side, when that is worth two threads, which then share no output."""
        jobs = [
            partial(_product, self.short, self.long, entries, right, self.shape[0]),
            partial(_product, self.long, self.short, entries, left, self.shape[1]),
        ]
        return each(call, jobs) if len(_spans(len(entries), left.shape[1])) > 1 else [job() for job in jobs]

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


def _renumbered(values: Ints) -> tuple[Ints, Index]:
    """The distinct values, and the place of each value among them."""
    if values.max() < 4 * len(values):
        present = np.bincount(values) > 0
        return np.flatnonzero(present), (present.cumsum() - 1).astype(np.uint32)[values]
    distinct, place = np.unique(values, return_inverse=True)
    return distinct, place.astype(np.uint32)


def _spans(n_entries: int, rank: int) -> list[slice]:
    """A share of the entries for each thread that is worth starting."""
    threads = min(available(), _MOST_THREADS) if n_entries * rank > _THREADED_WORK else 1
    return [slice(k * n_entries // threads, (k + 1) * n_entries // threads) for k in range(threads)]


def _multiply(target: Index, source: Index, entries: Floats, factor: Reals, height: int) -> Reals:
    spans = _spans(len(entries), factor.shape[1])
    total, *others = each(lambda at: _product(target[at], source[at], entries[at], factor, height), spans)
    for other in others:
        total += other
    return total


def _product(target: Index, source: Index, entries: Floats, factor: Reals, height: int) -> Reals:
    out = np.zeros((height, factor.shape[1]), factor.dtype)
    _accumulate(target, source, entries, np.ascontiguousarray(factor), out)
    return out


@compiled
def _sample(rows: Index, columns: Index, left: Reals, right: Reals, out: Floats) -> None:
    for e in range(len(out)):
        i, j, total = rows[e], columns[e], left.dtype.type(0)
        for k in range(left.shape[1]):
            total += left[i, k] * right[j, k]
        out[e] += total


@compiled
def _accumulate(target: Index, source: Index, entries: Floats, factor: Reals, out: Reals) -> None:
    if factor.shape[1] == 1:
        for e in range(len(entries)):
            out[target[e], 0] += entries[e] * factor[source[e], 0]
        return
    for e in range(len(entries)):
        i, j, weight = target[e], source[e], out.dtype.type(entries[e])
        for k in range(factor.shape[1]):
            out[i, k] += weight * factor[j, k]
