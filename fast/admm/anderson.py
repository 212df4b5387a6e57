"""Anderson acceleration (type II) of a fixed-point iteration u ← g(u) = u + relaxation f(u):

    γ = argmin ‖f − ΔF γ‖² / ‖f‖² + c Σ_j γ_j² ‖ΔG_j‖² / ‖u‖²,    u ← g(u) − ΔG γ

The columns of ΔF and ΔG are the last few differences of f and of g. The second term is a trust region: where u only
drifts, f is constant, and nothing else would bound γ. The least squares are solved on a CountSketch of f, and ΔG is
kept in single precision. Both spare memory traffic, and neither moves the fixed point.
"""

import math
from functools import cache

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.linalg.gram_schmidt import add_rows, dot, overlaps
from convexmtl.fast.linalg.jit import in_place

_TOLERATED_GROWTH = 1.3  # of ‖f‖ over its least; a stricter safeguard rejects steps that would have paid
_TRUST = 1e-2  # c: a jump as long as u itself must promise this share of ‖f‖²
_RIDGE = 1e-9  # keeps the normal equations definite
_SKETCH = 64  # buckets for each column, which leaves the residual within about 1 % of the least
_PIECE = 2048  # entries handled together, so that they stay in cache


class Anderson:
    def __init__(self, size: int, memory: int, relaxation: float) -> None:
        buckets = min(_SKETCH * memory, size)
        self._relaxation, self._signs = relaxation, _signs(2 * buckets)
        self._plain: Reals = np.zeros(0)  # the last g(u)
        self._images = np.empty((memory, size), np.float32)  # ΔG
        self._sketches = np.empty((memory + 2) * buckets)  # of ΔF, of the last f, and of this one
        self._gram, self._work = np.empty((memory + 1, memory)), np.empty((memory + 1, memory))
        self._mix = np.empty(memory, np.float32)
        self._count, self._least, self._jump = 0, math.inf, 0.0

    def advance(self, u: Reals, f: Reals, length: float, residual: float) -> None:
        """Move `u` in place. `length` and `residual` are the norms of u and f."""
        if self._count > 1 and not residual <= _TOLERATED_GROWTH * self._least:
            u[:] = self._plain  # the extrapolation failed: take the plain step from the point before
            self._count = 0
            return
        if self._plain.dtype != u.dtype or not len(self._plain):
            self._plain = (self._plain if self._count else u).astype(u.dtype)
        self._least = min(residual, self._least) if self._count else residual
        slot, mix = (self._count - 1) % len(self._mix), self._mix[: self._count]
        scale = 1 / (residual or 1.0)  # of each new column
        _sketch(f, self._signs, self._sketches[len(self._sketches) - len(self._signs) // 2 :])
        jump = min(scale * self._jump, 1e100)
        trust = _TRUST * (jump**2 + self._relaxation**2)
        ratio = (residual / (length or residual or 1.0)) ** 2
        _least_squares(self._sketches, scale, slot, trust, ratio, self._gram, self._work, mix)
        relaxation, images = u.dtype.type(self._relaxation), self._images.ravel()
        self._jump = _extrapolate(u, f, relaxation, scale, residual, self._plain, images, slot, mix)
        self._count += 1


@cache
def _signs(count: int) -> Floats:
    return np.asarray(np.random.default_rng(0).choice([-1.0, 1.0], count), float)


@in_place
def _sketch(f: Reals, signs: Floats, out: Floats) -> None:
    """Entry i goes to bucket i mod len(out), with a random sign."""
    for i in range(len(out)):
        out[i] = 0.0
    for first in range(0, len(f), max(len(out), 1)):
        piece, own = f[first : first + len(out)], signs[first // len(out) % len(out) :]
        for i in range(len(piece)):
            out[i] += own[i] * piece[i]


@in_place
def _least_squares(
    sketches: Floats,
    scale: float,
    slot: int,
    trust: float,
    ratio: float,
    gram: Floats,
    work: Floats,
    mix: Reals,
) -> None:
    """Put the newest column in `slot`, and γ / ‖f‖ in `mix`. The last row of `gram` holds each c ‖ΔG_j‖²."""
    n, buckets = len(mix), len(sketches) // (len(gram) + 1)
    new, last = sketches[slot * buckets :], sketches[(len(gram) - 1) * buckets :]
    now = last[buckets:]
    for i in range(buckets):
        new[i], last[i] = scale * (now[i] - last[i]), now[i]
    x = work[-1, :n]
    overlaps(sketches, buckets, new[:buckets], x)
    for j in range(n):
        gram[j, slot] = gram[slot, j] = x[j]
    gram[-1, slot] = trust
    overlaps(sketches, buckets, now, x)
    for i in range(n):  # Cholesky, with forward substitution
        for j in range(i + 1):
            total = gram[i, j] - dot(work[i], work[j, :j])
            ridge = _RIDGE * (gram[i, i] + 1e-3) + ratio * gram[-1, i]
            work[i, j] = total / work[j, j] if j < i else math.sqrt(total + ridge)
        x[i] = (scale * x[i] - dot(work[i], x[:i])) / work[i, i]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            x[i] -= work[k, i] * x[k]
        mix[i] = x[i] = x[i] / work[i, i]


@in_place
def _extrapolate(
    u: Reals,
    f: Reals,
    relaxation: float,
    scale: float,
    residual: float,
    plain: Reals,
    images: Reals,
    slot: int,
    mix: Reals,
) -> float:
    """u ← g(u) − ΔG γ, with the newest column put in `slot`. Returns ‖ΔG γ‖."""
    total = 0.0
    for first in range(0, len(u), _PIECE):
        point, step, last = u[first : first + _PIECE], f[first:], plain[first:]
        image = images[slot * len(u) + first :]
        for i in range(len(point)):
            stepped = point[i] + relaxation * step[i]
            image[i] = scale * (stepped - last[i])
            last[i], point[i] = stepped, 0.0
        add_rows(images[first:], len(u), mix.dtype.type(-1), mix, point)
        for i in range(len(point)):
            jump = residual * point[i]
            total += jump * jump
            point[i] = last[i] + jump
    return math.sqrt(total)
