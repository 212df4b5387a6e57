"""From a `GPProblem` to its posterior."""

import warnings
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, Ints, as_floats, as_integer, as_positive
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.gp import GPProblem, Points, Posterior
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Entries
from convexmtl.fast.gp.operator.kronecker_sum import KroneckerSum
from convexmtl.fast.gp.operator.surface import Surfaces
from convexmtl.fast.gp.preconditioners.cholesky import MAX_FACTORED
from convexmtl.fast.gp.system import MAX_ITER, System
from convexmtl.fast.gp.variance import ExactVariance, SampledVariance, checked_solve


def solve_gp(
    problem: GPProblem,
    *,
    tol: float = 1e-6,
    start: Posterior | ArrayLike | None = None,
    max_iter: int = MAX_ITER,
    variance: str = "auto",
    samples: int = 128,
) -> Posterior:
    """coef = (K + diag(noise))⁻¹ y to the relative residual `tol`, by preconditioned conjugate gradients.

    `start` is an earlier posterior or its coef; one that is within `tol` costs a single product.
    `variance` is "exact", "sampled" (from `samples` draws, to
    a relative standard deviation of √(2 / samples)), or "auto": exact up to 4,000 observations.
    """
    if not isinstance(problem, GPProblem):
        raise TypeError(f"solve_gp needs a GPProblem, not {type(problem).__name__}")
    tol, samples = as_positive(tol, "tol"), as_integer(samples, "samples", least=1)
    max_iter = as_integer(max_iter, "max_iter", least=0)
    if variance not in ("auto", "exact", "sampled"):
        raise ValueError(f"variance must be 'auto', 'exact' or 'sampled', not {variance!r}")
    coef = np.zeros(len(problem.y)) if start is None else _as_coef(start, len(problem.y))

    noise = problem.noise if isinstance(problem.noise, float) else 1 / float(np.mean(1 / problem.noise))
    entries, terms = _as_grid(problem, problem.x, problem.tasks)
    entries = entries.weighted(np.asarray(noise / problem.noise))
    system = System(entries, terms, noise)
    x = entries.unwhiten(noise * coef[None])
    solved = system.solve(entries.whiten(problem.y[None]), tol, None if start is None else x, max_iter)
    if solved.n_iter or not problem.y.any():  # a start that is good enough keeps its last bits
        coef = entries.whiten(solved.x[0]) / noise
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
    surface = system.exact.surfaces(entries.unwhiten(noise * coef[None]))
    return Posterior(
        problem=problem,
        coef=coef,
        residual=residual,
        converged=residual <= tol,
        n_iter=solved.n_iter,
        variance_error=variances.error,
        _mean=partial(_mean, surface),
        _variance=variances,
        _sample=partial(_sample, problem, system, tol),
    )


def _as_grid(problem: GPProblem, x: Floats | None, tasks: Ints) -> tuple[Entries, list[Term]]:
    """The problem's kernels on these rows. Features become a first mode, whose levels are the rows."""
    terms = [tuple(map(kernels.compact, term)) for term in problem.kernels]
    if x is None:
        return Entries([*tasks.T], problem.task_shape), terms
    linear = kernels.between_rows(x, [term[0] for term in terms])
    entries = Entries([np.arange(len(x)), *tasks.T], (len(x), *problem.task_shape))
    return entries, [(first, *term[1:]) for first, term in zip(linear, terms, strict=True)]


def _mean(surface: Surfaces, points: Points) -> Floats:
    return np.asarray(surface.at(points)[0])


def _sample(
    problem: GPProblem, system: System, tol: float, points: Points, n_samples: int, rng: np.random.Generator
) -> Floats:
    """Matheron's rule: f + E[f | y − f − ε], for f and ε drawn from the prior."""
    n, entries = len(problem.y), system.entries
    x = None if problem.x is None else np.vstack([problem.x, points[0]])
    tasks = np.vstack([problem.tasks, np.column_stack(points[-len(problem.task_shape) :])])
    prior = KroneckerSum(*_as_grid(problem, x, tasks), 1.0, np.float64)
    samples = np.empty((n_samples, len(tasks) - n))
    for sample in samples:
        f = prior.draw(rng).add_observed(np.zeros((1, len(tasks))))
        rhs = entries.whiten(problem.y - f[:, :n]) - np.sqrt(system.noise) * rng.standard_normal(n)
        sample[:] = f[0, n:] + system.exact.surfaces(checked_solve(system, rhs, tol)).at(points)[0]
    return samples


def _as_coef(start: Posterior | ArrayLike, n_observations: int) -> Floats:
    coef = as_floats(start.coef if isinstance(start, Posterior) else start, "start", 1)
    if len(coef) != n_observations:
        raise ValueError(f"start has {len(coef)} coefficients, but y has {n_observations}")
    return coef
