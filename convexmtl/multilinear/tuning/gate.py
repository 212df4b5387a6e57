"""Whether a tensor is worth tuning: a permutation test on the spectrum of each unfolding of the residuals."""

from itertools import compress

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.nesting import free_modes
from convexmtl.multilinear.effects.bases import Curve, Linear
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.remainder import remainder
from convexmtl.multilinear.refinement.spectrum import Spectrum

REMAINDER = 0.01  # of the residuals' variance, in slopes per task: on small tables the spectrum misses some
THIN = 2  # entries in a fibre, on average
LEADING = 12  # columns of a curve; the data hardly see the others
COMMON = 0.2  # of the curves per level, in one direction beyond chance: they then follow common factors
FOLLOWED = (
    0.25  # of the rows. Curves per level with more freedom follow each task so closely that no rank is left
)
LEAST_SPIKE = 0.002  # of the residuals' variance, in the leading direction
REPLACEABLE = 0.02  # of the rows. Slopes and pair offsets with less freedom leave a tensor nothing to save


def thin_modes(design: Design) -> list[int]:
    """The modes of W along which the fibres that have any entry have few."""
    modes, has_features = tuple(range(design.n_modes)), bool(design.x.shape[1])
    n_tasks = len(design.groups(modes)[1])
    thin = [
        k + has_features for k in modes if n_tasks < THIN * len(design.groups(modes[:k] + modes[k + 1 :])[1])
    ]
    return [0, *thin] if has_features and len(design) < THIN * n_tasks else thin


def low_rank_share(mixed: Effects, layout: Layout, seed: int) -> float:
    """About the share of the residuals' variance in the leading direction of any mode; 0 if that may be chance.

    Terms that a tensor could take over count as residuals."""
    design, weights = mixed.rows.design, mixed.weights
    has_features = bool(design.x.shape[1])
    free = [k for k in free_modes(design.task_shape, layout.parents) if design.task_shape[k] > 1]
    along = [bool(term.per) and isinstance(term.basis, Curve) and term.basis.linear for term in mixed.terms]
    if len(free) + has_features < 2:
        return 0.0
    common = max((_common_share(each, seed) for each in compress(mixed.fit.coefficients, along)), default=0.0)
    if common > COMMON or mixed.fit.freedom @ along > FOLLOWED * len(design):
        return common * (common > COMMON)
    residuals = mixed.response - mixed.fitted
    rivals = [
        (fitted, freedom)
        for fitted, freedom in zip(mixed.predictor(covariance=False).terms, mixed.fit.freedom, strict=True)
        if len(fitted.term.per) > (not isinstance(fitted.term.basis, Linear))
        and isinstance(fitted.term.basis, Linear | None)
        and max(fitted.term.per) < design.n_modes
    ]
    if sum(freedom for _, freedom in rivals) > REPLACEABLE * len(design):
        residuals = residuals + sum(fitted(design) for fitted, _ in rivals)
    observed = ObservedTensor(
        design.features, design.tasks[:, free], tuple(design.task_shape[k] for k in free), weights
    )
    rng, variance = np.random.default_rng(seed), np.average(residuals**2, weights=weights) or 1.0
    spikes = (Spectrum(observed, mode).spike(weights * residuals, rng) for mode in observed.spectral_modes)
    share = max(spikes, default=0.0) / variance
    share, left = share * (share > LEAST_SPIKE), remainder(mixed)
    return float(max(share, left * (left > REMAINDER)))


def _common_share(coefficients: Floats, seed: int) -> float:
    """Of a (levels, columns) matrix whose entries are independent a priori, against the same with random signs."""
    coefficients = coefficients[:, :LEADING] / (np.linalg.norm(coefficients[:, :LEADING], axis=0) + 1e-300)
    flipped = coefficients * np.random.default_rng(seed).choice([-1.0, 1.0], coefficients.shape)
    found, chance = (np.linalg.eigvalsh(each.T @ each)[-1] for each in (coefficients, flipped))
    return float((found - chance) / (np.vdot(coefficients, coefficients) or 1.0))
