"""Anderson acceleration of a fixed-point iteration u ← u + relaxation f(u), for an averaged map."""

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats
from convexmtl.fast.linalg.jit import compiled

Singles = NDArray[np.float32]

_TOLERATED_GROWTH = 1.3
_RIDGE = 1e-9
_PIECE = 1024  # entries handled together, so that the newest vectors stay in cache


class Anderson:
    """Steps to the combination of the last `memory` plain steps whose residuals cancel best.

    The history holds differences, in single precision: that halves the traffic and costs the iterate no accuracy.
    """

    def __init__(self, size: int, memory: int, relaxation: float) -> None:
        self._relaxation = relaxation
        self._residuals, self._images = np.empty((2, memory, size), np.float32)
        self._last = np.empty((2, size))  # the last residual, and the plain step it gave
        self._gram = np.zeros((memory, memory))
        self._count = 0
        self._least = np.inf

    def advance(self, u: Floats, f: Floats, size: float) -> None:
        """Move `u` in place, given its residual `f` of norm `size`."""
        if self._count > 1 and not size <= _TOLERATED_GROWTH * self._least:
            u[:] = self._last[1]  # the extrapolation failed: take the plain step from the point before
            self._count = 0
            return
        self._least = size if self._count == 0 else min(size, self._least)
        history = self._last, self._residuals, self._images, self._gram
        _extrapolate(u, f, self._relaxation, 1 / (size or 1.0), *history, self._count)
        self._count += 1


@compiled
def _extrapolate(
    u: Floats,
    f: Floats,
    relaxation: float,
    scale: float,
    last: Floats,
    residuals: Singles,
    images: Singles,
    gram: Floats,
    count: int,
) -> None:
    slot, used = (count - 1) % len(gram), min(count, len(gram))
    overlaps, mix = np.zeros(used), np.zeros(used)
    for first in range(0, len(u), _PIECE):
        at = slice(first, first + _PIECE)
        point, residual, new, image = u[at], f[at], residuals[slot, at], images[slot, at]
        last_residual, last_image = last[0, at], last[1, at]
        for i in range(len(point)):
            new[i] = scale * (residual[i] - last_residual[i])
            last_residual[i] = residual[i]
        for i in range(len(point)):
            point[i] += relaxation * residual[i]
            image[i] = scale * (point[i] - last_image[i])
            last_image[i] = point[i]
        for j in range(used):
            old = residuals[j, at]
            overlap = aim = 0.0
            for i in range(len(point)):
                overlap += np.float64(old[i]) * new[i]
                aim += old[i] * residual[i]
            overlaps[j] += overlap
            mix[j] += aim
    for j in range(used):
        gram[j, slot] = gram[slot, j] = overlaps[j]
    _solve(gram, mix)
    for first in range(0, len(u), _PIECE):
        point = u[first : first + _PIECE]
        for j in range(used):
            image, weight = images[j, first : first + _PIECE], mix[j]
            for i in range(len(point)):
                point[i] -= weight * image[i]


@compiled
def _solve(gram: Floats, x: Floats) -> None:
    """x ← (gram + a little)⁻¹ x, by Cholesky on the leading block."""
    n = len(x)
    lower = np.empty((n, n))
    for i in range(n):
        for j in range(i + 1):
            total = gram[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = total / lower[j, j] if j < i else np.sqrt(total + _RIDGE * (gram[i, i] + 1e-3))
        for k in range(i):
            x[i] -= lower[i, k] * x[k]
        x[i] /= lower[i, i]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            x[i] -= lower[k, i] * x[k]
        x[i] /= lower[i, i]
