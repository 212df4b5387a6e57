"""The rank-revealing QR factorisation of a block-diagonal matrix, by Gram-Schmidt on each block's columns."""

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.gram_schmidt import add_rows, orthonormalise
from convexmtl.fast.linalg.jit import in_place

_DEPENDENT = 1e-26  # a column is dropped once this share of its squared length is left


def qr(a: Blocks) -> tuple[Blocks, Blocks]:
    """Qᵀ and R with A = QR and QᵀQ = I. Each block of R has as many rows as that of A has rank."""
    heights, widths = a.rows[1:] - a.rows[:-1], a.columns[1:] - a.columns[:-1]
    most = np.minimum(heights, widths)
    q, r, kept = np.empty(most @ heights), np.empty(most @ widths), np.zeros(len(a.rows), np.int64)
    q_size, r_size = _qr(a.values, heights, widths, q, r, kept, np.empty(most.max(initial=0)))
    return Blocks(q[:q_size], kept, a.rows), Blocks(r[:r_size], kept, a.columns)


@in_place
def _qr(
    values: Floats, heights: Ints, widths: Ints, q: Floats, r: Floats, kept: Ints, work: Floats
) -> tuple[int, int]:
    at = q_at = r_at = 0
    for t in range(len(heights)):
        n, d, rank = heights[t], widths[t], 0
        block, basis, factor = values[at:], q[q_at:], r[r_at:]
        for j in range(d):
            if rank == n:
                break
            column = basis[rank * n : (rank + 1) * n]
            for i in range(n):
                column[i] = block[i * d + j]
            for i in range(rank):
                work[i] = factor[i * d + j]
            if orthonormalise(basis, n, column, work[:rank], _DEPENDENT):
                row = factor[rank * d : (rank + 1) * d]
                for k in range(d):
                    row[k] = 0.0
                first = max(d - (d - j + 3) // 4 * 4, 0)  # the row is 0 before j; whole fours vectorise
                add_rows(block[first:], d, 1.0, column, row[first:])
                rank += 1
        kept[t + 1] = kept[t] + rank
        at, q_at, r_at = at + n * d, q_at + rank * n, r_at + rank * d
    return q_at, r_at
