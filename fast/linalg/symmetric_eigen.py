"""Eigenvalues and eigenvectors of a symmetric matrix: Householder's reduction, then the QL algorithm.

ADMM decomposes a small Gram matrix for each mode at every iteration. At those sizes LAPACK's blocking and its
divide and conquer cost twice the time.
"""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.linalg.gram_schmidt import dot, overlaps
from convexmtl.fast.linalg.jit import in_place

_LAPACK_FROM = 140  # the side from which LAPACK is the quicker
_ROUNDING = 1e-16  # of the trace: a smaller coupling counts as 0
_MOST_SHIFTS = 60  # for one eigenvalue; two are usual, and NaN would never end


def eigh(gram: Reals) -> tuple[Floats, Floats]:
    """The descending eigenvalues of a Gram matrix, which may be overwritten; and its eigenvectors as rows."""
    n, gram = len(gram), np.asarray(gram, float)
    if n >= _LAPACK_FROM:
        values, vectors = np.linalg.eigh(gram)
        return values[::-1].clip(0), vectors.T[::-1].copy()
    values, rows = np.empty(n), np.empty((n, n))
    if n:
        _diagonalise(gram.ravel(), values, rows, np.empty(2 * n))
    return values, rows


@in_place
def _diagonalise(a: Floats, d: Floats, rows: Floats, work: Floats) -> None:
    n = len(d)
    e, p = work[:n], work[n:]
    trace = 1e-300
    for i in range(n):
        trace += a[i * n + i]
    scale = 1 / trace
    for k in range(len(a)):
        a[k] *= scale

    # Reflection i is I − v vᵀ. It clears row i but for the coupling e[i − 1], and v takes that row's place.
    e[n - 1] = 0.0
    for i in range(n - 1, 0, -1):
        v = a[i * n : i * n + i]
        length = math.sqrt(dot(v, v))
        e[i - 1] = -math.copysign(length, v[i - 1])
        v[i - 1] -= e[i - 1]
        scale = 1 / math.sqrt(length * abs(v[i - 1])) if length > _ROUNDING**2 else 0.0
        for k in range(i):
            v[k] *= scale
        overlaps(a, n, v, p[:i])
        half = dot(p, v) / 2
        for k in range(i):
            p[k] -= half * v[k]
        for j in range(i):
            row, vj, pj = a[j * n :], v[j], p[j]
            for k in range(i):
                row[k] -= vj * p[k] + pj * v[k]
    for i in range(n):
        d[i] = a[i * n + i]
        for k in range(n):
            rows[i, k] = k == i
    for i in range(1, n):
        v = a[i * n : i * n + i]
        for j in range(i):
            p[j] = dot(rows[j], v)
        for j in range(i):
            pj = p[j]
            for k in range(i):
                rows[j, k] -= pj * v[k]

    # QL with Wilkinson's implicit shift: plane rotations chase the bulge from `last` up to `first`.
    for first in range(n):
        for _ in range(_MOST_SHIFTS):
            last = first
            while abs(e[last]) > _ROUNDING:
                last += 1
            if last == first:
                break
            g = (d[first + 1] - d[first]) / (2 * e[first])
            g = d[last] - d[first] + e[first] / (g + math.copysign(math.sqrt(g * g + 1), g))
            s, c, shift = 1.0, 1.0, 0.0
            for i in range(last - 1, first - 1, -1):
                f, b = s * e[i], c * e[i]
                r = e[i + 1] = math.sqrt(f * f + g * g)
                s, c = (f / r, g / r) if r > 0 else (0.0, 1.0)
                g = d[i + 1] - shift
                r = (d[i] - g) * s + 2 * c * b
                shift = s * r
                d[i + 1], g = g + shift, c * r - b
                upper, lower = rows[i], rows[i + 1]
                for k in range(n):
                    upper[k], lower[k] = c * upper[k] - s * lower[k], s * upper[k] + c * lower[k]
            d[first], e[first], e[last] = d[first] - shift, g, 0.0

    for i in range(n):
        top = i
        for j in range(i + 1, n):
            if d[j] > d[top]:
                top = j
        d[top], d[i] = d[i], trace * max(d[top], 0.0)
        for k in range(n):
            rows[i, k], rows[top, k] = rows[top, k], rows[i, k]
