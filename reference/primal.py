"""The objective at a given point, in plain NumPy."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.reference.design import beside_design, beside_ridges
from convexmtl.reference.losses import implement
from convexmtl.reference.norms import implement_norm


def objective(problem: Problem, point: Solution) -> float:
    """F, plus the penalty if there is one."""
    z = replace(point, effect_blocks=problem.effects).predict(problem.x, problem.tasks)
    value = problem.row_weights @ implement(problem.loss).value(z, problem.y)
    for effect, beta in zip(problem.effects, point.effects, strict=True):
        value += effect.ridge * np.sum(beta**2) / 2
    if isinstance(point.form, Penalty):
        size = norm_at(point)
        value += point.form.alpha * (size**2 / 2 if isinstance(point.norm, Ridge) else size)
    return float(value)


def norm_at(point: Solution) -> float:
    """The sum of the norms of the point's parts, which is at least ‖W‖."""
    return implement_norm(point.norm, point.shape).at(point.parts)


def is_trivial(problem: Problem) -> bool:
    """Whether F₀ is 0: every target that counts is 0, or all are equal and the intercept can meet them."""
    y = problem.y[problem.row_weights > 0]
    return bool(np.all(y == (y[0] if problem.intercept else 0)))


def loss_at(problem: Problem, z: float) -> float:
    """Σ_i ω_i ℓ(z, y_i), for one z in every row."""
    return float(problem.row_weights @ implement(problem.loss).value(z, problem.y))


def centre(problem: Problem) -> float:
    """A first guess at the intercept."""
    return float(problem.row_weights @ problem.y) if problem.intercept else 0.0


def null_objective(problem: Problem) -> float:
    """F₀, the least F with W = 0, by L-BFGS. It only sets a floor under the gap's denominator."""
    loss, design, start = implement(problem.loss), beside_design(problem), centre(problem)
    ridges = beside_ridges(problem)
    height, width = loss_at(problem, start), np.abs(problem.y - start).max()

    def value_and_slope(scaled: Floats) -> tuple[float, Floats]:
        beta = width * scaled
        z = start + design @ beta
        value = problem.row_weights @ loss.value(z, problem.y) + ridges @ beta**2 / 2
        slope = ridges * beta - design.T @ (problem.row_weights * loss.pull(z, problem.y))
        return value / height, slope * width / height

    found = optimize.minimize(value_and_slope, np.zeros(len(ridges)), jac=True, method="L-BFGS-B", tol=1e-14)
    return float(height * found.fun)
