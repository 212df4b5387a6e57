"""Leading singular vectors, and the few features that stand in for a full kernel."""

from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from convexmtl.core.arrays import Floats
from convexmtl.fast import leading_span

_LANDMARKS = 400  # twice the most features; their eigendecomposition then takes 20 ms
_OVERSAMPLING = 10  # the spare directions that make subspace iteration converge (Halko and others, 2011)
_BLOCK = 4096  # levels whose kernel rows are built at a time


def leading_svd(matrix: LinearOperator[Any], rank: int, steps: int = 4) -> tuple[Floats, Floats, Floats]:
    """(U, s, V) with matrix ≈ U diag(s) Vᵀ, by `steps` of subspace iteration on the shorter side."""
    if matrix.shape[0] < matrix.shape[1]:
        v, s, u = leading_svd(matrix.T, rank, steps)
        return u, s, v
    basis = leading_span((matrix.T @ matrix).matmat, matrix.shape[1], rank + _OVERSAMPLING, steps)
    image = matrix @ basis
    squares, turn = _leading_eigenpairs(image.T @ image, rank)
    return image @ turn / np.sqrt(squares), np.sqrt(squares), basis @ turn


def principal_components(features: Floats, rank: int) -> Floats:
    """The centred features if there are at most `rank`, and otherwise their leading combinations."""
    if features.shape[1] <= rank:
        return features
    u, s, _ = leading_svd(aslinearoperator(features), rank)
    return u * s


def kernel_features(points: Floats, shares: Floats, rank: int) -> Floats:
    """Φ with Φ Φᵀ ≈ exp(−‖a − b‖ / ℓ), centred, where ℓ is the typical distance between points.

    Nyström's method, on landmarks spread evenly over the observations. The kernel's spectrum decays slowly,
    so the features run from smooth to rough, and learning their relevance is learning the bandwidth.
    """
    quantiles = (np.arange(4 * _LANDMARKS) + 0.5) / (4 * _LANDMARKS)
    if np.count_nonzero(shares) > _LANDMARKS:
        quantiles = quantiles[1::4]
    chosen, copies = np.unique(np.searchsorted(shares.cumsum(), quantiles), return_counts=True)
    landmarks, weights = points[chosen], copies / copies.sum()
    squares = squared_distances(landmarks, landmarks)
    scale = float(weights @ squares @ weights)
    if scale < 1e-12:
        return np.zeros((len(points), 0))
    kernel = np.exp(-np.sqrt(squares / scale))
    means, roots = kernel @ weights, np.sqrt(weights)[:, None]
    values, vectors = _leading_eigenpairs(
        roots * (kernel - means - means[:, None] + means @ weights) * roots.T, rank
    )
    projection = roots * vectors / np.sqrt(values)
    return np.vstack(
        [
            (np.exp(-np.sqrt(squared_distances(points[start : start + _BLOCK], landmarks) / scale)) - means)
            @ projection
            for start in range(0, len(points), _BLOCK)
        ]
    )


def squared_distances(a: Floats, b: Floats) -> Floats:
    """‖a_i − b_j‖², exactly 0 where it is within rounding of that."""
    sizes = np.add.outer(np.vecdot(a, a), np.vecdot(b, b))
    squares = sizes - 2 * (a @ b.T)
    squares *= squares > 1e-13 * sizes
    return np.asarray(squares)


def _leading_eigenpairs(matrix: Floats, rank: int) -> tuple[Floats, Floats]:
    """Largest first, without those that are rounding error, and with signs that rounding cannot flip."""
    values, vectors = eigh(matrix, check_finite=False, driver="evd")
    kept = np.flatnonzero(values > max(1e-9 * values[-1], 1e-20))[::-1][:rank]
    signs = np.sign(np.random.default_rng(0).standard_normal(len(matrix)) @ vectors[:, kept])
    return values[kept], vectors[:, kept] * signs
