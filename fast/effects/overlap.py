"""How far log |I + A + B + …| falls short of log |I + A| + log |I + B| + …, for nests that cross at random.

Each nest's hat matrix is taken as h times a projection on a share a of n dimensions. For two, free probability gives

    log |I − HK| = n (log(1 + ψ) − a log(1 + ψ / a) − b log(1 + ψ / b)),   where   ψ (1 + ψ) = hk (a + ψ)(b + ψ)

which is −tr H tr K / n to first order. They then count as one nest against the next.
"""

import numpy as np

from convexmtl.core.arrays import Floats

_STEP = 1e-40  # complex-step differentiation subtracts nothing, so that any tiny step is exact
_LEAST_LEFT = 1e-15  # of 1 − h, which is rounding below this


def overlap(ranks: Floats, lefts: Floats, rooms: Floats) -> tuple[float, Floats]:
    """The difference, and its slope in each nest's degrees of freedom.

    `lefts` are the nests' 1 − h, and `rooms` each one's n beside those before it.
    """
    trials = lefts[:, None] + _STEP * 1j * np.eye(len(ranks))  # a column for each slope
    total, rank, left = np.zeros(len(ranks), complex), ranks[0], trials[0]
    for other_rank, other_left, room in zip(ranks[1:], trials[1:], rooms[1:], strict=True):
        n = max(room, rank, other_rank)
        a, b, rest = rank / n, other_rank / n, left + other_left - left * other_left  # 1 − hk
        linear, constant = 1 - (1 - rest) * (a + b), (1 - rest) * a * b
        large = np.sqrt(linear**2 + 4 * rest * constant) + np.where(linear.real > 0, linear, -linear)
        psi = np.where(linear.real > 0, 2 * constant / large, large / (2 * rest))
        total += n * (np.log1p(psi) - a * np.log1p(psi / a) - b * np.log1p(psi / b))
        freedom = n * (a * (1 - left) + b * (1 - other_left) - psi * (left + other_left))
        rank = min(rank + other_rank, n)
        left = 1 - freedom / rank
        left += np.maximum(_LEAST_LEFT - left.real, 0)
    return float(total[0].real), -total.imag / _STEP / ranks
