"""Factorisations of a block-diagonal matrix, block by block: QR, and whitening."""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.gram_schmidt import add_rows, orthonormalise, overlaps
from convexmtl.fast.linalg.jit import in_place

_DEPENDENT = 1e-26  # a column is dropped once this share of its squared length is left


def qr(a: Blocks) -> tuple[Blocks, Blocks]:
    """Qᵀ and R with A = QR and QᵀQ = I. Each block of R has as many rows as that of A has rank."""
    heights, widths = a.rows[1:] - a.rows[:-1], a.columns[1:] - a.columns[:-1]
    most = np.minimum(heights, widths)
    q, r, kept = np.empty(most @ heights), np.empty(most @ widths), np.zeros(len(a.rows), np.int64)
    q_size, r_size = _qr(a.values, heights, widths, q, r, kept, np.empty(most.max(initial=0)))
    return Blocks(q[:q_size], kept, a.rows), Blocks(r[:r_size], kept, a.columns)


def whitened(a: Blocks, variance: float, skipped: int = 0) -> tuple[Blocks, Blocks]:
    """L⁻¹ and L⁻¹A, where LLᵀ = I + variance BBᵀ and B is A without each block's last `skipped` columns.

    Gram-Schmidt on the rows of [√variance B, I] gives [√variance L⁻¹B, L⁻¹], and never forms the ill-conditioned BBᵀ.
    """
    heights, widths = a.rows[1:] - a.rows[:-1], a.columns[1:] - a.columns[:-1]
    inverse, white = np.empty(heights @ heights), np.empty(len(a.values))
    work = np.empty((heights * (heights + widths + 1)).max(initial=0))
    _whiten(a.values, heights, widths, math.sqrt(variance), skipped, inverse, white, work)
    return Blocks(inverse, a.rows, a.rows), Blocks(white, a.rows, a.columns)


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


@in_place
def _whiten(
    values: Floats,
    heights: Ints,
    widths: Ints,
    root: float,
    skipped: int,
    inverse: Floats,
    white: Floats,
    work: Floats,
) -> None:
    at = square_at = 0
    for t in range(len(heights)):
        m, d = heights[t], widths[t]
        own = d - skipped if root else 0
        block, stride = values[at:], own + m
        parts, rows = work[:m], work[m:]
        for i in range(m):
            given, row, out = block[i * d :], rows[i * stride : (i + 1) * stride], white[at + i * d :]
            lower, lower_out = row[own:], inverse[square_at + i * m :]
            coupled = False
            for k in range(own):
                row[k] = root * given[k]
                coupled |= row[k] != 0
            for k in range(m):
                lower[k] = k == i
            if (
                coupled
            ):  # a row that is 0 in B, as most are where only bases and offsets fill R, stays as it is
                overlaps(rows, stride, row[:own], parts[:i])
                orthonormalise(rows, stride, row[: min((own + i + 4) // 4 * 4, stride)], parts[:i], 0.0)
            for k in range(m):
                lower_out[k] = lower[k]
            scale = 1 / root
            for k in range(own):
                out[k] = scale * row[k]
            if own < d:
                rest, first = out[own:d], 0 if coupled else i
                for k in range(len(rest)):
                    rest[k] = 0.0
                add_rows(block[first * d + own :], d, 1.0, lower[first : i + 1], rest)
        at, square_at = at + m * d, square_at + m * m
