"""The objective at a given point, in plain NumPy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Latent, Norm, Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.core.tensors import Factored, Part
from convexmtl.reference.design import beside_design, beside_ridges
from convexmtl.reference.losses import implement
from convexmtl.reference.spectra import singular_values


def objective(problem: Problem, point: Solution) -> float:
    """F, plus the penalty if there is one."""
    z = replace(point, effect_blocks=problem.effects).predict(problem.x, problem.tasks)
    value = problem.row_weights @ implement(problem.loss).value(z, problem.y)
    for effect, beta in zip(problem.effects, point.effects, strict=True):
        value += effect.ridge * np.sum(beta**2) / 2
    if isinstance(point.form, Penalty):
        size = norm_at(point.parts, point.norm)
        value += point.form.alpha * (size**2 / 2 if isinstance(point.norm, Ridge) else size)
    return float(value)


def norm_at(parts: Sequence[Part], norm: Norm) -> float:
    """The sum of the parts' norms, which is at least ‖W‖. A latent part pays for its own mode alone."""
    total = 0.0
    for part in parts:
        if isinstance(norm, Ridge):
            total += float(np.linalg.norm(singular_values(part, 0)))
        elif not isinstance(norm, Latent):
            total += sum(c * singular_values(part, mode).sum() for mode, c in norm.mode_weights.items())
        elif isinstance(part, Factored) and part.mode in norm.mode_weights:
            total += norm.mode_weights[part.mode] * singular_values(part, part.mode).sum()
        else:
            raise ValueError("each part under a latent norm must be factored along one of the norm's modes")
    return float(total)


def is_trivial(problem: Problem) -> bool:
    """Whether F₀ is 0: every target that counts is 0, or all are equal and the intercept can meet them."""
    y = problem.y[problem.row_weights > 0]
    return bool(np.all(y == (y[0] if problem.intercept else 0)))


def loss_at(problem: Problem, z: float) -> float:
    """Σ_i ω_i ℓ(z, y_i), for one z in every row."""
    return float(problem.row_weights @ implement(problem.loss).value(np.full(len(problem.y), z), problem.y))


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
