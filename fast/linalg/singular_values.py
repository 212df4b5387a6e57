"""Singular values and vectors of a dense matrix, through the Gram matrix of its short side."""

import math

import numpy as np
from scipy.linalg import lapack

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.linalg.gram_schmidt import overlaps
from convexmtl.fast.linalg.jit import in_place
from convexmtl.fast.linalg.symmetric_eigen import eigh

_FEW_ROWS = 5  # BLAS pads so few rows to a whole panel, and takes several times as long
_CHOLESKY_FROM = 32  # the side from which Cholesky is much the quickest proof that a norm is below a bound


def wide(matrix: Reals) -> Reals:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def gram(a: Reals) -> Reals:
    """AAᵀ"""
    if len(a) > _FEW_ROWS or not a.flags.c_contiguous:
        return np.asarray(a.dot(a.T))
    out = np.empty((len(a), len(a)), a.dtype)
    _row_products(a.ravel(), a.shape[1], out)
    return out


def operator_norm(matrix: Reals, least: float = 0.0) -> float:
    """The largest singular value, which squaring does not harm; or `least` if that is more."""
    a = wide(matrix)
    return largest_root(np.asarray(gram(a), float), least) if a.size else least


def largest_root(products: Floats, least: float) -> float:
    """As `operator_norm`, from the lower triangle of the Gram matrix."""
    if least and len(products) >= _CHOLESKY_FROM:
        room = -products
        room.flat[:: len(products) + 1] += least**2
        if not lapack.dpotrf(room.T, clean=False, overwrite_a=True)[1]:
            return least
    return max(least, math.sqrt(max(np.linalg.eigvalsh(products)[-1], 0.0)))


def trace_norm(matrix: Floats) -> float:
    """Σ_j ‖q_jᵀ A‖ over the Gram eigenvectors: never below the trace norm, however inexact they are."""
    a = wide(matrix)
    rotated = eigh(gram(a))[1] @ a
    return float(np.sqrt(np.vecdot(rotated, rotated)).sum())


@in_place
def _row_products(rows: Reals, length: int, out: Reals) -> None:
    for i in range(len(out)):
        overlaps(rows, length, rows[i * length : (i + 1) * length], out[i, : i + 1])
        for j in range(i):
            out[j, i] = out[i, j]
