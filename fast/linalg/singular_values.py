"""Singular values of an unfolding, through the Gram matrix of its short side."""

import numpy as np

from convexmtl.core.arrays import Floats


def short(matrix: Floats) -> Floats:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def operator_norm(matrix: Floats) -> float:
    """The largest singular value, which squaring does not harm."""
    wide = short(matrix)
    return float(np.sqrt(np.linalg.eigvalsh(wide @ wide.T)[-1].clip(0))) if wide.size else 0.0


def trace_norm(matrix: Floats) -> float:
    """Σ_j ‖q_jᵀ A‖ over the Gram eigenvectors: never below the trace norm, however inexact they are."""
    wide = short(matrix)
    rotated = np.linalg.eigh(wide @ wide.T)[1].T @ wide
    return float(np.sqrt(np.einsum("ij,ij->i", rotated, rotated)).sum())
