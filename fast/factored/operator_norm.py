"""The operator norm of a sparse unfolding: for certain from the short side's Gram matrix, or bounded by Lanczos."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import linalg

from convexmtl.core.arrays import Floats
from convexmtl.fast.factored.sparse_unfolding import SparseUnfolding
from convexmtl.fast.linalg.singular_values import largest_root

# The Gram matrix gives a certain bound. It is always used up to the first side, and up to the second where it is
# the cheaper, given that a Cholesky factorisation does so many multiply-adds in the time of a sparse one.
_ALWAYS_GRAM, _LARGEST_GRAM, _CHOLESKY_SPEED = 1_500, 10_000, 30


def upper_bound(
    unfolding: SparseUnfolding,
    entries: Floats,
    guess: float,
    slack: float,
    risk: float,
    rng: np.random.Generator,
) -> tuple[float, bool]:
    """A bound at most a share `slack` above the norm or `guess`; and whether it is certain, or has this `risk`.

    Kuczyński and Woźniakowski (1992): after k steps from a random start, Lanczos on an n × n matrix is short of
    its largest eigenvalue by more than a share ε with probability at most 1.648 √n exp(−√ε (2k − 1)).
    """
    side, unit = unfolding.shape[0], _unit(entries)
    entries = entries / unit
    shortfall = 1 - (1 + slack) ** -2
    steps = math.ceil((math.log(1.648 * math.sqrt(side) / risk) / math.sqrt(shortfall) + 1) / 2)
    work = side**3 / 6 / _CHOLESKY_SPEED + unfolding.gram_work
    if side <= _ALWAYS_GRAM or (side <= _LARGEST_GRAM and work < 2 * steps * len(entries)):
        return unit * largest_root(unfolding.gram(entries), (1 + slack) * guess / unit), True
    return unit * (1 + slack) * _top(list(islice(_lanczos(unfolding, entries, rng), steps))), False


def estimate(unfolding: SparseUnfolding, entries: Floats) -> float:
    """The norm to rounding, by Lanczos run until it stalls. This is no proof."""
    recurrence: list[tuple[float, float]] = []
    unit = _unit(entries)
    steps, value = _lanczos(unfolding, entries / unit, np.random.default_rng(0)), 0.0
    while more := list(islice(steps, 10 + len(recurrence) // 4)):
        recurrence += more
        value, previous = _top(recurrence), value
        if value <= previous * (1 + 1e-13):
            break
    return unit * value


def _unit(entries: Floats) -> float:
    """Lanczos on GGᵀ takes fourth powers of G's entries, which underflow unless these are near 1."""
    return float(np.abs(entries).max()) or 1.0


def _lanczos(
    unfolding: SparseUnfolding, entries: Floats, rng: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """The diagonal and off-diagonal of GGᵀ in the Lanczos basis, one step at a time."""
    vector = rng.standard_normal((unfolding.shape[0], 1))
    vector /= np.linalg.norm(vector)
    previous, coupling = vector, 0.0
    while True:
        image = unfolding.times(entries, unfolding.transposed_times(entries, vector)) - coupling * previous
        diagonal = float(np.vdot(vector, image))
        image -= diagonal * vector
        coupling = float(np.linalg.norm(image))
        yield diagonal, coupling
        if coupling <= 1e-14 * diagonal:
            return
        previous, vector = vector, image / coupling


def _top(recurrence: list[tuple[float, float]]) -> float:
    diagonal, coupling = np.array(recurrence).T
    last = len(diagonal) - 1
    top = linalg.eigvalsh_tridiagonal(diagonal, coupling[:-1], select="i", select_range=(last, last))[0]
    return math.sqrt(max(top, 0.0))
