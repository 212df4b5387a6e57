"""Check any answer from its primal and dual points alone, with no conic solve."""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.problem import Problem
from convexmtl.core.solution import GAP_FLOOR, Dual, Solution, relative_gap
from convexmtl.core.tensors import Dense, Factored
from convexmtl.reference import primal
from convexmtl.reference.dual import lower_bound
from convexmtl.reference.formulation import norm_for
from convexmtl.reference.singular_values import FAILURE_PROBABILITY, SLACK

PRIMAL_ROUNDING = 1e-9  # the share of the radius by which a point may exceed it
DUAL_ROUNDING = 1e-6  # the share of a dual point that may be cut off to make it feasible


@dataclass(frozen=True)
class Certificate:
    """lower_bound ≤ optimum ≤ objective. `violation` is how far ‖W‖ exceeds the radius."""

    objective: float
    lower_bound: float
    gap: float
    violation: float
    failure_probability: float


def certify(problem: Problem, solution: Solution) -> Certificate:
    """Recompute the objective, lower bound and gap of `solution`, at any size.

    Only rounding is forgiven. A W outside the constraint has an infinite objective and gap. A dual point
    outside its feasible set proves nothing, which leaves the bound at θ = 0 that every problem has.
    """
    _check(problem, solution)
    objective, violation = primal.objective(problem, solution, solution.norm, solution.form), 0.0
    if solution.radius is not None:
        violation = max(primal.norm_at(solution, solution.norm) - solution.radius, 0.0)
        if violation > PRIMAL_ROUNDING * solution.radius:
            objective = math.inf

    # Once built, `weights` is what a reader sees, so it must still be the sum of the parts.
    if "weights" in vars(solution) and not np.array_equal(solution.weights, replace(solution).weights):
        objective = math.inf

    given = np.asarray(solution.dual)
    bound = lower_bound(problem, solution.norm, solution.form, Dual(given, _split(solution)))
    bound.check(problem, objective)
    moved, mass = (problem.row_weights @ np.abs(rows) for rows in (bound.dual.rows - given, given))
    feasible = moved <= (DUAL_ROUNDING + SLACK * bound.random) * mass
    lower = max(bound.value if feasible else -math.inf, primal.least_loss(problem))
    return Certificate(
        objective, lower, gap(problem, objective, lower), violation, FAILURE_PROBABILITY * bound.random
    )


def gap(problem: Problem, objective: float, lower: float) -> float:
    """(objective − lower) / max(objective, 1e-6 F₀). Where F₀ is 0: 0 if the objective is too, else 1."""
    if not math.isfinite(objective):
        return math.inf
    objective, lower = (each - primal.least_loss(problem) for each in (objective, lower))
    if problem.perfect_intercept() is not None:
        return float(objective > 1e-9 * (primal.loss_at(problem, 0.0) or 1.0))
    ceiling = primal.loss_at(problem, primal.centre(problem))  # ≥ F₀, so a larger objective needs no F₀
    null = ceiling if objective >= GAP_FLOOR * ceiling else primal.null_objective(problem)
    return relative_gap(objective, lower, null)


def _split(solution: Solution) -> dict[int, Floats] | None:
    return solution.dual.split if isinstance(solution.dual, Dual) else None


def _check(problem: Problem, solution: Solution) -> None:
    """Refuse an answer to a problem of another shape, and one that holds NaN or infinity."""
    if not isinstance(solution, Solution):
        raise TypeError(f"certify takes a Solution, not {type(solution).__name__}; audit.judge takes weights")
    norm_for(problem, solution.norm)
    tensors = [solution, *solution.parts, *(_split(solution) or {}).values()]
    for name, found, wanted in (
        ("W of shape", {tensor.shape for tensor in tensors}, {problem.shape}),
        ("a dual point of shape", np.shape(solution.dual), problem.y.shape),
        ("effects", [b.shape for b in solution.effects], [e.shape(problem.shape) for e in problem.effects]),
        ("the intercept", solution.intercept, solution.intercept if problem.intercept else 0),
    ):
        if found != wanted:
            raise ValueError(f"the solution has {name} {found}, but the problem needs {wanted}")
    arrays = [np.asarray(solution.dual), *(_split(solution) or {}).values()]
    for part in solution.parts:
        arrays += [part.array] if isinstance(part, Dense) else [part.left, part.singular_values, part.right]
        if isinstance(part, Factored) and part.columns is not None and (np.diff(part.columns) <= 0).any():
            raise ValueError("the columns of a factored part must ascend")
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("the solution holds NaN or infinity")
