"""One solve, a path of them, and the alpha at which a path begins."""

import math
from collections.abc import Iterable
from functools import partial

import cvxpy as cp
import numpy as np

from convexmtl.core.norms import Constraint, Norm, Ridge, as_form, as_forms
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.reference.conic import MAX_SIZE, Program, attempts, check_program
from convexmtl.reference.conic_solver import ConicSolver
from convexmtl.reference.design_matrices import beside_design, weights_design
from convexmtl.reference.evaluation import dual_norm
from convexmtl.reference.formulation import norm_for
from convexmtl.reference.losses import implement
from convexmtl.reference.norms import implement_norm
from convexmtl.reference.primal import predictions


def solve(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alpha: float | None = None,
    radius: float | None = None,
    tol: float = 1e-6,
    solver: str = "auto",
    max_seconds: float | None = None,
    max_size: float = MAX_SIZE,
) -> Solution:
    """Minimise F + alpha ‖W‖, or F subject to ‖W‖ ≤ radius, to a relative gap of `tol`.

    `solver` is "scs", "clarabel", or "auto" for SCS and then whichever reaches the gap. A conic program of
    more than `max_size` numbers raises `TooLargeError`. If `max_seconds` comes first, the answer has
    `converged=False`, and a ConvergenceWarning states its gap.
    """
    form = as_form(alpha, radius)
    return ConicSolver(problem, norm_for(problem, norm), form, solver, max_size).solve(form, tol, max_seconds)


def path(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alphas: Iterable[float] | None = None,
    radii: Iterable[float] | None = None,
    n_alphas: int = 20,
    tol: float = 1e-6,
    solver: str = "auto",
    max_seconds: float | None = None,
    max_size: float = MAX_SIZE,
) -> list[Solution]:
    """`solve` at each alpha or radius in turn, compiled once. By default, `alpha_max` to 1/1000 of it."""
    norm = norm_for(problem, norm)
    top = _ridge_start if isinstance(norm, Ridge) else partial(alpha_max, norm=norm, max_size=max_size)
    forms = as_forms(alphas, radii, n_alphas, lambda: top(problem))
    if not forms:
        raise ValueError("a path needs at least one alpha or radius")
    compiled = ConicSolver(problem, norm, forms[0], solver, max_size)
    return [compiled.solve(form, tol, max_seconds) for form in forms]


def alpha_max(problem: Problem, norm: str | Norm = "scaled_latent", *, max_size: float = MAX_SIZE) -> float:
    """The least alpha that gives W = 0: the least dual norm of G over the optimal θ of the fit without W."""
    norm = norm_for(problem, norm)
    if isinstance(norm, Ridge):
        return math.inf
    null = ConicSolver(problem, Ridge(), Constraint(0.0), "auto", max_size)
    fit, loss, omega = null.solve(Constraint(0.0), 1e-8), implement(problem.loss), problem.row_weights
    theta, design = fit.dual.rows, weights_design(problem)
    at_corner = np.abs(predictions(problem, fit) - problem.y) <= 1e-7 * null.units.y
    largest = dual_norm((design.T @ (omega * theta)).reshape(problem.shape), norm, max_size=max_size)
    if not (loss.kinked and at_corner.any() and largest > 0):
        return largest

    # At a corner of the loss θ_i may move, as long as the intercept and the effects stay optimal.
    own = implement_norm(norm, problem.shape)
    check_program(own, max_size, problem)
    step = cp.Variable(len(theta))
    moved, (low, high) = theta + cp.multiply(at_corner, step), loss.domain(problem.y)
    size = own.dual_expression(design.T @ cp.multiply(omega / largest, moved))
    optimal = beside_design(null.units.problem).T @ cp.multiply(omega / omega.max(), moved - theta) == 0
    tries = attempts("auto", own.cone_sides(), max_size)
    for _ in Program(cp.Minimize(size), [low <= moved, moved <= high, optimal], tries).answers():
        return largest * float(size.value)
    return largest


def _ridge_start(problem: Problem) -> float:
    """Ridge never gives W = 0, so its path starts where it far outweighs the curvature of every task."""
    lengths = 1.0 if problem.x is None else np.sum(problem.x**2, axis=1)
    tasks = np.unique(problem.tasks, axis=0, return_inverse=True)[1].ravel()
    return 30 * float(np.bincount(tasks, problem.row_weights * lengths).max())
