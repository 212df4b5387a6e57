"""From a `GPProblem` to its posterior."""

import warnings
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, Ints, as_floats, as_integer, as_positive
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.gp import GPProblem, Posterior
from convexmtl.fast.gp.covariance import check_workspace
from convexmtl.fast.gp.entries import Entries
from convexmtl.fast.gp.explicit import MAX_FACTORED
from convexmtl.fast.gp.kernels import compact
from convexmtl.fast.gp.surface import Surfaces
from convexmtl.fast.gp.system import MAX_ITER, System
from convexmtl.fast.gp.variance import ExactVariance, SampledVariance


def solve_gp(
    problem: GPProblem,
    *,
    tol: float = 1e-6,
    start: Posterior | ArrayLike | None = None,
    max_iter: int = MAX_ITER,
    variance: str = "auto",
    samples: int = 128,
) -> Posterior:
    """coef = (K + noise I)⁻¹ y to the relative residual `tol`, by preconditioned conjugate gradients.

    `start` is an earlier posterior or its coef. `variance` is "exact", "sampled" (from `samples` draws, to
    a relative standard deviation of √(2 / samples)), or "auto": exact up to 4,000 observations.
    """
    if not isinstance(problem, GPProblem):
        raise TypeError(f"solve_gp needs a GPProblem, not {type(problem).__name__}")
    tol, samples = as_positive(tol, "tol"), as_integer(samples, "samples", least=1)
    max_iter = as_integer(max_iter, "max_iter", least=0)
    if variance not in ("auto", "exact", "sampled"):
        raise ValueError(f"variance must be 'auto', 'exact' or 'sampled', not {variance!r}")
    coef = np.zeros(len(problem.y)) if start is None else _as_coef(start, len(problem.y))
    terms = [(compact(a), compact(b)) for a, b in problem.kernels]
    check_workspace(terms, problem.shape)

    system = System(Entries(problem.rows, problem.cols, problem.shape), terms, problem.noise)
    solved = system.solve(
        problem.y[None], tol, None if start is None else problem.noise * coef[None], max_iter
    )
    if solved.n_iter or not problem.y.any():  # a start that is good enough keeps its last bits
        coef = solved.x[0] / problem.noise
    residual = float(solved.residuals[0])
    if residual > tol:
        warnings.warn(
            f"CG stopped after {solved.n_iter:,} iterations at a residual of {residual:.2g}, "
            f"above tol={tol:g}: "
            + ("raise max_iter" if solved.n_iter >= max_iter else "rounding allows no less at this noise"),
            ConvergenceWarning,
            stacklevel=2,
        )
    exact = variance == "exact" or (variance == "auto" and len(problem.y) <= MAX_FACTORED)
    variances = ExactVariance(system) if exact else SampledVariance(system, samples)
    return Posterior(
        problem=problem,
        coef=coef,
        residual=residual,
        converged=residual <= tol,
        n_iter=solved.n_iter,
        variance_error=variances.error,
        _mean=partial(_mean, system.exact.surfaces(problem.noise * coef[None])),
        _variance=variances,
    )


def _mean(surface: Surfaces, rows: Ints, cols: Ints) -> Floats:
    return np.asarray(surface.at(rows, cols)[0])


def _as_coef(start: Posterior | ArrayLike, n_observations: int) -> Floats:
    coef = as_floats(start.coef if isinstance(start, Posterior) else start, "start", 1)
    if len(coef) != n_observations:
        raise ValueError(f"start has {len(coef)} coefficients, but y has {n_observations}")
    return coef
