"""The objective at a given point, in plain NumPy."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from convexmtl.core.arrays import Floats
from convexmtl.core.coefficients import Coefficients
from convexmtl.core.norms import Form, Norm, Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.reference.design_matrices import beside_design, beside_ridges
from convexmtl.reference.losses import implement
from convexmtl.reference.norms import implement_norm


def objective(problem: Problem, point: Coefficients, norm: Norm, form: Form) -> float:
    """F, plus the penalty if there is one."""
    value = problem.row_weights @ implement(problem.loss).value(predictions(problem, point), problem.y)
    for effect, beta in zip(problem.effects, point.effects, strict=True):
        value += effect.ridge * np.sum(beta**2) / 2
    if isinstance(form, Penalty):
        size = norm_at(point, norm)
        value += form.alpha * (size**2 / 2 if isinstance(norm, Ridge) else size)
    return float(value)


def predictions(problem: Problem, point: Coefficients) -> Floats:
    """z on the problem's rows, with the problem's own layout of the effects."""
    own = replace(point, effect_blocks=problem.effects, n_bases=problem.n_bases)
    return own.predict(problem.x, problem.tasks, bases=problem.bases, offset=problem.offset)


def norm_at(point: Coefficients, norm: Norm) -> float:
    """The sum of the norms of the point's parts, which is at least ‖W‖."""
    return implement_norm(norm, point.shape).at(point.parts)


def least_loss(problem: Problem) -> float:
    """Σ_i ω_i min_z ℓ(z, y_i), which is the lower bound at θ = 0."""
    least = implement(problem.loss).dual_value(np.zeros(len(problem.y)), problem.y)
    return float(problem.row_weights @ least)


def loss_at(problem: Problem, intercept: float) -> float:
    """How far F is above the least loss, with this intercept and nothing else."""
    values = implement(problem.loss).value(intercept + problem.offset, problem.y)
    return float(problem.row_weights @ values) - least_loss(problem)


def centre(problem: Problem) -> float:
    """A first guess at the intercept."""
    loss = implement(problem.loss)
    return loss.centre(problem.y, problem.offset, problem.row_weights) if problem.intercept else 0.0


def null_objective(problem: Problem) -> float:
    """F₀, the least F with W = 0, from the least loss, by L-BFGS. It only sets a floor under the gap's denominator."""
    loss, design, start = implement(problem.loss), beside_design(problem), centre(problem)
    ridges, least = beside_ridges(problem), least_loss(problem)
    height = loss_at(problem, start)
    width = np.abs(problem.y - problem.offset - start).max() if loss.degree else 1.0

    def value_and_slope(scaled: Floats) -> tuple[float, Floats]:
        beta = width * scaled
        z = start + problem.offset + design @ beta
        value = problem.row_weights @ loss.value(z, problem.y) + ridges @ beta**2 / 2 - least
        slope = ridges * beta - design.T @ (problem.row_weights * loss.negative_gradient(z, problem.y))
        return float(value / height), slope * width / height

    found = optimize.minimize(value_and_slope, np.zeros(len(ridges)), jac=True, method="L-BFGS-B", tol=1e-14)
    return float(height * found.fun)
