"""Errors that differ by the level of a task mode, as between the columns of a wide Y.

Each level's mean square is shrunk towards 1 by empirical Bayes, with the prior's weight that predicts best.
"""

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.error_bars import ByLevel

EVIDENT = 5.0  # nats, on rows left out of their own level's estimate
FARTHEST = 25.0  # times the square of the level's mean size: one outlier does not make a noisy level
PRIORS = 4.0 ** np.arange(-2, 4)  # the rows that the prior may be worth


def uneven_errors(design: Design, residuals: Floats) -> tuple[ByLevel | None, Floats, float]:
    """The mode that best explains the sizes of standardised `residuals`.

    Also each row's ratio from its level's other rows, and the gain in nats a row.
    """
    squares = residuals**2
    found: tuple[ByLevel | None, Floats, float] = None, np.ones(len(residuals)), 0.0
    for mode in range(design.n_modes if squares.any() else 0):
        ratios, own, gain = _shrunk(design.levels[:, mode], design.sizes[mode], squares)
        if gain > max(found[2], EVIDENT / len(squares)):
            found = ByLevel(mode, ratios), own, gain
    return found


def _shrunk(levels: Ints, n_levels: int, squares: Floats) -> tuple[Floats, Floats, float]:
    sizes = np.bincount(levels, minlength=n_levels)
    roots = np.bincount(levels, np.sqrt(squares), n_levels) / sizes.clip(1)
    squares = np.minimum(squares, FARTHEST * roots[levels] ** 2)
    squares = squares / squares.mean()
    sums = np.bincount(levels, squares, n_levels)
    best = np.ones(n_levels), np.ones(len(levels)), 0.0
    for prior in PRIORS:
        own = (prior + sums[levels] - squares) / (prior + sizes[levels] - 1)
        # Laplace's likelihood, which heavy tails do not mislead.
        gain = float(np.log(np.sqrt(squares).mean() / np.sqrt(squares / own).mean()) - np.log(own).mean() / 2)
        if gain > best[2]:
            best = (prior + sums) / (prior + sizes), own, gain
    return best
