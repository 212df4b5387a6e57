"""Subspace iteration: Q ← an orthonormal basis of AQ, which tends to the leading eigenvectors of a symmetric A."""

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.linalg.cg import Operator
from convexmtl.fast.linalg.gram_schmidt import orthonormalise, overlaps
from convexmtl.fast.linalg.jit import in_place

# Entries of a basis: a larger one leaves the cache, and Householder's blocked QR is quicker.
_LAPACK_FROM = 100_000


def subspace_iteration(times: Operator, basis: Reals, steps: int = 1) -> Floats:
    for _ in range(steps):
        basis = orthonormal(times(basis))
    return basis


def leading_span(times: Operator, side: int, width: int, steps: int) -> Floats:
    """Subspace iteration from a fixed random start."""
    start = np.random.default_rng(0).standard_normal((side, min(width, side)))
    return subspace_iteration(times, start, steps)


def orthonormal(columns: Reals) -> Floats:
    """The Q of a QR factorisation. Where a column depends on those before it, another direction takes its place."""
    if columns.size < _LAPACK_FROM:
        rows = np.array(columns.T, float, order="C")
        if _orthonormalise_all(rows.ravel(), len(columns), np.empty(len(rows))):
            return rows.T
    return np.asarray(np.linalg.qr(np.asarray(columns, float))[0])


@in_place
def _orthonormalise_all(rows: Floats, length: int, parts: Floats) -> bool:
    for i in range(len(parts)):
        row = rows[i * length : (i + 1) * length]
        overlaps(rows, length, row, parts[:i])
        if not orthonormalise(rows, length, row, parts[:i], 1e-30):
            return False
    return True
