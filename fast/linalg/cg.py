"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from collections.abc import Callable

import numpy as np

from convexmtl.core.arrays import Floats, Reals

Operator = Callable[[Reals], Reals]


def conjugate_gradients(
    times: Operator, precondition: Operator, rhs: Reals, goals: Floats, max_iter: int
) -> tuple[Reals, int]:
    """x with ‖times(x) − rhs‖ ≤ goal, row by row, as far as the recurrence can tell; and the iterations.

    A row leaves the batch when it reaches its goal, or when rounding leaves it no direction of descent.
    """
    answers = np.zeros_like(rhs)
    active = np.flatnonzero(np.sqrt(np.vecdot(rhs, rhs)) > goals)
    x, residual, direction = answers[active], rhs[active], answers[active]
    alignment = np.ones(len(active), rhs.dtype)
    n_iter = 0
    while len(active) and n_iter < max_iter:
        n_iter += 1
        preconditioned = precondition(residual)
        previous, alignment = alignment, np.vecdot(residual, preconditioned)
        direction *= (alignment / previous)[:, None]
        direction += preconditioned
        image = times(direction)
        curvature = np.vecdot(direction, image)
        sound = (curvature > 0) & (alignment > 0)
        step = np.divide(alignment, curvature, out=np.zeros_like(alignment), where=sound)[:, None]
        x += step * direction
        residual -= step * image
        going = sound & (np.sqrt(np.vecdot(residual, residual)) > goals[active])
        if not going.all():
            answers[active] = x
            active, x, residual, direction, alignment = (
                each[going] for each in (active, x, residual, direction, alignment)
            )
    answers[active] = x
    return answers, n_iter
