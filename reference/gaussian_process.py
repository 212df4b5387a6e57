"""The Gaussian process as on the slides: its mean by multilinear ridge regression, its variance by Cholesky."""

import math
import warnings
from functools import partial, reduce

import cvxpy as cp
import numpy as np
from scipy.linalg import cho_solve, cholesky, khatri_rao, solve_triangular

from convexmtl.core.arrays import Floats, Reals, as_positive
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.gp import GPProblem, Points, Posterior
from convexmtl.core.kernels import Diagonal, Kernel, LowRank
from convexmtl.reference.conic import Program, attempts, check_size

MAX_SIZE = 4_000_000  # entries of the dense matrices: the kernels, K, and the regression's features
_BLOCK = 1_000  # means or variances found at a time

type Terms = list[list[Floats]]


def solve_gp(problem: GPProblem, *, tol: float = 1e-6, max_size: float = MAX_SIZE) -> Posterior:
    """minimise Σ_e (y_e − f_e)² / noise_e + Σ_t ‖G_t‖²_F,  W = Σ_t G_t ×₀ Ψ_t ×₁ Φ_t …

    where Ψ_t Ψ_tᵀ = A_t, Φ_t Φ_tᵀ = B_t, and so on. The minimiser f is the posterior mean, and
    coef = (y − f) / noise. `converged` says whether the residual of that coef is within `tol`.
    """
    tol = as_positive(tol, "tol")
    kernels = _dense_kernels(problem, max_size, with_features=True)
    root, roots = _cholesky(problem, kernels), [[_root(kernel) for kernel in term] for term in kernels]
    deviations = np.sqrt(np.broadcast_to(problem.noise, problem.y.shape))
    unit = float(np.abs(problem.y / deviations).max()) or 1.0  # the solver's tolerances are absolute
    design = _features(roots, _observed(problem)) / deviations[:, None]
    weights, error = cp.Variable(design.shape[1]), cp.Variable(len(problem.y))
    fits = [design @ weights + error == problem.y / deviations / unit]
    objective = cp.Minimize(cp.sum_squares(error) + cp.sum_squares(weights))
    answers = list(Program(objective, fits, attempts("clarabel", [], max_size)).answers())
    if not answers:
        raise _too_little_noise(problem)

    coef, size = unit * np.asarray(error.value) / deviations, float(np.abs(problem.y).max()) or 1.0
    residual = float(np.linalg.norm((_system(problem, kernels) @ coef - problem.y) / size))
    residual /= float(np.linalg.norm(problem.y / size)) or 1.0
    if residual > tol:
        message = f"the reference solver reached a residual of {residual:.2g}, above tol={tol:g}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Posterior(
        problem=problem,
        coef=coef,
        residual=residual,
        converged=residual <= tol,
        n_iter=sum(n_iter for _, n_iter in answers),
        _mean=partial(_mean, roots, unit * np.asarray(weights.value)),
        _variance=partial(_variance, problem, kernels, root),
        _sample=partial(_sample, problem, kernels, root),
    )


def log_marginal_likelihood(problem: GPProblem, *, max_size: float = MAX_SIZE) -> float:
    """log p(y) = −(yᵀ C⁻¹ y + log det C + n log 2π) / 2, for C = K + diag(noise)."""
    root = _cholesky(problem, _dense_kernels(problem, max_size, with_features=False))
    fit = problem.y @ cho_solve((root, True), problem.y)
    return float(-(fit + 2 * np.log(np.diag(root)).sum() + len(problem.y) * np.log(2 * np.pi)) / 2)


def _mean(roots: Terms, weights: Floats, points: Points) -> Floats:
    return np.concatenate([_features(roots, some) @ weights for some in _blocks(points)])


def _variance(problem: GPProblem, kernels: Terms, root: Floats, points: Points) -> Floats:
    variances = [_conditional(problem, kernels, root, some).diagonal() for some in _blocks(points)]
    return np.asarray(np.maximum(np.concatenate(variances), 0))


def _sample(
    problem: GPProblem, kernels: Terms, root: Floats, points: Points, n_samples: int, rng: np.random.Generator
) -> Floats:
    mean = _covariance(kernels, points, _observed(problem)) @ cho_solve((root, True), problem.y)
    spread = _root(_conditional(problem, kernels, root, points))
    return np.asarray(mean + rng.standard_normal((n_samples, spread.shape[1])) @ spread.T)


def _conditional(problem: GPProblem, kernels: Terms, root: Floats, points: Points) -> Floats:
    """The covariance of f at the points, given y."""
    half = solve_triangular(root, _covariance(kernels, _observed(problem), points), lower=True)
    return np.asarray(_covariance(kernels, points, points) - half.T @ half)


def _features(roots: Terms, points: Points) -> Floats:
    """For each point, the Kronecker product of its rows of a term's roots; the terms side by side."""
    return np.hstack(
        [reduce(khatri_rao, [each.T for each in map(_rows, term, points, strict=True)]).T for term in roots]
    )


def _covariance(kernels: Terms, first: Points, second: Points) -> Floats:
    def between(kernel: Floats, a: Floats, b: Floats) -> Floats:
        return _rows(_rows(kernel, b).T, a)

    return np.asarray(sum(math.prod(map(between, term, first, second, strict=True)) for term in kernels))


def _rows(matrix: Floats, where: Reals) -> Floats:
    """A level picks its row, and a row of features combines them."""
    return np.asarray(matrix[where] if where.ndim == 1 else where @ matrix)


def _observed(problem: GPProblem) -> Points:
    return problem.points(problem.x, problem.tasks)


def _blocks(points: Points) -> list[Points]:
    starts = range(0, max(len(points[0]), 1), _BLOCK)
    return [[each[start : start + _BLOCK] for each in points] for start in starts]


def _system(problem: GPProblem, kernels: Terms) -> Floats:
    return _covariance(kernels, _observed(problem), _observed(problem)) + problem.noise * np.eye(
        len(problem.y)
    )


def _cholesky(problem: GPProblem, kernels: Terms) -> Floats:
    try:
        return cholesky(_system(problem, kernels), lower=True)
    except np.linalg.LinAlgError:
        raise _too_little_noise(problem) from None


def _too_little_noise(problem: GPProblem) -> ValueError:
    return ValueError(
        f"noise={np.min(problem.noise):g} is too small beside the kernels for the reference solver"
    )


def _dense_kernels(problem: GPProblem, max_size: float, *, with_features: bool) -> Terms:
    """The kernels as arrays, unless they, K and perhaps the regression's features are too large."""
    if not isinstance(problem, GPProblem):
        raise TypeError(f"the first argument must be a GPProblem, not {type(problem).__name__}")
    size = len(problem.y) ** 2 + len(problem.kernels) * sum(side**2 for side in problem.shape)
    if with_features:
        size += len(problem.y) * sum(math.prod(map(_width, term)) for term in problem.kernels)
    check_size(size, max_size, counted="entries in its dense matrices", instead="fast.solve_gp")
    return [[_dense(kernel) for kernel in term] for term in problem.kernels]


def _dense(kernel: Kernel) -> Floats:
    if isinstance(kernel, LowRank):
        return kernel.factor * kernel.weights @ kernel.factor.T
    return np.diag(kernel.values) if isinstance(kernel, Diagonal) else kernel


def _root(kernel: Floats) -> Floats:
    """Ψ with Ψ Ψᵀ = kernel, without the directions in which the kernel is zero up to rounding."""
    values, vectors = np.linalg.eigh(kernel)
    rank = max(1, int((values > 1e-15 * len(values) * values[-1]).sum()))
    return np.asarray(vectors[:, -rank:] * np.sqrt(np.maximum(values[-rank:], 0)))


def _width(kernel: Kernel) -> int:
    return min(kernel.factor.shape) if isinstance(kernel, LowRank) else len(kernel)
