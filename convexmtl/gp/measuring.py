"""Self-measured features: each level's bias and its place in the interaction, read from the last fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from convexmtl.core.arrays import Floats
from convexmtl.fast.gp import Surfaces
from convexmtl.gp.features import Blocks
from convexmtl.gp.observations import Observations
from convexmtl.gp.spectra import leading_svd

RANK = 31
_FAINT = 3e-4  # the least variance of a factor, as a share of the mean squared residual


@dataclass(frozen=True)
class Measurement:
    """f ≈ constant + row bias + column bias + interaction, with the variance of each part."""

    blocks: tuple[Blocks, Blocks]
    row_variance: float
    col_variance: float
    interaction_variance: float


def measure(data: Observations, fitted: Surfaces, residuals: Floats) -> Measurement:
    """The double-centred fit, plus what low rank is left in the residuals, by its leading singular vectors.

    Levels count by their share of the observations, so those that are barely known have little say.
    """
    halves = [p.halves((0, 1)) for p in fitted.products]
    row_means, col_means = (np.concatenate([data.shares[k] @ pair[k] for pair in halves]) for k in (0, 1))
    left, right = (
        np.hstack([*(pair[axis] for pair in halves), missed], dtype=np.float64)
        for axis, missed in enumerate(_missed_factors(data, residuals))
    )
    left[:, : len(row_means)] -= row_means
    right[:, : len(col_means)] -= col_means
    row_bias, col_bias = left[:, : len(col_means)] @ col_means, right[:, : len(row_means)] @ row_means

    row_roots, col_roots = (np.sqrt(shares)[:, None] for shares in data.shares)
    u, s, v = leading_svd(aslinearoperator(row_roots * left) @ aslinearoperator(col_roots * right).T, RANK, 2)
    strong = s**2 > _FAINT * np.mean(residuals**2)
    u, s, v = u[:, strong], s[strong], v[:, strong]
    row_factors, col_factors = left @ (right.T @ (col_roots * v)), right @ (left.T @ (row_roots * u))
    return Measurement(
        (
            {"fitted bias": row_bias[:, None], "fitted factors": row_factors},
            {"fitted bias": col_bias[:, None], "fitted factors": col_factors},
        ),
        float(data.shares[0] @ row_bias**2),
        float(data.shares[1] @ col_bias**2),
        float(s @ s),
    )


def _missed_factors(data: Observations, residuals: Floats) -> tuple[Floats, Floats]:
    """The residual matrix's singular components that stand above those it has with its signs shuffled.

    No kernel can find a pattern that its features lack, so this is how new factors enter.
    """
    row_scale, col_scale = ((counts + 0.5 * counts.mean()) ** -0.5 for counts in data.counts)
    scaled = residuals * row_scale[data.rows] * col_scale[data.cols]

    def matrix(values: Floats) -> LinearOperator[Any]:
        return aslinearoperator(csr_array((values, (data.rows, data.cols)), shape=data.shape))

    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(data))
    edge = leading_svd(matrix(signs * scaled), 1, 6)[1].max(initial=0.0)
    u, s, v = leading_svd(matrix(scaled), RANK // 2, 6)
    excess = np.sqrt(s[s > edge] ** 2 - edge**2)
    kept = len(excess)
    return len(data) * row_scale[:, None] * u[:, :kept] * excess, col_scale[:, None] * v[:, :kept]
