"""Singular values and vectors of a dense matrix, through the Gram matrix of its short side."""

import math

import numpy as np
from scipy.linalg import lapack

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.linalg.symmetric_eigen import eigh

_CHOLESKY_FROM = (
    24  # the side from which a Cholesky factor shows much the quickest that a norm is below a bound
)


def wide(matrix: Reals) -> Reals:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def operator_norm(matrix: Reals, least: float = 0.0) -> float:
    """The largest singular value, which squaring does not harm; or `least` if that is more."""
    a = wide(matrix)
    return largest_root(np.asarray(a @ a.T, float), least) if a.size else least


def largest_root(gram: Floats, least: float) -> float:
    """As `operator_norm`, from the lower triangle of the Gram matrix."""
    if least and len(gram) >= _CHOLESKY_FROM:
        room = -gram
        room.flat[:: len(gram) + 1] += least**2
        if not lapack.dpotrf(room.T, clean=False, overwrite_a=True)[1]:
            return least
    return max(least, math.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0)))


def trace_norm(matrix: Floats) -> float:
    """Σ_j ‖q_jᵀ A‖ over the Gram eigenvectors: never below the trace norm, however inexact they are."""
    a = wide(matrix)
    rotated = eigh(a @ a.T)[1] @ a
    return float(np.sqrt(np.vecdot(rotated, rotated)).sum())
