"""Where a path starts: `alpha_max`, the dual norm of G at the null model, which is the least alpha with W = 0."""

import copy
import math

import numpy as np

from convexmtl.core.norms import Latent, Norm, Ridge, as_norm
from convexmtl.core.problem import Problem, as_problem
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.admm.least_squares import factoriser
from convexmtl.fast.admm.proposals import admm_steps
from convexmtl.fast.admm.start import at_zero
from convexmtl.fast.certificate import balanced
from convexmtl.fast.driver import Limits
from convexmtl.fast.factored import operator_norm
from convexmtl.fast.factored.sparse_unfolding import SparseUnfolding
from convexmtl.fast.losses import PiecewiseLinear
from convexmtl.fast.method_choice import is_sparse, plan, simplest
from convexmtl.fast.norms import dual_norm
from convexmtl.fast.null_model import NullModel, null_model
from convexmtl.fast.penalties import Ball

_ROUNDING = 1e-13  # G is 0 if no entry is above this share of its Cauchy-Schwarz bound
_KINK_LIMITS = Limits(tol=1e-11, max_iter=3_000)
_KINK_TOL, _KINK_CHECK = 1e-4, 10  # the search over the kinks ends at this gap, which it measures this often
_ON_KINK = 1e-8  # of F₀: a row this near a kink counts as on it
# θ sums to 0 this closely before it is balanced, which then hardly moves it off its interval.
_BALANCED = 1e-7
_RIDGE_CEILING = 30  # W is then within 3 % of a first gradient step


def alpha_max(problem: Problem, norm: str | Norm = "scaled_latent", *, tol: float = 1e-6) -> float:
    """The least alpha that gives W = 0; infinite for ridge.

    For the overlapped norm it is an upper bound within a share `tol`. Where rows lie on a kink of the absolute or
    hinge loss it is an upper bound too: as a rule within 1e-4, but with effects it may be looser.
    """
    norm = simplest(as_norm(norm, as_problem(problem).shape), problem.shape)
    if isinstance(norm, Ridge):
        return np.inf
    sparse = isinstance(norm, Latent) and is_sparse(problem)
    if not sparse:
        plan(problem, norm, "admm")
    null = null_model(problem)
    kinked = null.rows.loss.kinked
    if kinked and null.objective and null.rows.effects.size:
        null = null.refined(_KINK_LIMITS)
    rows, start = null.rows, null.start
    bounds = (rows.weights @ (start.theta**2 / rows.metric)) * rows.curvatures  # on G², entry by entry
    if (start.descent**2 <= _ROUNDING**2 * bounds).all():
        return 0.0
    if sparse:
        entries, weights = start.descent.ravel(), norm.mode_weights
        return max(operator_norm.estimate(SparseUnfolding(rows, k), entries) / weights[k] for k in weights)
    grid = Grid(problem.shape, problem.task_shape, rows.cells)
    value = dual_norm(grid.public(grid.fill(start.descent)), norm, tol=tol)
    return _least_over_kinks(null, norm, value) if kinked and not problem.effects else value


def ridge_ceiling(problem: Problem) -> float:
    """Where a path of ridges starts: far above each task's curvature Σ_i ω_i ‖x_i‖², so that W is near 0."""
    return _RIDGE_CEILING * float(null_model(problem).rows.curvatures.sum(axis=1).max())


def _least_over_kinks(null: NullModel, norm: Norm, value: float) -> float:
    """On a kink θ is free within an interval. The least dual norm is the steepest descent over ‖W‖ ≤ 1."""
    rows, z = copy.copy(null.rows), null.start.z
    margin = _ON_KINK * null.objective
    low, high = rows.loss.negative_gradient(z + margin), rows.loss.negative_gradient(z - margin)
    rows.loss = PiecewiseLinear(0 * z, low, high)
    if np.count_nonzero(low != high) <= rows.effects.size:
        return value
    start = at_zero(rows, 0 * null.start.beta, null.start.theta)
    steps = admm_steps(rows, norm, Ball(null.objective / value), start, factoriser(rows))
    for count, step in zip(range(1, _KINK_LIMITS.max_iter), steps, strict=False):
        if count % _KINK_CHECK == 0:
            proposal = step.propose()
            point, theta = proposal.point, proposal.theta
            if rows.effects.size and abs(rows.weights @ theta) > _BALANCED:
                continue
            theta = balanced(theta, rows.weights) if rows.effects.size else theta
            value = min(value, proposal.dual_norm(rows.adjoint(theta)[0]).value)
            descent = -rows.fit(rows.predict(point.fibres, point.beta), point.beta) / (point.norm or math.inf)
            if value - descent <= _KINK_TOL * value:
                break
    return value
