"""Each problem in CVXPY, as on paper."""

import math
from dataclasses import dataclass

import cvxpy as cp

from convexmtl.core.norms import Norm, Penalty, Ridge, as_form, as_norm
from convexmtl.core.problem import Problem, as_problem
from convexmtl.reference.conic import MAX_SIZE, check_program
from convexmtl.reference.design_matrices import effect_designs, weights_design
from convexmtl.reference.losses import implement
from convexmtl.reference.norms import implement_norm


@dataclass(frozen=True)
class Formulation:
    """`cvxpy.Problem(objective, constraints)` is the problem; add your own terms or constraints first."""

    objective: cp.Minimize
    constraints: list[cp.Constraint]
    weights: cp.Expression  # of W's shape
    intercept: cp.Expression
    effects: tuple[cp.Expression, ...]
    level: cp.Parameter  # alpha or the radius; a new value needs no new compilation
    components: dict[int, cp.Expression]  # of a latent norm, by mode
    rows: cp.Constraint  # defines z; its multipliers are the dual point
    copies: dict[int, cp.Constraint]  # one W per mode of an overlapped norm; their multipliers are the split


def formulate(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alpha: float | None = None,
    radius: float | None = None,
    max_size: float = MAX_SIZE,
) -> Formulation:
    """Minimise F + alpha ‖W‖, or F subject to ‖W‖ ≤ radius, in the data's own units."""
    norm, form, shape = norm_for(problem, norm), as_form(alpha, radius), problem.shape
    own = implement_norm(norm, shape)
    check_program(own, max_size, problem)
    w = cp.Variable(math.prod(shape))
    z = cp.Variable(len(problem.y))
    intercept = cp.Variable() if problem.intercept else cp.Constant(0.0)
    prediction = weights_design(problem) @ w + intercept + problem.offset
    fit = problem.row_weights @ implement(problem.loss).expression(z, problem.y)
    effects = []
    for effect, design in zip(problem.effects, effect_designs(problem), strict=True):
        beta = cp.Variable(design.shape[1])
        prediction += design @ beta
        fit += effect.ridge * cp.sum_squares(beta) / 2
        effects.append(cp.reshape(beta, effect.shape(shape), order="C"))

    stated, rows = own.statement(w), z == prediction
    level = cp.Parameter(nonneg=True, value=form.alpha if isinstance(form, Penalty) else form.radius)
    if isinstance(form, Penalty):
        penalty = cp.sum_squares(w) / 2 if isinstance(norm, Ridge) else stated.size
        objective, constraints = cp.Minimize(fit + level * penalty), [rows, *stated.ties]
    else:
        objective, constraints = cp.Minimize(fit), [rows, *stated.ties, stated.size <= level]
    components = {mode: cp.reshape(piece, shape, order="C") for mode, piece in stated.components.items()}
    weights = cp.reshape(w, shape, order="C")
    return Formulation(
        objective, constraints, weights, intercept, tuple(effects), level, components, rows, stated.copies
    )


def norm_for(problem: Problem, norm: str | Norm) -> Norm:
    return as_norm(norm, as_problem(problem).shape)
