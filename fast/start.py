"""Where a method starts: at the best fit with W = 0, or at an earlier solution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.solution import Solution
from convexmtl.core.tensors import Part
from convexmtl.fast.certificate import balanced
from convexmtl.fast.rows import Rows


@dataclass(frozen=True)
class Start:
    parts: tuple[Part, ...]
    beta: Floats
    z: Floats
    theta: Floats
    descent: Floats  # the fibres of G
    split: dict[int, Floats] | None = None


def at_zero(rows: Rows, beta: Floats, theta: Floats | None = None) -> Start:
    z = rows.predict(rows.zeros(), beta) if len(beta) else np.zeros(len(rows.weights))
    theta = rows.loss.pull(z) if theta is None else theta
    if rows.effects.has_intercept:
        theta = balanced(theta, rows.weights)
    return Start((), beta, z, theta, rows.adjoint(theta)[0])


def at_solution(rows: Rows, earlier: Solution, null: Start, fibres_of: Callable[[Solution], Floats]) -> Start:
    """`earlier` may answer another problem of the same shape, such as another fold."""
    if not isinstance(earlier, Solution):
        raise TypeError(f"start must be a Solution, not {type(earlier).__name__}")
    if (earlier.shape, earlier.task_shape) != (rows.shape, rows.task_shape):
        raise ValueError(f"start has W of shape {earlier.shape}, but this problem's is {rows.shape}")
    same_blocks = [block.shape for block in earlier.effects] == [
        each.shape(rows.shape) for each in rows.effects.blocks
    ]
    beta = rows.effects.pack(earlier.intercept, earlier.effects) if same_blocks else null.beta
    fibres = fibres_of(earlier)
    z = rows.predict(fibres, beta)
    # At a kink z does not determine θ.
    reuse = rows.loss.curvature == np.inf and len(earlier.dual) == rows.n_given
    theta = earlier.dual.rows[rows.order] if reuse else rows.loss.pull(z)
    return Start(earlier.parts, beta, z, theta, rows.adjoint(theta)[0], earlier.dual.split)
