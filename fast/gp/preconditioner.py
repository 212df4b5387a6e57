"""(I + Z M Zᵀ)⁻¹ by Woodbury's identity, where Z M Zᵀ is K / noise on its leading directions.

A column of Z is u ⊗ v at the observed entries, for a leading row factor u and a leading column factor v.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import cholesky, qr, solve_triangular

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import kernels
from convexmtl.fast.gp.entries import Entries
from convexmtl.fast.gp.loops import Reals

_BLOCK = 2**19  # entries of Z built at a time


class Subspace:
    """Z and ZᵀZ, for the pairs of factors with the largest variance. It serves similar kernels too.

    `effort` is what building ZᵀZ may cost, in multiply-adds.
    """

    def __init__(self, entries: Entries, terms: Sequence[Term], noise: float, effort: float) -> None:
        self.entries = entries
        size = int(min(math.sqrt(2 * effort / len(entries)), len(entries), 3000)) + 1
        rank = max(math.isqrt(4 * size), 16)
        self.bases = [_leading_factors(entries, terms, axis, rank) for axis in (0, 1)]
        variances = sum(np.outer(a.diagonal(), b.diagonal()) for a, b in self._projected(terms))
        eigenvalues = np.asarray(len(entries) / noise * variances)
        best = np.argsort(-eigenvalues, axis=None, kind="stable")[:size]
        best = best[: max(1, (eigenvalues.flat[best] > 0.1).sum())]
        self.pairs: list[Ints] = []
        for axis, chosen in enumerate(np.unravel_index(best, eigenvalues.shape)):
            used, position = np.unique(chosen, return_inverse=True)
            self.bases[axis] = np.ascontiguousarray(self.bases[axis][:, used])
            self.pairs.append(position)
        self.gram = self._gram(precision(float(eigenvalues.max())))

    def core(self, terms: Sequence[Term], noise: float) -> Floats:
        """M = Σ_t (Uᵀ A_t U) ⊗ (Vᵀ B_t V) / noise, on the chosen pairs."""
        first, second = (np.ix_(pair, pair) for pair in self.pairs)
        return np.asarray(sum(a[first] * b[second] for a, b in self._projected(terms)) / noise)

    def _projected(self, terms: Sequence[Term]) -> Iterator[tuple[Floats, Floats]]:
        shares = (counts[:, None] / len(self.entries) for counts in self.entries.counts)
        u, v = (share * basis for share, basis in zip(shares, self.bases, strict=True))
        row_kernels, col_kernels = zip(*terms, strict=True)
        return zip(kernels.project(row_kernels, u), kernels.project(col_kernels, v), strict=True)

    def _gram(self, dtype: DTypeLike) -> Floats:
        u, v = (
            basis.take(pair, axis=1).astype(dtype) for basis, pair in zip(self.bases, self.pairs, strict=True)
        )
        rows, cols = self.entries.levels
        gram, step = np.zeros((u.shape[1], u.shape[1])), max(1024, _BLOCK // u.shape[1])
        for start in range(0, len(rows), step):
            z = u[rows[start : start + step]]
            z *= v[cols[start : start + step]]
            gram += z.T @ z
        return gram


class Woodbury:
    """v ↦ v − Z (M⁻¹ + ZᵀZ)⁻¹ Zᵀ v, in the precision that the system's condition number allows."""

    def __init__(self, subspace: Subspace, terms: Sequence[Term], noise: float, *, double: bool) -> None:
        core = subspace.core(terms, noise)
        largest = float(core.diagonal().max()) * len(subspace.entries)
        self.dtype = np.dtype(np.float64) if double else precision(largest)
        # The subtraction cancels `largest` to 1, so rounding limits how much of it can be removed.
        root = kernels.root(core / max(1.0, 100 * largest * float(np.finfo(self.dtype).eps), largest * 1e-11))
        inner = np.eye(len(core)) + root.T @ subspace.gram @ root
        half = solve_triangular(cholesky(inner, lower=True), root.T, lower=True)
        self._middle = half.T @ half
        self._entries = subspace.entries
        self._axis = int(subspace.bases[0].shape[1] < subspace.bases[1].shape[1])
        sides = (self._axis, 1 - self._axis)
        self._left, self._right = (subspace.bases[axis].astype(self.dtype) for axis in sides)
        self._pairs = tuple(subspace.pairs[axis] for axis in sides)

    def __call__(self, values: Reals) -> Reals:
        cores = self._left.T @ self._entries.times(values, self._right, self._axis)
        chosen = cores[:, *self._pairs] @ self._middle
        cores[:] = 0
        cores[:, *self._pairs] = -chosen
        out = values.copy()
        self._entries.add_product(self._left @ cores, self._right, self._axis, out)
        return out


def precision(largest_eigenvalue: float) -> np.dtype[np.floating]:
    """float32 keeps a digit or two of the identity beside eigenvalues up to a million."""
    return np.dtype(np.float32 if largest_eigenvalue <= 1e6 else np.float64)


def _leading_factors(entries: Entries, terms: Sequence[Term], axis: int, rank: int) -> Floats:
    """Leading eigenvectors of Σ_t A_t × B_t's mean variance, orthonormal over the observations."""
    share, other_share = (entries.counts[each] / len(entries) for each in (axis, 1 - axis))
    scaled = [(term[axis], other_share @ kernels.diagonal(term[1 - axis])) for term in terms]
    seen = np.flatnonzero(share)
    weight = np.sqrt(share[seen])[:, None]

    def times(vectors: Floats) -> Floats:
        full = np.zeros((len(share), vectors.shape[1]))
        full[seen] = weight * vectors
        return np.asarray(weight * kernels.sum_times(scaled, full)[seen])

    basis = np.random.default_rng(0).standard_normal((len(seen), min(rank + 8, len(seen))))
    for _ in range(2):
        basis = qr(times(basis), mode="economic", overwrite_a=True, check_finite=False)[0]
    leading = np.linalg.eigh(basis.T @ times(basis))[1][:, ::-1][:, :rank]
    factors = np.zeros((len(share), leading.shape[1]))
    factors[seen] = basis @ leading / weight
    return factors
