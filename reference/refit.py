"""The best intercept and effects beside a given W."""

import math

import cvxpy as cp

from convexmtl.core.arrays import Floats
from convexmtl.core.problem import Problem
from convexmtl.reference.conic import MAX_SIZE, Program, attempts
from convexmtl.reference.design_matrices import beside_design, beside_ridges, weights_design
from convexmtl.reference.losses import implement
from convexmtl.reference.primal import least_loss
from convexmtl.reference.rescaling import Rescaling


def least_fit(problem: Problem, weights: Floats) -> float:
    """The least F over the intercept and effects, with W fixed. There is no matrix cone, so no size limit."""
    units = Rescaling(problem)
    loss, omega, y = implement(units.problem.loss), problem.row_weights, units.problem.y
    z = weights_design(problem) @ weights.ravel() / units.y + units.problem.offset
    least = float(omega @ loss.value(z, y))
    if least_loss(units.problem) < least < math.inf and (problem.intercept or problem.effects):
        design, ridges = beside_design(units.problem), beside_ridges(units.problem)
        beta = cp.Variable(len(ridges))
        fit = omega @ loss.expression(z + design @ beta, y) + ridges @ cp.square(beta) / 2
        for _ in Program(cp.Minimize(len(y) * fit), [], attempts("clarabel", [], MAX_SIZE)).answers():
            least = min(least, float(fit.value))
    return units.objective * least
