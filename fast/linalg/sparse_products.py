"""S R for a sparse S, and L Rᵀ at its entries. The first axis of `values`, `left` and `out` runs over a batch.

Row i of S has the entries starts[i] ≤ e < starts[i + 1], in the columns others[e], with their values at order[e].
`scatter` and `gather` visit the rows first ≤ i < last, so that `over_rows` can share them among threads.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from convexmtl.core.arrays import Ints, Reals
from convexmtl.fast.linalg.jit import compiled
from convexmtl.fast.linalg.threads import MAX_THREADS, each

_PIECE = 2**24  # multiply-adds that repay starting a thread


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Reals:
    """An empty array that starts on a cache line. Rows that all do are a third faster to loop over."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def padded(matrix: Reals) -> Reals:
    """An aligned copy, widened with zeros to whole cache lines unless it is narrower than one."""
    width, line = matrix.shape[1], 64 // matrix.itemsize
    out = aligned((len(matrix), width + -width % line * (width > line)), matrix.dtype)
    out[:, :width], out[:, width:] = matrix, 0
    return out


def frozen(array: Reals) -> Reals:
    """A read-only view in C order, so that a loop is compiled for one kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def over_rows(
    loop: Callable[..., None], starts: Ints, order: Ints, others: Ints, given: Reals, right: Reals, out: Reals
) -> None:
    """Run `scatter` or `gather` on all rows, in pieces of equal work if there is enough for threads."""
    given, right = frozen(given), frozen(right)
    if (n_pieces := min(len(given) * len(order) * right.shape[1] // _PIECE, MAX_THREADS)) < 2:
        return loop(0, len(starts) - 1, starts, order, others, given, right, out)
    edges = [0, *np.searchsorted(starts, np.arange(1, n_pieces) * len(order) // n_pieces), len(starts) - 1]
    each(lambda span: loop(*span, starts, order, others, given, right, out), list(pairwise(edges)))
    return None


@compiled
def scatter(
    first: int, last: int, starts: Ints, order: Ints, others: Ints, values: Reals, right: Reals, out: Reals
) -> None:
    """out[b, i] = Σ_e values[b, order[e]] right[others[e]], over starts[i] ≤ e < starts[i + 1]."""
    for b in range(len(values)):
        v = values[b]
        for i in range(first, last):
            total = out[b, i]
            total[:] = 0
            e, stop = starts[i], starts[i + 1]
            while e + 4 <= stop:  # four entries share each load and store of the total
                v0, v1, v2, v3 = v[order[e]], v[order[e + 1]], v[order[e + 2]], v[order[e + 3]]
                r0, r1 = right[others[e]], right[others[e + 1]]
                r2, r3 = right[others[e + 2]], right[others[e + 3]]
                for j in range(len(total)):
                    total[j] += v0 * r0[j] + v1 * r1[j] + v2 * r2[j] + v3 * r3[j]
                e += 4
            for odd in range(e, stop):
                v0, r0 = v[order[odd]], right[others[odd]]
                for j in range(len(total)):
                    total[j] += v0 * r0[j]


@compiled
def push(starts: Ints, order: Ints, others: Ints, values: Reals, right: Reals, out: Reals) -> None:
    """out[b, others[e]] = Σ values[b, order[e]] right[i], which reads `right` in order."""
    out[:] = 0
    for b in range(len(values)):
        for i in range(len(starts) - 1):
            row = right[i]
            for e in range(starts[i], starts[i + 1]):
                total, v = out[b, others[e]], values[b, order[e]]
                for j in range(len(row)):
                    total[j] += v * row[j]


@compiled
def gather(
    first: int, last: int, starts: Ints, order: Ints, others: Ints, left: Reals, right: Reals, out: Reals
) -> None:
    """out[b, order[e]] += left[b, i] · right[others[e]], for starts[i] ≤ e < starts[i + 1]."""
    zero = np.zeros(1, out.dtype)[0]
    for b in range(len(out)):
        v = out[b]
        for i in range(first, last):
            row = left[b, i]
            e, stop = starts[i], starts[i + 1]
            while e + 4 <= stop:  # four entries share each load of the row
                r0, r1 = right[others[e]], right[others[e + 1]]
                r2, r3 = right[others[e + 2]], right[others[e + 3]]
                s0 = s1 = s2 = s3 = zero
                for j in range(len(row)):
                    s0 += row[j] * r0[j]
                    s1 += row[j] * r1[j]
                    s2 += row[j] * r2[j]
                    s3 += row[j] * r3[j]
                v[order[e]] += s0
                v[order[e + 1]] += s1
                v[order[e + 2]] += s2
                v[order[e + 3]] += s3
                e += 4
            for odd in range(e, stop):
                r0, s0 = right[others[odd]], zero
                for j in range(len(row)):
                    s0 += row[j] * r0[j]
                v[order[odd]] += s0


@compiled
def gather_each(levels: Ints, others: Ints, left: Reals, right: Reals) -> Reals:
    """out[b, e] = left[b, levels[e]] · right[others[e]]. Each entry is summed in the same order."""
    out = np.zeros((len(left), len(levels)), left.dtype)
    for b in range(len(out)):
        for e in range(len(levels)):
            row, other, total = left[b, levels[e]], right[others[e]], out[b, e]
            for j in range(len(row)):
                total += row[j] * other[j]
            out[b, e] = total
    return out
