"""`solve`, and warm-started paths."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np

from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.norms import Form, Norm, as_form, as_forms, as_norm
from convexmtl.core.problem import Problem, as_problem
from convexmtl.core.solution import Solution
from convexmtl.fast.driver import Limits
from convexmtl.fast.solving import Solver
from convexmtl.fast.threshold import alpha_max, ridge_ceiling


def solve(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alpha: float | None = None,
    radius: float | None = None,
    tol: float = 1e-6,
    start: Solution | None = None,
    max_iter: int = 50_000,
    max_seconds: float | None = None,
    callback: Callable[[Solution], object] | None = None,
    method: str = "auto",
) -> Solution:
    """Minimise F + alpha ‖W‖, or F subject to ‖W‖ ≤ radius, to a relative duality gap of `tol`.

    `start` is an earlier solution with the same shape. `callback` gets the best Solution so far whenever the
    gap is measured. `method` is "admm", "factored", or "auto" to choose by size and sparsity. If `max_iter` or
    `max_seconds` comes first, the answer has `converged=False`, and a ConvergenceWarning states its gap.
    """
    forms = [as_form(alpha, radius)]
    return _in_turn(problem, norm, forms, start, (tol, max_iter, max_seconds), callback, method)[0]


def path(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alphas: Iterable[float] | None = None,
    radii: Iterable[float] | None = None,
    n_alphas: int = 20,
    tol: float = 1e-6,
    start: Solution | None = None,
    max_iter: int = 50_000,
    max_seconds: float | None = None,
    callback: Callable[[Solution], object] | None = None,
    method: str = "auto",
) -> list[Solution]:
    """One Solution for each of `alphas` or `radii`, in the order given, each started from the one before.

    With neither, `n_alphas` values fall geometrically from `alpha_max` to a thousandth of it.
    The limits hold for each solve.
    """
    forms = as_forms(alphas, radii, n_alphas, lambda: _top(problem, norm))
    return _in_turn(problem, norm, forms, start, (tol, max_iter, max_seconds), callback, method)


def _in_turn(
    problem: Problem,
    norm: str | Norm,
    forms: list[Form],
    start: Solution | None,
    limits: tuple[float, int, float | None],
    callback: Callable[[Solution], object] | None,
    method: str,
) -> list[Solution]:
    norm, (tol, max_iter, _) = as_norm(norm, as_problem(problem).shape), limits
    _check_start(start, problem)
    solver, solutions = Solver(problem, kept=1), []
    for form in forms:
        start = solver(norm, form, Limits.checked(*limits), start, callback, method)
        if not start.converged:
            limit = "max_iter" if start.n_iter >= max_iter else "max_seconds"
            message = (
                f"reached {limit} after {start.n_iter} iterations, with gap {start.gap:.2e} above tol {tol:g}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        solutions.append(start)
    return solutions


def _check_start(start: Solution | None, problem: Problem) -> None:
    if start is not None and not isinstance(start, Solution):
        raise TypeError(f"start must be a Solution, not {type(start).__name__}")
    if start is not None and (start.shape, start.task_shape) != (problem.shape, problem.task_shape):
        raise ValueError(f"start has W of shape {start.shape}, but this problem's is {problem.shape}")


def _top(problem: Problem, norm: str | Norm) -> float:
    top = alpha_max(problem, norm)
    return ridge_ceiling(problem) if top == np.inf else top
