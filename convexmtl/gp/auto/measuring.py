"""Self-measured features of two task columns: each level's bias and its place in the interaction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from convexmtl.core.arrays import Floats
from convexmtl.fast.gp import Surfaces
from convexmtl.gp.blocks.pattern import profile
from convexmtl.gp.blocks.relevance import Blocks, LevelFeatures
from convexmtl.gp.blocks.spectra import leading_svd
from convexmtl.gp.observations import Observations

BIAS, FACTORS, PROFILE = "fitted bias", "fitted factors", "fitted profile"
_TRAITS = {BIAS: 1.0, FACTORS: 1.0, "pattern": 0.7}  # their say in the profile, as tried on held-out ratings
_RANK = 31  # with the bias, two cache lines of float32; held-out ratings gain nothing from more
_FAINT = 3e-4  # the least variance of a factor, as a share of the mean squared residual
_RARE = 0.5  # of the mean count, added to each: else the rarest levels' noise leads the residuals' spectrum
_EDGE_STEPS = 6  # of subspace iteration, which is slow beside the flat spectrum of noise


@dataclass(frozen=True)
class MeasuredFactors:
    """f ≈ constant + row bias + column bias + interaction, with the variance of each part."""

    blocks: tuple[Blocks, Blocks]
    bias_variances: tuple[float, float]
    interaction_variance: float


def measure(data: Observations, fitted: Surfaces, residuals: Floats, precisions: Floats) -> MeasuredFactors:
    """The double-centred fit, plus what low rank is left in the residuals, by its leading singular vectors.

    Levels count by their share of the observations, so those that are barely known have little say.
    """
    halves = [each.halves((0, 1)) for each in fitted.products if each.modes <= {0, 1}]
    row_means, col_means = (np.concatenate([data.shares[k] @ pair[k] for pair in halves]) for k in (0, 1))
    left, right = (
        np.hstack([*(pair[axis] for pair in halves), missed], dtype=np.float64)
        for axis, missed in enumerate(_missed_factors(data, residuals, precisions))
    )
    left[:, : len(row_means)] -= row_means
    right[:, : len(col_means)] -= col_means
    row_bias, col_bias = left[:, : len(col_means)] @ col_means, right[:, : len(row_means)] @ row_means

    row_roots, col_roots = (np.sqrt(shares)[:, None] for shares in data.shares[:2])
    interaction = aslinearoperator(row_roots * left) @ aslinearoperator(col_roots * right).T
    u, s, v = leading_svd(interaction, _RANK, steps=2)
    strong = s**2 > _FAINT * data.mean_square(residuals)
    u, s, v = u[:, strong], s[strong], v[:, strong]
    row_factors, col_factors = left @ (right.T @ (col_roots * v)), right @ (left.T @ (row_roots * u))
    return MeasuredFactors(
        ({BIAS: row_bias[:, None], FACTORS: row_factors}, {BIAS: col_bias[:, None], FACTORS: col_factors}),
        (float(data.shares[0] @ row_bias**2), float(data.shares[1] @ col_bias**2)),
        float(s @ s),
    )


def with_measured(features: LevelFeatures, measured: Blocks) -> LevelFeatures:
    """With these blocks too; and where there is a pattern, with a smooth function of it and them together."""
    if "pattern" in features.names:
        pattern = features.kernel.factor[:, features.blocks == features.names.index("pattern")]
        measured = measured | {PROFILE: profile(measured | {"pattern": pattern}, _TRAITS, features.shares)}
    return features.extended(measured)


def level_scales(data: Observations, precisions: Floats) -> list[Floats]:
    """What to multiply each level's weighted residuals by, so that noise is about as large in all."""
    return [(totals + _RARE * totals.mean()) ** -0.5 for totals in data.totals(precisions)]


def _missed_factors(data: Observations, residuals: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """The residual matrix's singular components that stand above those it has with its signs shuffled.

    No kernel can find a pattern that its features lack, so this is how new factors enter.
    """
    (rows, cols), (row_scale, col_scale) = data.levels[:2], level_scales(data, precisions)[:2]
    scaled = precisions * residuals * row_scale[rows] * col_scale[cols]

    def matrix(values: Floats) -> LinearOperator[Any]:
        return aslinearoperator(csr_array((values, (rows, cols)), shape=(data.shape[0], data.shape[1])))

    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(data))
    edge = leading_svd(matrix(signs * scaled), 1, _EDGE_STEPS)[1].max(initial=0.0)
    u, s, v = leading_svd(matrix(scaled), _RANK // 2, _EDGE_STEPS)
    excess = np.sqrt(s[s > edge] ** 2 - edge**2)
    kept = len(excess)
    return precisions.sum() * row_scale[:, None] * u[:, :kept] * excess, col_scale[:, None] * v[:, :kept]
