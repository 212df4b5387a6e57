"""Singular-value thresholding, the prox of the trace norm, of a wide matrix U that changes little between calls:

    UUᵀ = Σ_j s_j² q_j q_jᵀ,    X = Σ_j (1 − threshold / s_j)₊ q_j q_jᵀ U

While the rank is low, the leading q_j are tracked by one step of subspace iteration a call, and not found afresh.
"""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.linalg import singular_values
from convexmtl.fast.linalg.jit import in_place
from convexmtl.fast.linalg.subspace_iteration import subspace_iteration
from convexmtl.fast.linalg.symmetric_eigen import eigh

_GRAM_CONDITION = 1e4  # past this ratio of s_1 to the threshold, squaring leaves too few digits
_TRACK_FROM = 32  # a shorter side is decomposed whole in the time that tracking takes
# So many more vectors than the rank are tracked, and a sixth of it, so that it can grow.
_SPARE, _SPARE_SHARE = 4, 6
_TRACK_UP_TO = 0.7  # of the side: the eigenproblem then costs a third of the whole one
_GRAM_PAYS = 6  # with a side of fewer times the vectors tracked, products with UUᵀ are cheaper than with U
_ONE_PRODUCT = 16  # up to this side, applying the q_j together is no dearer than one at a time


class Thresholding:
    def __init__(self, side: int) -> None:
        self._side = side
        self.condition = 1.0  # s_1 / threshold at the last call
        self.forget()

    def forget(self) -> None:
        """Make the next decomposition start afresh."""
        self._tracked = 0

    def decompose(self, wide: Reals) -> Floats:
        """The leading singular values, descending."""
        if self.condition > _GRAM_CONDITION and self._side > 1:
            _, self._values, self._rows = np.linalg.svd(np.linalg.qr(wide.T.astype(float), mode="r"))
        else:
            squares, self._rows = self._track(wide) if self._tracked else eigh(singular_values.gram(wide))
            self._values = np.sqrt(squares)
        return self._values

    def shrink(self, wide: Reals, threshold: float, out: Reals) -> None:
        """Write X for the matrix just decomposed."""
        self._svd: tuple[Floats, Floats, Floats] | None = None
        self._threshold, scaled = threshold, np.empty(self._rows.shape, wide.dtype)
        self.rank, self.trace_norm = _scale_rows(self._rows, self._values, threshold, scaled)
        rank = self.rank
        if threshold == 0:
            self._tracked, self.condition, out[...] = 0, 1.0, wide
            return
        self.condition, scaled = self._values[0] / threshold, scaled[:rank]
        if self._side <= max(2 * rank, _ONE_PRODUCT):
            np.matmul(scaled.T.dot(scaled), wide, out)
        else:
            np.matmul(scaled.T, scaled @ wide, out)
        if self._side >= _TRACK_FROM:
            wanted = rank + rank // _SPARE_SHARE + _SPARE
            pays = wanted <= _TRACK_UP_TO * self._side and 2 * len(self._values) >= rank + wanted
            self._tracked = wanted if pays else 0

    @property
    def basis(self) -> Floats:
        """The q_j that the last X has, as columns."""
        return self._rows[: self.rank].T

    def svd(self, wide: Reals) -> tuple[Floats, Floats, Floats]:
        """The last X as (short-side vectors, descending values, long-side vectors).

        The values are measured as lengths of rows, so their sum bounds the trace norm however inexact the vectors.
        """
        if self._svd is None:
            long = self._rows[: self.rank] @ np.asarray(wide, float)
            lengths = np.sqrt(np.vecdot(long, long))
            long /= np.maximum(lengths, 1e-300)[:, None]
            self._svd = self.basis, lengths * (1 - self._threshold / self._values[: self.rank]), long.T
        return self._svd

    def _track(self, wide: Reals) -> tuple[Floats, Floats]:
        """One step of subspace iteration, then Rayleigh-Ritz."""
        last = self._rows[: self._tracked].T.astype(wide.dtype, copy=False)
        if self._side <= _GRAM_PAYS * self._tracked:
            gram, unit = wide @ wide.T, float(self._values[0]) ** 2 or 1.0
            basis = subspace_iteration(lambda q: gram @ (gram @ q / unit), last)
            rounded = basis.astype(wide.dtype, copy=False)
            small = rounded.T @ (gram @ rounded)
            small = (small + small.T) / 2
        else:
            basis = subspace_iteration(lambda q: (q.T @ wide @ wide.T).T, last)
            image = basis.T.astype(wide.dtype, copy=False) @ wide
            small = image @ image.T
        squares, rotation = eigh(small)
        return squares, rotation @ basis.T


@in_place
def _scale_rows(rows: Floats, values: Floats, threshold: float, out: Reals) -> tuple[int, float]:
    """Row j times √(1 − threshold / s_j), for each s_j above the threshold. Returns the rank and trace norm of X."""
    rank, total = 0, 0.0
    while rank < len(values) and values[rank] > threshold:
        root = math.sqrt(1 - threshold / values[rank])
        for k in range(rows.shape[1]):
            out[rank, k] = root * rows[rank, k]
        rank, total = rank + 1, total + values[rank] - threshold
    return rank, total
