"""Block-diagonal matrices with many small, unequal blocks: one per task, or per level of a mode."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.linalg.gram_schmidt import add_rows, dot, overlaps
from convexmtl.fast.linalg.jit import compiled, in_place

_KEPT, _PASSES = 1e-3, 3  # Gram-Schmidt is repeated if a pass leaves less than this share of a squared length
_BLAS_WORK = 300  # operations from which a product is worth a call to BLAS


@dataclass(frozen=True)
class Blocks:
    """Block t spans rows `rows[t]:rows[t + 1]` and columns `columns[t]:columns[t + 1]`.

    `values` holds the blocks one after another, each in C order.
    """

    values: Floats
    rows: Ints
    columns: Ints

    def times(self, v: Floats) -> Floats:
        """The product with a vector or a matrix."""
        return (_times if v.ndim == 1 else _times_matrix)(self.values, self.rows, self.columns, v)

    def transposed_times(self, v: Floats) -> Floats:
        if v.ndim > 1:
            return self.transposed().times(v)
        return _transposed_times(self.values, self.rows, self.columns, v)

    def compose(self, right: Blocks) -> Blocks:
        """The product with another block-diagonal matrix."""
        values = _compose(self.values, self.rows, self.columns, right.values, right.columns)
        return Blocks(values, self.rows, right.columns)

    def transposed(self) -> Blocks:
        return Blocks(_transposed(self.values, self.rows, self.columns), self.columns, self.rows)

    def grouped_times(self, v: Floats, groups: Ints, n_groups: int) -> Floats:
        """Column g is the product with those entries of v that are in group g."""
        return _grouped_times(self.values, self.rows, self.columns, v, groups, n_groups)

    def squares(self, less: Floats | None = None) -> Floats:
        """The diagonal of AᵀA, or of Aᵀ(I − less lessᵀ)A."""
        less = np.empty((self.rows[-1], 0)) if less is None else less
        return _squares(self.values, self.rows, self.columns, less)

    def sparse(self) -> csr_array:
        widths = np.diff(self.columns).repeat(np.diff(self.rows))
        at = starts(widths)
        indices = np.arange(at[-1]) + (self.columns[:-1].repeat(np.diff(self.rows)) - at[:-1]).repeat(widths)
        return csr_array((self.values.copy(), indices, at), (self.rows[-1], self.columns[-1]))

    def cholesky(self, variances: Floats) -> tuple[Blocks, Blocks, float]:
        """L⁻¹, L⁻¹A and log det LLᵀ, where LLᵀ = I + A diag(variances) Aᵀ."""
        heights, widths = np.diff(self.rows), np.diff(self.columns)
        inverse, white = np.zeros(heights @ heights), np.empty(len(self.values))
        work = np.empty((heights + widths).max(initial=0))
        log_det = _cholesky(self.values, self.rows, self.columns, variances, inverse, white, work)
        return Blocks(inverse, self.rows, self.rows), Blocks(white, self.rows, self.columns), log_det


def starts(counts: Ints) -> Ints:
    """Where each of some pieces begins when they are laid end to end, and where the last one ends."""
    return np.concatenate(([0], counts.cumsum()))


# The kernels index slices from zero: with offsets added to an index, the loops would not vectorise.


@compiled
def _times(values: Floats, rows: Ints, columns: Ints, v: Floats) -> Floats:
    out, at = np.empty(rows[-1]), 0
    for t in range(len(rows) - 1):
        piece = v[columns[t] : columns[t + 1]]
        for i in range(rows[t], rows[t + 1]):
            row, total = values[at : at + len(piece)], 0.0
            for j in range(len(piece)):
                total += row[j] * piece[j]
            out[i] = total
            at += len(piece)
    return out


@compiled
def _transposed_times(values: Floats, rows: Ints, columns: Ints, v: Floats) -> Floats:
    out, at = np.zeros(columns[-1]), 0
    for t in range(len(rows) - 1):
        piece = out[columns[t] : columns[t + 1]]
        for i in range(rows[t], rows[t + 1]):
            row, weight = values[at : at + len(piece)], v[i]
            for j in range(len(piece)):
                piece[j] += weight * row[j]
            at += len(piece)
    return out


@compiled
def _times_matrix(values: Floats, rows: Ints, columns: Ints, v: Floats) -> Floats:
    out, at = np.zeros((rows[-1], v.shape[1])), 0
    for t in range(len(rows) - 1):
        m, d = rows[t + 1] - rows[t], columns[t + 1] - columns[t]
        block = values[at : at + m * d].reshape(m, d)
        _multiply(block, v[columns[t] : columns[t + 1]], out[rows[t] : rows[t + 1]])
        at += m * d
    return out


@compiled
def _transposed(values: Floats, rows: Ints, columns: Ints) -> Floats:
    out, at = np.empty(len(values)), 0
    for t in range(len(rows) - 1):
        m, d = rows[t + 1] - rows[t], columns[t + 1] - columns[t]
        for i in range(m):
            for j in range(d):
                out[at + j * m + i] = values[at + i * d + j]
        at += m * d
    return out


@compiled
def _compose(values: Floats, rows: Ints, inner: Ints, right: Floats, columns: Ints) -> Floats:
    size = at = right_at = out_at = 0
    for t in range(len(rows) - 1):
        size += (rows[t + 1] - rows[t]) * (columns[t + 1] - columns[t])
    out = np.zeros(size)
    for t in range(len(rows) - 1):
        m, k, d = rows[t + 1] - rows[t], inner[t + 1] - inner[t], columns[t + 1] - columns[t]
        a, b = values[at : at + m * k].reshape(m, k), right[right_at : right_at + k * d].reshape(k, d)
        _multiply(a, b, out[out_at : out_at + m * d].reshape(m, d))
        at, right_at, out_at = at + m * k, right_at + k * d, out_at + m * d
    return out


@compiled
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    """Into an `out` of zeros."""
    if left.size * right.shape[1] > _BLAS_WORK and left.size > 1:
        np.dot(left, right, out)
        return
    for i in range(len(left)):
        for k in range(len(right)):
            weight = left[i, k]
            for j in range(right.shape[1]):
                out[i, j] += weight * right[k, j]


@compiled
def _grouped_times(
    values: Floats, rows: Ints, columns: Ints, v: Floats, groups: Ints, n_groups: int
) -> Floats:
    out, at = np.zeros((rows[-1], n_groups)), 0
    for t in range(len(rows) - 1):
        piece, group = v[columns[t] : columns[t + 1]], groups[columns[t] : columns[t + 1]]
        for i in range(rows[t], rows[t + 1]):
            row = values[at : at + len(piece)]
            for j in range(len(piece)):
                out[i, np.uint64(group[j])] += row[j] * piece[j]
            at += len(piece)
    return out


@compiled
def _squares(values: Floats, rows: Ints, columns: Ints, less: Floats) -> Floats:
    out, at = np.zeros(columns[-1]), 0
    for t in range(len(rows) - 1):
        m, d = rows[t + 1] - rows[t], columns[t + 1] - columns[t]
        a, own, piece = values[at : at + m * d].reshape(m, d), less[rows[t] : rows[t + 1]], out[columns[t] :]
        at += m * d
        for i in range(m):
            for j in range(d):
                piece[j] += a[i, j] ** 2
        if m * own.size > 10 * _BLAS_WORK:
            image = np.dot(np.dot(own, own.T), a)
            for i in range(m):
                for j in range(d):
                    piece[j] -= a[i, j] * image[i, j]
        elif own.size:
            for i in range(m):
                for h in range(i + 1):
                    overlap = 0.0
                    for k in range(less.shape[1]):
                        overlap += own[i, k] * own[h, k]
                    overlap *= 1 + (h < i)
                    for j in range(d):
                        piece[j] -= overlap * a[i, j] * a[h, j]
    return out


@in_place
def _cholesky(
    values: Floats, rows: Ints, columns: Ints, variances: Floats, inverse: Floats, white: Floats, work: Floats
) -> float:
    """Gram-Schmidt on the rows of [A, I], weighing A's columns by the variances, gives [L⁻¹A, L⁻¹].

    It never forms AΘAᵀ, whose rounding would drown the I.
    """
    at, square_at, log_det = 0, 0, 0.0
    for t in range(len(rows) - 1):
        m, d = rows[t + 1] - rows[t], columns[t + 1] - columns[t]
        own, scaled, left, right = variances[columns[t] :], work[:d], white[at:], inverse[square_at:]
        for i in range(m):
            given, row = values[at + i * d :], left[i * d :][:d]
            unit, parts = right[i * m :][:i], work[d:][:i]
            for k in range(d):
                row[k], scaled[k] = given[k], -given[k] * own[k]
            length = 1 - dot(row, scaled)
            for again in range(_PASSES if i and length > 1 else 0):
                overlaps(left, d, scaled, parts)
                if again:
                    overlaps(right, m, unit, parts, True)
                add_rows(left, d, 1.0, parts, row)
                add_rows(right, m, 1.0, parts, unit)
                for k in range(d):
                    scaled[k] = -row[k] * own[k]
                before, length = length, 1 + dot(unit, unit) - dot(row, scaled)
                if length > _KEPT * before:
                    break
            right[i * m + i] = scale = 1 / np.sqrt(length)
            for k in range(d):
                row[k] *= scale
            for k in range(i):
                unit[k] *= scale
            log_det += np.log(length)
        at, square_at = at + m * d, square_at + m * m
    return log_det
