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
from convexmtl.reference.conic import Program, attempts, check_size

MAX_SIZE = 4_000_000  # entries of the dense matrices: the kernels, K, and the regression's features
_BLOCK = 1_000  # variances found at a time

Pairs = list[tuple[Floats, Floats]]


def solve_gp(problem: GPProblem, *, tol: float = 1e-6, max_size: float = MAX_SIZE) -> Posterior:
    """minimise ‖y − f at the observed entries‖² / noise + Σ_t ‖W_t‖²_F,  f = Σ_t Ψ_t W_t Φ_tᵀ

    where Ψ_t Ψ_tᵀ = A_t and Φ_t Φ_tᵀ = B_t. The minimiser f is the posterior mean, and
    coef = (y − f) / noise. `converged` says whether the residual of that coef is within `tol`.
    """
    tol = as_positive(tol, "tol")
    kernels = _dense_kernels(problem, max_size, with_features=True)
    root = _cholesky(problem, kernels)
    roots = [(_root(a), _root(b)) for a, b in kernels]
    unit = float(np.abs(problem.y).max()) or 1.0  # the solver's tolerances are absolute
    weights = [cp.Variable((psi.shape[1], phi.shape[1])) for psi, phi in roots]
    fitted = sum(
        cp.sum(cp.multiply(psi[problem.rows] @ w, phi[problem.cols]), axis=1) / np.sqrt(problem.noise)
        for (psi, phi), w in zip(roots, weights, strict=True)
    )
    error = cp.Variable(len(problem.y))
    fits = [fitted + error == problem.y / unit]
    objective = cp.Minimize(cp.sum_squares(error) + sum(map(cp.sum_squares, weights)))
    answers = list(Program(objective, fits, attempts("clarabel", [], max_size)).answers())
    if not answers:
        raise _too_little_noise(problem)

    scale = unit / np.sqrt(problem.noise)
    surface = sum(psi @ (scale * w.value) @ phi.T for (psi, phi), w in zip(roots, weights, strict=True))
    coef = unit * np.asarray(error.value) / problem.noise
    residual = float(np.linalg.norm((_system(problem, kernels) @ coef - problem.y) / unit))
    residual /= float(np.linalg.norm(problem.y / unit)) or 1.0
    if residual > tol:
        message = f"the reference solver reached a residual of {residual:.2g}, above tol={tol:g}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Posterior(
        problem=problem,
        coef=coef,
        residual=residual,
        converged=residual <= tol,
        n_iter=sum(n_iter for _, n_iter in answers),
        _mean=partial(_look_up, np.asarray(surface)),
        _variance=partial(_variance, problem, kernels, root),
    )


def log_marginal_likelihood(problem: GPProblem, *, max_size: float = MAX_SIZE) -> float:
    """log p(y) = −(yᵀ C⁻¹ y + log det C + n log 2π) / 2, for C = K + noise I."""
    root = _cholesky(problem, _dense_kernels(problem, max_size, with_features=False))
    fit = problem.y @ cho_solve((root, True), problem.y)
    return float(-(fit + 2 * np.log(np.diag(root)).sum() + len(problem.y) * np.log(2 * np.pi)) / 2)


def _look_up(surface: Floats, rows: Ints, cols: Ints) -> Floats:
    return surface[rows, cols]


def _variance(problem: GPProblem, kernels: Pairs, root: Floats, rows: Ints, cols: Ints) -> Floats:
    variance = np.asarray(sum(a[rows, rows] * b[cols, cols] for a, b in kernels))
    for start in range(0, len(rows), _BLOCK):
        run = slice(start, start + _BLOCK)
        half = solve_triangular(root, _covariance(problem, kernels, rows[run], cols[run]), lower=True)
        variance[run] -= np.sum(half**2, axis=0)
    return np.asarray(np.maximum(variance, 0))


def _covariance(problem: GPProblem, kernels: Pairs, rows: Ints, cols: Ints) -> Floats:
    """Between the observed entries and the given ones."""
    return np.asarray(sum(a[np.ix_(problem.rows, rows)] * b[np.ix_(problem.cols, cols)] for a, b in kernels))


def _system(problem: GPProblem, kernels: Pairs) -> Floats:
    return _covariance(problem, kernels, problem.rows, problem.cols) + problem.noise * np.eye(len(problem.y))


def _cholesky(problem: GPProblem, kernels: Pairs) -> Floats:
    try:
        return cholesky(_system(problem, kernels), lower=True)
    except np.linalg.LinAlgError:
        raise _too_little_noise(problem) from None


def _too_little_noise(problem: GPProblem) -> ValueError:
    return ValueError(f"noise={problem.noise:g} is too small beside the kernels for the reference solver")


def _dense_kernels(problem: GPProblem, max_size: float, *, with_features: bool) -> Pairs:
    """The kernels as arrays, unless they, K and perhaps the regression's features are too large."""
    if not isinstance(problem, GPProblem):
        raise TypeError(f"the first argument must be a GPProblem, not {type(problem).__name__}")
    size = len(problem.y) ** 2 + len(problem.kernels) * sum(side**2 for side in problem.shape)
    if with_features:
        size += len(problem.y) * sum(_width(a) * _width(b) for a, b in problem.kernels)
    check_size(size, max_size, counted="entries in its dense matrices", instead="fast.solve_gp")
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
