"""L-BFGS, in the precision of its starting point:  x ← x − t H ∇f(x)

H comes from the last few moves by the two-loop recursion, and t from backtracking to Armijo's condition.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from convexmtl.core.arrays import Reals
from convexmtl.fast.linalg.jit import compiled

_LEAST_MEMORY, _MOST_MEMORY, _HISTORY_ENTRIES = 4, 12, 100_000  # a long history pays while it stays in cache
_ARMIJO, _BACKTRACK, _MOST_TRIALS = 1e-4, 0.3, 20


def descend(evaluate: Callable[[Reals], tuple[float, Reals]], point: Reals, scale: Reals) -> Iterator[Reals]:
    """Successive points, until no step helps. `scale` is a guess at the inverse Hessian's diagonal."""
    value, gradient = evaluate(point)
    memory = min(_MOST_MEMORY, _LEAST_MEMORY + _HISTORY_ENTRIES // (len(point) or 1))
    history: deque[tuple[Reals, Reals, float]] = deque(maxlen=memory)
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
        for _ in range(_MOST_TRIALS):
            slope, trial = dot(gradient, step), point + step
            new_value, new_gradient = evaluate(trial)
            # Once the value has run out of digits, the slope at the far end still tells an overshoot.
            if new_value <= value + _ARMIJO * slope or (
                new_value <= value + noise and dot(new_gradient, step) < -slope
            ):
                break
            step *= _BACKTRACK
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
