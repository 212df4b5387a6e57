"""Singular-value thresholding of a wide matrix that changes a little from one call to the next.

All routes work on the short side. A tiny one is re-diagonalised from the last eigenvectors. While the rank is
low, the leading subspace is followed rather than found again. Otherwise the Gram matrix is decomposed whole.
"""

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.linalg.jit import compiled

_GRAM_RESOLUTION = 1e-4  # below this share of the largest, squaring leaves singular values too few digits
_TINY = 14
_TRACK_FROM = 32


class Thresholding:
    def __init__(self, side: int) -> None:
        self._side = side
        self._precise = False
        self.forget()

    def forget(self) -> None:
        """Make the next decomposition start afresh."""
        self._tracked = 0
        self._rows = np.eye(self._side if self._side <= _TINY else 0)

    def decompose(self, wide: Floats) -> Floats:
        """The leading singular values, ascending."""
        if self._precise:
            _, values, rows = np.linalg.svd(np.linalg.qr(wide.T, mode="r"))
            self._vectors, self._values = rows[::-1].copy().T, values[::-1].copy()
        elif self._side <= _TINY:
            self._values = _rediagonalise(wide @ wide.T, self._rows)
            self._vectors = self._rows.T
        else:
            squares, self._vectors = self._follow(wide) if self._tracked else np.linalg.eigh(wide @ wide.T)
            self._values = np.sqrt(squares.clip(0))
        return self._values

    def shrink(self, wide: Floats, threshold: float, out: Floats) -> None:
        """Lower the singular values of the matrix just decomposed by `threshold`, stopping at 0."""
        self._threshold = threshold
        self._precise = self._side > 1 and 0 < threshold < _GRAM_RESOLUTION * self._values[-1]
        if threshold == 0:
            self._tracked, out[...] = 0, wide
        elif self._side <= _TINY:
            np.matmul(_filter(self._vectors.T, self._values, threshold), wide, out=out)
        else:
            basis, rank = self.basis, self.rank
            scaled = basis * (1 - threshold / self._values[len(self._values) - rank :])
            if 2 * rank > self._side:
                np.matmul(scaled @ basis.T, wide, out=out)
            else:
                np.matmul(scaled, basis.T @ wide, out=out)
            wanted = rank + 4 + rank // 4
            worthwhile = self._side >= max(_TRACK_FROM, 2 * wanted)
            self._tracked = wanted if worthwhile and 2 * len(self._values) >= rank + wanted else 0

    @property
    def rank(self) -> int:
        return len(self._values) - int(self._values.searchsorted(self._threshold, "right"))

    @property
    def basis(self) -> Floats:
        """The short-side singular vectors of the last result."""
        return self._vectors[:, len(self._values) - self.rank :]

    def svd(self, wide: Floats) -> tuple[Floats, Floats, Floats]:
        """The last result as (short-side vectors, descending values, long-side vectors).

        The values are measured as lengths of rows, so their sum bounds the trace norm however inexact the vectors.
        """
        basis = self.basis[:, ::-1].copy()
        long = wide.T @ basis
        lengths = np.sqrt(np.einsum("ij,ij->j", long, long))
        kept = 1 - self._threshold / self._values[::-1][: len(lengths)]
        return basis, lengths * kept, long / lengths.clip(1e-300)

    def _follow(self, wide: Floats) -> tuple[Floats, Floats]:
        """Subspace iteration from the last vectors, then Rayleigh-Ritz."""
        basis = self._vectors[:, -self._tracked :]
        if self._side <= 6 * basis.shape[1]:
            gram = wide @ wide.T
            basis = np.linalg.qr(gram @ (gram @ basis))[0]
            small = basis.T @ (gram @ basis)
        else:
            basis = np.linalg.qr(wide @ (wide.T @ basis))[0]
            image = basis.T @ wide
            small = image @ image.T
        squares, rotation = np.linalg.eigh(small)
        return squares, basis @ rotation


@compiled
def _rediagonalise(gram: Floats, rows: Floats) -> Floats:
    """Jacobi's method, started from the eigenvectors in `rows` and leaving the new ones there, ascending."""
    n = len(gram)
    image = np.zeros((n, n))  # rows @ gram, rotated along with rows
    for i in range(n):
        for j in range(n):
            for k in range(n):
                image[i, k] += rows[i, j] * gram[j, k]
    squares = np.zeros(n)
    for i in range(n):
        for k in range(n):
            squares[i] += image[i, k] * rows[i, k]
    negligible = 1e-16 * squares.sum()
    for _ in range(30):
        largest = 0.0
        for distance in range(1, n):  # neighbouring rotations share few rows, so the processor overlaps them
            for p in range(n - distance):
                q, coupling = p + distance, 0.0
                for k in range(n):
                    coupling += image[p, k] * rows[q, k]
                if abs(coupling) <= negligible:
                    continue
                half = (squares[q] - squares[p]) / 2
                tangent = coupling / (half + np.copysign(np.sqrt(half**2 + coupling**2), half))
                c = 1 / np.sqrt(1 + tangent**2)
                s = c * tangent
                squares[p] -= tangent * coupling
                squares[q] += tangent * coupling
                for k in range(n):
                    rows[p, k], rows[q, k] = c * rows[p, k] - s * rows[q, k], s * rows[p, k] + c * rows[q, k]
                    image[p, k], image[q, k] = (
                        c * image[p, k] - s * image[q, k],
                        s * image[p, k] + c * image[q, k],
                    )
                largest = max(largest, abs(s))
        if largest < 1e-4:  # convergence is quadratic, and the next call goes on from here
            break
    for p in range(1, n):
        while p and squares[p - 1] > squares[p]:
            squares[p - 1], squares[p] = squares[p], squares[p - 1]
            for k in range(n):
                rows[p - 1, k], rows[p, k] = rows[p, k], rows[p - 1, k]
            p -= 1
    for i in range(n):
        squares[i] = np.sqrt(max(squares[i], 0.0))
    return squares


@compiled
def _filter(rows: Floats, values: Floats, threshold: float) -> Floats:
    """Σ_j (1 − threshold / value_j)₊ q_j q_jᵀ"""
    out = np.zeros((len(rows), len(rows)))
    for j in range(len(rows)):
        if values[j] > threshold:
            for i in range(len(rows)):
                weight = (1 - threshold / values[j]) * rows[j, i]
                for k in range(len(rows)):
                    out[i, k] += weight * rows[j, k]
    return out
