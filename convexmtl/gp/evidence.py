"""Weights by marginal likelihood.

With C = K + noise I and α = C⁻¹ y, the likelihood is stationary in the weight of a term K_t when

    αᵀ K_t α = tr(C⁻¹ K_t)

The right side is the mean of the left over y drawn from the model. So each step solves for the data and a
few such draws, and multiplies every weight by the ratio of what the data show to what the draws do.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from convexmtl.core.arrays import Floats
from convexmtl.gp.features import Features
from convexmtl.gp.mixture import Mixture
from convexmtl.gp.observations import Observations
from convexmtl.progress import track

STEPS = 12
MIN_NOISE = 1e-3  # of the variance of y; less would only make the solves slower
_TOL = 0.03  # the residual of a solve, in deviations of the noise


def maximise_evidence(data: Observations, rows: Features, cols: Features, seed: int, stage: str) -> Mixture:
    data = data.trimmed()  # levels without observations take no part, and may be most of the grid
    mixture = _first_guess(data, rows.head(data.shape[0]), cols.head(data.shape[1]))
    n_draws = 2 if len(data) > 5_000 else 6  # a small table has few degrees of freedom to average over
    x = subspace = None
    for step in track(range(STEPS), stage, STEPS):
        system = mixture.system(data, subspace if step % 4 else None)
        # The same seeds at every step, so that the last solutions are a close start.
        draws = [system.covariance.draw_observed(np.random.default_rng([seed, k])) for k in range(n_draws)]
        targets = np.array([data.y / np.sqrt(mixture.noise), *draws])
        x = system.estimate(targets, _TOL, x)
        subspace = system.subspace
        shown, *drawn = (_energies(mixture, data, each) for each in x)
        noise_ratio = float(x[0] @ x[0] / np.vecdot(x[1:], x[1:]).mean())
        mixture = _updated(mixture, shown, np.mean(drawn, axis=0), noise_ratio)
    rows, cols = rows.reweighted(mixture.rows.kernel.weights), cols.reweighted(mixture.cols.kernel.weights)
    return replace(mixture, rows=rows, cols=cols)


def _first_guess(data: Observations, rows: Features, cols: Features) -> Mixture:
    weights = np.full((len(rows.names) + 1, len(cols.names) + 1), 0.2 / len(rows.names) / len(cols.names))
    weights[0, -1] = weights[-1, 0] = 0.1
    weights[-1, -1] = 0.1 * (data.n_cells < len(data))
    return Mixture(rows, cols, weights, 0.6)


def _energies(mixture: Mixture, data: Observations, x: Floats) -> Floats:
    """αᵀ K_t α for every pair of a row feature and a column feature, the identities last. α = x / √noise."""
    a, b = mixture.rows.kernel, mixture.cols.kernel
    cells, sums = data.entries.cells, data.entries.merge(x[None])
    by_row, by_col = (
        cells.unfolding((0,), (1,)).times(sums, b.factor)[0],
        cells.unfolding((1,), (0,)).times(sums, a.factor)[0],
    )
    squares = np.zeros((len(a.weights) + 1, len(b.weights) + 1))
    squares[:-1, :-1] = (a.factor.T @ by_row) ** 2
    squares[-1, :-1], squares[:-1, -1] = (np.einsum("ij,ij->j", each, each) for each in (by_row, by_col))
    squares[-1, -1] = (sums**2).sum()
    weights = mixture.weights[np.ix_(np.append(mixture.rows.blocks, -1), np.append(mixture.cols.blocks, -1))]
    return np.asarray(
        squares * weights * np.outer(np.append(a.weights, 1), np.append(b.weights, 1)) / mixture.noise
    )


def _updated(mixture: Mixture, shown: Floats, drawn: Floats, noise_ratio: float) -> Mixture:
    """Energies count degrees of freedom. Adding a few to both sides steadies weights that have none."""
    rows, cols = (block_diag(each.members, [1.0]) for each in (mixture.rows, mixture.cols))
    ratios = (rows.T @ shown @ cols + 1) / (rows.T @ drawn @ cols + 1)
    drawn = drawn * (rows @ ratios @ cols.T)  # what is left is how features differ within their block

    def relevant(features: Features, other_axis: int) -> Features:
        ratio = ((shown.sum(other_axis) + 3) / (drawn.sum(other_axis) + 3))[:-1]
        return features.reweighted(features.kernel.weights * _limited(ratio))

    return Mixture(
        relevant(mixture.rows, 1),
        relevant(mixture.cols, 0),
        mixture.weights * _limited(ratios**1.5),  # the plain ratio approaches from one side, and slowly
        max(mixture.noise * float(_limited(np.array(noise_ratio))), MIN_NOISE),
    )


def _limited(ratios: Floats) -> Floats:
    return np.clip(ratios, 0.2, 5)
