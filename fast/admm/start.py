"""Where ADMM starts: at the best fit with W = 0, or at an earlier solution."""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.solution import Solution
from convexmtl.core.tensors import Part, summed
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.certificate import balanced
from convexmtl.fast.grouped_rows import GroupedRows


@dataclass(frozen=True)
class Start:
    parts: tuple[Part, ...]
    beta: Floats
    z: Floats
    theta: Floats
    descent: Floats  # the fibres of G
    split: dict[int, Floats] | None = None
    objective: float = 0.0  # a guess at the optimum, if there is one


def at_zero(rows: GroupedRows, beta: Floats, theta: Floats | None = None) -> Start:
    z = rows.predict(rows.zeros(), beta) if len(beta) else np.zeros(len(rows.weights))
    theta = rows.loss.negative_gradient(z) if theta is None else theta
    if rows.effects.has_intercept:
        theta = balanced(theta, rows.weights)
    return Start((), beta, z, theta, rows.adjoint(theta)[0])


def at_solution(rows: GroupedRows, earlier: Solution, beta: Floats) -> Start:
    """`earlier` may answer another problem of the same shape, such as another fold."""
    grid = Grid(rows.shape, rows.task_shape, rows.cells)
    z = rows.predict(grid.fibres(grid.inner(summed(earlier.parts))), beta)
    on_kinks = rows.loss.kinked and len(earlier.dual) == rows.n_given  # z does not determine θ there
    theta = earlier.dual.rows[rows.order] if on_kinks else rows.loss.negative_gradient(z)
    objective = max(earlier.objective - rows.least_loss, 0.0)
    return Start(earlier.parts, beta, z, theta, rows.adjoint(theta)[0], earlier.dual.split, objective)
