"""Posterior variances, prior − kᵀ (K + noise I)⁻¹ k, in three ways.

The way is fixed with the problem and never by the request, so a variance does not depend on its batch.
"""

import math
import warnings
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.errors import ConvergenceWarning, TooLargeError
from convexmtl.core.gp import Points
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Entries
from convexmtl.fast.gp.operator.explicit import covariances
from convexmtl.fast.gp.preconditioners.cholesky import MAX_FACTORED, Cholesky
from convexmtl.fast.gp.system import System
from convexmtl.fast.linalg.threads import MAX_THREADS, each

MAX_KEPT = 1_500_000_000  # numbers in the solutions for all samples: 6 GB
_RESIDUAL = 0.03  # of a draw's solve, in deviations of the noise: it moves a variance far less than sampling


class ExactVariance:
    """By a Cholesky factor for few observations, and otherwise by one solve for each distinct entry."""

    error = 0.0

    def __init__(self, system: System) -> None:
        self._system = system

    def __call__(self, points: Points) -> Floats:
        system, position = self._system, None
        if points[0].ndim == 1:
            wanted = Entries(points, system.entries.shape)
            points, position = wanted.cells.levels, wanted.cell_of
        variance = kernels.prior_variance(system.terms, points)
        for block, k in covariances(system.entries, system.terms, system.noise, points):
            variance[block] -= system.noise * self._explained(k)
        return np.maximum(variance if position is None else variance[position], 0)

    def _explained(self, k: Floats) -> Floats:
        if k.shape[1] <= MAX_FACTORED:
            half = solve_triangular(self._root, k.T, lower=True, check_finite=False)
            return np.asarray(np.einsum("ij,ij->j", half, half))
        x = checked_solve(self._system, k, 1e-8)
        # Stationary in x, so the solver's error enters squared.
        images = np.vstack([self._system.exact.system_times(row[None]) for row in x])
        return np.asarray(np.vecdot(x, 2 * k - images))

    @cached_property
    def _root(self) -> Floats:
        return Cholesky(self._system.entries, self._system.terms, self._system.noise).root


class SampledVariance:
    """Matheron's rule: the mean square of f − E[f | y], over draws of (f, y) from the prior with fixed seeds.

    Each variance is the true one times χ²(samples) / samples, so it is unbiased with relative standard
    deviation √(2 / samples); it is then capped at the prior. The solves are made on first use and kept;
    `rough` ones are unchecked, for tuning.
    """

    def __init__(self, system: System, samples: int, *, rough: bool = False) -> None:
        if not rough:  # so many solves repay a better preconditioner
            system = System(system.entries, system.terms, system.noise, effort=samples)
        self._system, self._samples, self._rough = system, samples, rough
        self.error = math.sqrt(2 / samples)

    def __call__(self, points: Points) -> Floats:
        system, solutions = self._system, self._solutions

        def sum_of_squares(seeds: range) -> Floats:
            total = np.zeros(len(points[0]))
            for seed in seeds:
                f = system.covariance.draw(np.random.default_rng(seed))
                mean = system.covariance.surfaces(solutions[seed, None])
                total += (f.at(points) - mean.at(points))[0] ** 2
            return total

        squares = sum(each(sum_of_squares, self._groups(MAX_THREADS)))
        variance = system.noise * squares / self._samples + system.covariance.undrawn(points)
        return np.minimum(variance, kernels.prior_variance(system.terms, points))

    @cached_property
    def _solutions(self) -> Reals:
        system = self._system
        if self._samples * len(system.entries) > MAX_KEPT:
            raise TooLargeError(
                f"{self._samples:,} samples of {len(system.entries):,} observations are past the limit of "
                f"{MAX_KEPT:,} numbers: use fewer samples"
            )
        solutions = np.empty((self._samples, len(system.entries)), system.covariance.dtype)

        def solve(seeds: range) -> None:
            draws = [system.covariance.draw_observed(np.random.default_rng(seed)) for seed in seeds]
            y = np.array(draws, dtype=np.float64)
            tol = _RESIDUAL / float(np.sqrt(np.mean(y**2)))
            solutions[seeds] = (
                system.estimate(y, 2 * _RESIDUAL) if self._rough else checked_solve(system, y, tol)
            )

        each(solve, self._groups(math.ceil(self._samples / system.batch_size)))
        return solutions

    def _groups(self, count: int) -> list[range]:
        return [range(first, self._samples, count) for first in range(min(count, self._samples))]


def checked_solve(system: System, rhs: Floats, tol: float) -> Floats:
    solved = system.solve(rhs, tol)
    if solved.residuals.max() > tol:
        reached = solved.residuals.max()
        message = f"variances or samples are inexact: CG reached a residual of {reached:.2g}, not {tol:.2g}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return solved.x
