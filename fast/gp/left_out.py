"""A small Gaussian process by Cholesky, with the error on each observation when it is left out.

coef = C⁻¹ y,    y_i − E[y_i | the other y] = coef_i / (C⁻¹)_ii
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri

from convexmtl.core.arrays import Floats
from convexmtl.core.gp import GPProblem
from convexmtl.fast.gp import kernel_algebra


class LeftOut(NamedTuple):
    coef: Floats
    errors: Floats
    residual: float  # ‖C coef − y‖ / ‖y‖


def leave_one_out(problem: GPProblem) -> LeftOut:
    """For a problem on entries, few enough for C to be written out."""
    levels, y = problem.points(None, problem.tasks), problem.y
    covariance = np.diag(np.broadcast_to(problem.noise, y.shape))
    for term in problem.kernels:
        covariance += math.prod(map(kernel_algebra.block, term, levels, levels, strict=True))
    half, _ = dtrtri(cholesky(covariance.T, lower=True, check_finite=False), lower=True, overwrite_c=True)
    coef = half.T @ (half @ y)
    residual = np.linalg.norm(covariance @ coef - y) / (np.linalg.norm(y) or 1.0)
    return LeftOut(coef, coef / np.einsum("ij,ij->j", half, half), float(residual))
