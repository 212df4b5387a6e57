"""Posterior variances, prior − kᵀ (K + noise I)⁻¹ k, in three ways.

The way is fixed with the problem and never by the request, so a variance does not depend on its batch.
"""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.fast.gp import kernels
from convexmtl.fast.gp.covariance import independent_terms
from convexmtl.fast.gp.loops import Reals
from convexmtl.fast.gp.system import System

MAX_FACTORED = 4_000  # observations up to which a Cholesky factor is the cheapest way: 128 MB
_BLOCK = 2**21  # covariances built at a time


class ExactVariance:
    """By a Cholesky factor for few observations, and otherwise by one solve for each distinct entry."""

    error = 0.0

    def __init__(self, system: System) -> None:
        self._system = system

    def __call__(self, rows: Ints, cols: Ints) -> Floats:
        width = self._system.entries.shape[1]
        distinct, position = np.unique(rows * width + cols, return_inverse=True)
        rows, cols = np.divmod(distinct, width)
        variance = kernels.prior_variance(self._system.terms, rows, cols)
        for block, k in self._covariances(rows, cols):
            variance[block] -= self._system.noise * self._explained(k)
        return np.maximum(variance, 0)[position]

    def _explained(self, k: Floats) -> Floats:
        if k.shape[1] <= MAX_FACTORED:
            half = solve_triangular(self._root, k.T, lower=True, check_finite=False)
            return np.asarray(np.einsum("ij,ij->j", half, half))
        x = _solve(self._system, k, 1e-8)
        # Stationary in x, so the solver's error enters squared.
        return np.asarray(np.vecdot(x, 2 * k - self._system.exact.system_times(x)))

    @cached_property
    def _root(self) -> Floats:
        matrix = np.eye(len(self._system.entries))
        for block, k in self._covariances(*self._system.entries.levels):
            matrix[block] += k
        try:
            return np.asarray(cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False))
        except np.linalg.LinAlgError:
            raise ValueError("the noise is below the kernels' rounding error: use a larger noise") from None

    def _covariances(self, rows: Ints, cols: Ints) -> Iterator[tuple[slice, Floats]]:
        """Runs of the given entries, each with its covariance with the observed ones, over the noise."""
        seen_rows, seen_cols = self._system.entries.levels
        step = max(1, _BLOCK // max(len(seen_rows), self._system.covariance.workspace))
        for start in range(0, len(rows), step):
            run = slice(start, start + step)
            k = sum(
                kernels.block(a, rows[run], seen_rows) * kernels.block(b, cols[run], seen_cols)
                for a, b in self._system.terms
            )
            yield run, np.asarray(k / self._system.noise)


class SampledVariance:
    """The mean square of f − E[f | y], over draws of (f, y) from the prior with fixed seeds.

    Each variance is the true one times χ²(samples) / samples, so it is unbiased with relative standard
    deviation √(2 / samples); it is then capped at the prior. The solves are made on first use and kept.
    """

    def __init__(self, system: System, samples: int) -> None:
        self._system, self._samples = system, samples
        self.error = math.sqrt(2 / samples)

    def __call__(self, rows: Ints, cols: Ints) -> Floats:
        system, squares = self._system, np.zeros(len(rows))
        for seed, x in enumerate(self._solutions):
            f = system.covariance.draw(np.random.default_rng(seed))
            squares += (f.at(rows, cols) - system.covariance.surfaces(x[None]).at(rows, cols))[0] ** 2
        variance = system.noise * squares / self._samples
        if independent := independent_terms(system.terms):
            variance += (system.entries.find(rows, cols) < 0) * kernels.prior_variance(
                independent, rows, cols
            )
        return np.minimum(variance, kernels.prior_variance(system.terms, rows, cols))

    @cached_property
    def _solutions(self) -> Reals:
        system = self._system
        solutions = np.empty((self._samples, len(system.entries)), system.covariance.dtype)
        for first in range(0, self._samples, system.batch_size):
            seeds = range(self._samples)[first : first + system.batch_size]
            y = np.array(
                [system.covariance.draw_observed(np.random.default_rng(seed)) for seed in seeds], float
            )
            # A residual of 2 % of the noise moves a variance far less than sampling does.
            solutions[seeds] = _solve(system, y, 0.02 / float(np.sqrt(np.mean(y**2))))
        return solutions


def _solve(system: System, rhs: Floats, tol: float) -> Floats:
    solved = system.solve(rhs, tol)
    if solved.residuals.max() > tol:
        message = (
            f"variances are inexact: CG reached a residual of {solved.residuals.max():.2g}, not {tol:.2g}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return solved.x
