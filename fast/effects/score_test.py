"""The score test by which a block joins the working set, so that the useless ones never enter the equations.

If block b has no variance, ‖Z_bᵀPy‖² has the mean and the variance that it has on targets drawn from the fitted
model (a parametric bootstrap). A few draws place it within a fraction of a deviation, and the test is lenient by
several times that, so the draws decide only how much work is done: within the working set all is exact.
"""

from collections.abc import Sequence

import numpy as np

from convexmtl.core.arrays import Floats, Shape
from convexmtl.fast.effects.likelihood import Evaluation
from convexmtl.fast.effects.model_matrix import add_transposed_times_matrix

_MOST_DRAWS, _LEAST_DRAWS = 15, 3  # with the data's own column, whole vector registers
_DRAWN_ENTRIES = 2**22  # rows × draws, past which there are fewer draws
_LENIENCY = 2.7  # standard errors of the draws' mean
_EXCESS = 0.1  # in χ², at which a draw's conjugate gradients stop


def margins(point: Evaluation, noise: float, blocks: Sequence[int], costs: Floats) -> Floats:
    """For each of `blocks`, by how many deviations its score exceeds the least that could repay its cost."""
    structure = point.equations.arrangement.structure
    n_draws = int(np.clip(_DRAWN_ENTRIES // structure.n_rows, _LEAST_DRAWS, _MOST_DRAWS))
    residuals = np.column_stack([point.residual() / noise**0.5, _drawn_residuals(point, n_draws)])
    residuals *= point.target.root[:, None]
    grams, ones = np.empty((len(blocks), n_draws + 1, n_draws + 1)), np.ones((structure.n_rows, 1))
    for gram, b in zip(grams, blocks, strict=True):
        grouping, columns = structure.groupings[b], point.target.blocks[b].columns
        columns = ones if columns is None else columns
        if grouping is structure.whole:
            scores = columns.T @ residuals
        else:
            scores = np.zeros((len(grouping.seen) * columns.shape[1], n_draws + 1))
            firsts = np.arange(0, len(scores), columns.shape[1])
            add_transposed_times_matrix(grouping.levels, firsts, columns, residuals, scores)
        gram[:] = scores.T @ scores
    drawn, (i, j) = grams[:, 1:, 1:], np.triu_indices(n_draws, 1)
    # For independent draws s and t, the variance of ‖s‖² is twice the mean of (s · t)².
    deviations = np.sqrt(2 * np.square(drawn[:, i, j]).mean(axis=1))
    excess = grams[:, 0, 0] - np.trace(drawn, axis1=1, axis2=2) / n_draws
    statistics = np.divide(excess, deviations, out=np.full(len(blocks), -np.inf), where=deviations > 0)
    least = 0.9 * np.sqrt(2 * costs)  # a block gains at most about statistic² / 2
    return np.asarray(statistics - least + _LENIENCY / n_draws**0.5)


def _drawn_residuals(point: Evaluation, n_draws: int) -> Floats:
    """Pv for draws v ~ N(0, V)."""
    system, equations, arrangement = point.system, point.equations, point.equations.arrangement
    noise, coefficients = _signs(0, (len(point.target.v), n_draws)), np.zeros((arrangement.size, n_draws))
    for b, ratio in zip(arrangement.chosen, point.ratios, strict=True):
        if ratio:  # each block has draws of its own, so that a margin moves only when the model does
            at = arrangement.positions(b)
            coefficients[at] = ratio**0.5 * _signs(b + 1, (*at.shape, n_draws))
    if equations.direct:
        return noise - system.sweep(noise, coefficients)[1]
    targets = noise + equations.matrix.times(coefficients)
    return system.solve(targets, coefficients, _EXCESS / len(noise))[1]


def _signs(seed: int, shape: Shape) -> Floats:
    """They have the normal's covariance, which is all that the test uses, and are far quicker to draw."""
    return np.random.default_rng(seed).integers(2, size=shape, dtype=np.int8) * 2.0 - 1
