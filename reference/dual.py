"""The lower bound that a dual point proves, in plain NumPy.

D(θ) = −Σ_i ω_i (ℓ*(−θ_i) + θ_i offset_i) − Σ_b ‖Σ_i ω_i θ_i ∂z_i/∂β_b‖² / (2 ridge_b) − h*(G)

where G = Σ_i ω_i θ_i ∂z_i/∂W, and h is the penalty or the constraint.
"""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Constraint, Form, Norm, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Dual, check_weak_duality
from convexmtl.reference.design_matrices import effect_designs, gradient
from convexmtl.reference.losses import implement
from convexmtl.reference.norms import implement_norm


@dataclass(frozen=True)
class Bound:
    value: float
    dual: Dual  # the feasible point that proves it
    random: bool  # whether an operator norm was bounded from a random start

    def check(self, problem: Problem, objective: float) -> None:
        """Raise if a feasible point's `objective` contradicts this bound."""
        sizes = np.abs(self.dual.rows) * (np.abs(problem.y) + np.abs(problem.offset))
        if not implement(problem.loss).degree:  # such a loss is a difference of terms of the size of y
            sizes += np.abs(problem.y)
        check_weak_duality(objective, self.value, float(problem.row_weights @ sizes))


def lower_bound(problem: Problem, norm: Norm, form: Form, dual: Dual) -> Bound:
    """D at `dual`, once that is made feasible."""
    loss, omega = implement(problem.loss), problem.row_weights
    theta = np.clip(dual.rows, *loss.domain(problem.y))
    if problem.intercept:
        theta = _balanced(theta, omega)
    size, random = implement_norm(norm, problem.shape).dual_at(*gradient(problem, theta), dual.split)
    shrink, conjugate = 1.0, 0.0
    if isinstance(form, Constraint):
        conjugate = form.radius * size
    elif isinstance(norm, Ridge):
        conjugate = size**2 / (2 * form.alpha)
    elif size > form.alpha:
        shrink = form.alpha / size
    theta = shrink * theta
    value = omega @ (loss.dual_value(theta, problem.y) - theta * problem.offset) - conjugate
    for effect, design in zip(problem.effects, effect_designs(problem), strict=True):
        value -= np.sum((design.T @ (omega * theta)) ** 2) / (2 * effect.ridge)
    split = dual.split and {mode: shrink * tensor for mode, tensor in dual.split.items()}
    return Bound(float(value), Dual(theta, split), random)


def _balanced(theta: Floats, omega: Floats) -> Floats:
    """θ with Σ ω θ = 0. Shrinking the heavier sign stays in every loss's domain; centring would not."""
    up, down = omega @ np.maximum(theta, 0), omega @ np.maximum(-theta, 0)
    if up == down:
        return theta
    return np.where((theta > 0) == (up > down), theta * min(up, down) / max(up, down), theta)
