"""Singular values of an unfolding, through the Gram matrix of its short side."""

import numpy as np

from convexmtl.core.arrays import Floats

_GRAM_RESOLUTION = 1e-4  # below this share of the largest, squaring leaves singular values too few digits
_TRACK_FROM = 32  # a shorter side is cheaper to decompose whole


def short(matrix: Floats) -> Floats:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def operator_norm(matrix: Floats) -> float:
    """The largest singular value, which squaring does not harm."""
    wide = short(matrix)
    return float(np.sqrt(np.linalg.eigvalsh(wide @ wide.T)[-1].clip(0))) if wide.size else 0.0


def trace_norm(matrix: Floats) -> float:
    """Σ_j ‖q_jᵀ A‖ over the Gram eigenvectors: never below the trace norm, however inexact they are."""
    wide = short(matrix)
    rotated = np.linalg.eigh(wide @ wide.T)[1].T @ wide
    return float(np.sqrt(np.einsum("ij,ij->i", rotated, rotated)).sum())


class Shrinker:
    """Singular-value thresholding of a wide matrix that changes a little from call to call.

    While the rank is low it follows the leading subspace, rather than decomposing the whole matrix again.
    """

    def __init__(self) -> None:
        self.rank = 0
        self._tracked = 0
        self._precise = False
        self._vectors = np.zeros((0, 0))

    def forget(self) -> None:
        """Make the next decomposition a whole one."""
        self._tracked = 0

    def decompose(self, wide: Floats) -> Floats:
        """The leading singular values, ascending."""
        if self._precise:
            vectors, values, _ = np.linalg.svd(np.linalg.qr(wide.T, mode="r").T)
            self._vectors, self.values = vectors[:, ::-1].copy(), values[::-1]
            return self.values
        if self._tracked:
            basis = self._vectors[:, -self._tracked :]
            if len(wide) <= 6 * basis.shape[1]:
                gram = wide @ wide.T
                basis = np.linalg.qr(gram @ (gram @ basis))[0]
                small = basis.T @ (gram @ basis)
            else:
                basis = np.linalg.qr(wide @ (wide.T @ basis))[0]
                image = basis.T @ wide
                small = image @ image.T
            squares, rotation = np.linalg.eigh(small)
            self._vectors = basis @ rotation
        else:
            squares, self._vectors = np.linalg.eigh(wide @ wide.T)
        self.values = np.sqrt(np.abs(squares))
        return self.values

    def shrink(self, wide: Floats, threshold: float, out: Floats) -> None:
        """Lower the singular values of the matrix just decomposed by `threshold`, stopping at 0."""
        first = int(self.values.searchsorted(threshold, "right"))
        self.rank, side = len(self.values) - first, len(wide)
        self.basis, self.kept = self._vectors[:, first:], 1 - threshold / self.values[first:]
        if threshold == 0:
            out[...] = wide
        elif 2 * self.rank > side:
            np.matmul((self.basis * self.kept) @ self.basis.T, wide, out=out)
        else:
            np.matmul(self.basis * self.kept, self.basis.T @ wide, out=out)
        self._precise = side > 1 and 0 < threshold < _GRAM_RESOLUTION * self.values[-1]
        spare = 4 + self.rank // 4
        worthwhile = side >= _TRACK_FROM and 2 * (self.rank + spare) <= side
        self._tracked = self.rank + spare if worthwhile and 2 * first >= spare else 0

    def svd(self, wide: Floats) -> tuple[Floats, Floats, Floats]:
        """The last result as (short-side vectors, descending values, long-side vectors)."""
        basis = self.basis[:, ::-1].copy()
        long = wide.T @ basis
        lengths = np.sqrt(np.einsum("ij,ij->j", long, long))
        return basis, lengths * self.kept[::-1], long / lengths.clip(1e-300)
