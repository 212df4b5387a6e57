"""Limited-memory BFGS with a backtracking line search, in the precision of its starting point."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from convexmtl.core.arrays import Reals
from convexmtl.fast.linalg.jit import compiled

_LEAST_MEMORY, _MOST_MEMORY = 4, 12


def descend(evaluate: Callable[[Reals], tuple[float, Reals]], point: Reals, scale: Reals) -> Iterator[Reals]:
    """Successive points, until no step helps. `scale` is a guess at the inverse Hessian's diagonal."""
    value, gradient = evaluate(point)
    history: deque[tuple[Reals, Reals, float]] = deque(
        maxlen=min(_MOST_MEMORY, _LEAST_MEMORY + 100_000 // (len(point) or 1))
    )
    stretch, noise = 0.5, np.finfo(point.dtype).eps * abs(value)
    while True:
        step = -gradient
        weights = []
        for move, turn, overlap in reversed(history):
            weights.append(dot(move, step) / overlap)
            _add(step, -weights[-1], turn)
        step *= scale
        step *= stretch
        for move, turn, overlap in history:
            _add(step, weights.pop() - dot(turn, step) / overlap, move)
        for _ in range(20):
            slope, trial = dot(gradient, step), point + step
            new_value, new_gradient = evaluate(trial)
            # Once the value has run out of digits, the slope at the far end still tells an overshoot.
            if new_value <= value + 1e-4 * slope or (
                new_value <= value + noise and dot(new_gradient, step) < -slope
            ):
                break
            step *= 0.3
        else:
            return
        turn = np.subtract(new_gradient, gradient, out=gradient)
        overlap = dot(step, turn)
        if overlap > 0:
            history.append((step, turn, overlap))
            stretch = overlap / dot(turn, scale * turn)
        else:
            stretch *= 2
        point, value, gradient = trial, new_value, new_gradient
        yield point


@compiled
def dot(a: Reals, b: Reals) -> float:
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * b[i]
    return total


@compiled
def _add(out: Reals, weight: float, a: Reals) -> None:
    for i in range(len(a)):
        out[i] += weight * a[i]
