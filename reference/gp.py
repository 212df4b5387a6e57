"""The Gaussian process as on the slides: its mean by bilinear ridge regression, its variance by Cholesky."""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from convexmtl.core.arrays import Floats, Ints, as_positive
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.gp import GPProblem, Posterior
from convexmtl.core.kernels import Diagonal, Kernel, LowRank
from convexmtl.reference.limits import check_size

MAX_SIZE = 4_000_000  # entries of the dense matrices: the kernels, K, and the regression's features

Pairs = list[tuple[Floats, Floats]]


def solve_gp(problem: GPProblem, *, tol: float = 1e-6, max_size: float = MAX_SIZE) -> Posterior:
    """minimise ‖y − f at the observed entries‖² / noise + Σ_t ‖W_t‖²_F,  f = Σ_t Ψ_t W_t Φ_tᵀ

    where Ψ_t Ψ_tᵀ = A_t and Φ_t Φ_tᵀ = B_t. The minimiser f is the posterior mean, and
    coef = (y − f) / noise. `converged` says whether the residual of that coef is within `tol`.
    """
    tol = as_positive(tol, "tol")
    widths = sum(_width(a) * _width(b) for a, b in problem.kernels)
    _check(problem, len(problem.y) * widths, max_size)
    kernels = _dense_kernels(problem)
    roots = [(_root(a), _root(b)) for a, b in kernels]
    unit = float(np.abs(problem.y).max()) or 1.0  # the solver's tolerances are absolute
    weights = [cp.Variable((psi.shape[1], phi.shape[1])) for psi, phi in roots]
    fitted = sum(
        cp.sum(cp.multiply(psi[problem.rows] @ w, phi[problem.cols]), axis=1) / np.sqrt(problem.noise)
        for (psi, phi), w in zip(roots, weights, strict=True)
    )
    error = cp.Variable(len(problem.y))
    fits = [fitted + error == problem.y / unit]
    program = cp.Problem(cp.Minimize(cp.sum_squares(error) + sum(map(cp.sum_squares, weights))), fits)
    program.solve(solver="CLARABEL", tol_feas=1e-12, tol_gap_abs=1e-12, tol_gap_rel=1e-12)

    scale = unit / np.sqrt(problem.noise)
    surface = sum(psi @ (scale * w.value) @ phi.T for (psi, phi), w in zip(roots, weights, strict=True))
    coef = unit * np.asarray(error.value) / problem.noise
    system = _system(problem, kernels)
    residual = float(np.linalg.norm((system @ coef - problem.y) / unit))
    residual /= float(np.linalg.norm(problem.y / unit)) or 1.0
    if residual > tol:
        message = f"the reference solver reached a residual of {residual:.2g}, above tol={tol:g}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Posterior(
        problem=problem,
        coef=coef,
        residual=residual,
        converged=residual <= tol,
        n_iter=program.solver_stats.num_iters or 0,
        _mean=partial(_look_up, np.asarray(surface)),
        _variance=partial(_variance, problem, kernels, cholesky(system, lower=True)),
    )


def log_marginal_likelihood(problem: GPProblem, *, max_size: float = MAX_SIZE) -> float:
    """log p(y) = −(yᵀ C⁻¹ y + log det C + n log 2π) / 2, for C = K + noise I."""
    _check(problem, 0, max_size)
    root = cholesky(_system(problem, _dense_kernels(problem)), lower=True)
    fit = problem.y @ cho_solve((root, True), problem.y)
    return float(-(fit + 2 * np.log(np.diag(root)).sum() + len(problem.y) * np.log(2 * np.pi)) / 2)


def _look_up(surface: Floats, rows: Ints, cols: Ints) -> Floats:
    return surface[rows, cols]


def _variance(problem: GPProblem, kernels: Pairs, root: Floats, rows: Ints, cols: Ints) -> Floats:
    prior = sum(a[rows, rows] * b[cols, cols] for a, b in kernels)
    explained = solve_triangular(root, _covariance(problem, kernels, rows, cols), lower=True) ** 2
    return np.asarray(np.maximum(prior - explained.sum(axis=0), 0))


def _covariance(problem: GPProblem, kernels: Pairs, rows: Ints, cols: Ints) -> Floats:
    """Between the observed entries and the given ones."""
    return np.asarray(sum(a[np.ix_(problem.rows, rows)] * b[np.ix_(problem.cols, cols)] for a, b in kernels))


def _system(problem: GPProblem, kernels: Pairs) -> Floats:
    return _covariance(problem, kernels, problem.rows, problem.cols) + problem.noise * np.eye(len(problem.y))


def _dense_kernels(problem: GPProblem) -> Pairs:
    return [(_dense(a), _dense(b)) for a, b in problem.kernels]


def _dense(kernel: Kernel) -> Floats:
    if isinstance(kernel, LowRank):
        return kernel.factor * kernel.weights @ kernel.factor.T
    return np.diag(kernel.values) if isinstance(kernel, Diagonal) else kernel


def _root(kernel: Floats) -> Floats:
    """Ψ with Ψ Ψᵀ = kernel, without the directions in which the kernel is zero up to rounding."""
    values, vectors = np.linalg.eigh(kernel)
    rank = max(1, int((values > 1e-15 * values[-1]).sum()))
    return np.asarray(vectors[:, -rank:] * np.sqrt(np.maximum(values[-rank:], 0)))


def _width(kernel: Kernel) -> int:
    return min(kernel.factor.shape) if isinstance(kernel, LowRank) else len(kernel)


def _check(problem: GPProblem, n_features: int, max_size: float) -> None:
    size = len(problem.y) ** 2 + len(problem.kernels) * sum(side**2 for side in problem.shape) + n_features
    check_size(size, max_size, counted="entries in its dense matrices", instead="fast.solve_gp")
