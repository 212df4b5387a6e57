"""Anderson acceleration of a fixed-point iteration u ← u + f(u), where f is the residual of an averaged map."""

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats
from convexmtl.fast.compiled import compiled

Singles = NDArray[np.float32]
GROW = 1.3
REG = 1e-9


class Anderson:
    """Steps to the combination of the last `memory` plain steps whose residuals cancel best.

    The history holds differences, in single precision: that halves the traffic and costs the iterate no accuracy.
    """

    def __init__(self, size: int, memory: int) -> None:
        self._residuals, self._images = np.empty((2, memory, size), np.float32)
        self._last = np.empty((2, size))  # the last residual, and the plain step it gave
        self._gram = np.zeros((memory, memory))
        self._count = 0
        self._least = np.inf

    def advance(self, u: Floats, f: Floats, size: float) -> None:
        """Move `u` in place, given its residual `f` of norm `size`."""
        if self._count > 1 and not size <= GROW * self._least:
            u[:] = self._last[1]  # the extrapolation failed: take the plain step from the point before
            self._count = 0
            return
        self._least = size if self._count == 0 else min(size, self._least)
        _extrapolate(
            u, f, 1 / (size or 1.0), self._last, self._residuals, self._images, self._gram, self._count
        )
        self._count += 1


@compiled
def _extrapolate(
    u: Floats,
    f: Floats,
    scale: float,
    last: Floats,
    residuals: Singles,
    images: Singles,
    gram: Floats,
    count: int,
) -> None:
    slot, used = (count - 1) % len(gram), min(count, len(gram))
    for i in range(len(u)):
        u[i] += f[i]
        if count:
            residuals[slot, i] = scale * (f[i] - last[0, i])
            images[slot, i] = scale * (u[i] - last[1, i])
        last[0, i], last[1, i] = f[i], u[i]
    mix = np.empty(used)
    for j in range(used):
        overlap = aim = 0.0
        for i in range(len(u)):
            entry = np.float64(residuals[j, i])
            overlap += entry * residuals[slot, i]
            aim += entry * f[i]
        gram[j, slot] = gram[slot, j] = overlap
        mix[j] = aim
    _solve(gram, mix)
    for first in range(0, len(u), 2048):
        piece = u[first : first + 2048]
        for j in range(used):
            image, weight = images[j, first : first + 2048], mix[j]
            for i in range(len(piece)):
                piece[i] -= weight * image[i]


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
            lower[i, j] = total / lower[j, j] if j < i else np.sqrt(total + REG * (gram[i, i] + 1e-3))
        for k in range(i):
            x[i] -= lower[i, k] * x[k]
        x[i] /= lower[i, i]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            x[i] -= lower[k, i] * x[k]
        x[i] /= lower[i, i]
