"""The directions in which K is largest: u ⊗ v at the observed entries, for leading factors u and v."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import qr

from convexmtl.core.arrays import Floats, Ints, Reals
from convexmtl.core.kernels import Diagonal, Term
from convexmtl.fast.gp import kernels
from convexmtl.fast.gp.covariance import cell_variances, independent_terms
from convexmtl.fast.gp.entries import Entries
from convexmtl.fast.linalg.cg import Operator

_BLOCK = 2**19  # entries of Z built at a time
_MAX_LOCAL = 8
_MAX_CELL = 1e5  # the largest eigenvalue that is taken out of one cell, so that float32 can undo it
_LOCAL_MEMORY = 2**23  # numbers in `local_gram`


class Subspace:
    """Two families of directions, and their Gram matrices. They also serve kernels similar to `terms`.

    Z holds the `pairs` of a column of `left` and one of `right` that have the largest variance; `effort` is
    what ZᵀZ may cost, in multiply-adds. A term with a diagonal kernel along `axis` has no leading factors
    there, so each level of that axis also gets its own copy of the first `n_local` columns of `right`.

    A cell with n observations and an own variance of d × noise counts n / (1 + n d) times: its `weights`.
    However often it repeats, it tells the other terms no more than 1 / d observations would.
    """

    def __init__(self, entries: Entries, terms: Sequence[Term], noise: float, effort: float) -> None:
        self.entries, cells = entries, entries.distinct
        self.repeats = entries.merge(np.ones((1, len(entries))))[0]
        own = np.minimum(self.repeats * cell_variances(entries, terms) / noise, _MAX_CELL)
        self.weights = self.repeats / (1 + own)
        self.total = float(self.weights.sum())
        self.shares = [
            np.bincount(cells.levels[axis], self.weights, cells.shape[axis]) / self.total for axis in (0, 1)
        ]
        terms = _coupling(terms)
        size = int(min(math.sqrt(2 * effort / len(cells)), len(cells), 3000)) + 1
        rank = max(math.isqrt(4 * size), min(size // 3, 64), 16)
        bases = [leading_factors(self.shares, terms, axis, rank) for axis in (0, 1)]
        self.axis = max((0, 1), key=lambda axis: _local_size(self.shares, terms, bases[1 - axis], axis))
        self.left, self.right = bases[self.axis], bases[1 - self.axis]
        self.n_local = 0
        if any(isinstance(term[self.axis], Diagonal) for term in terms):
            self.n_local = min(_MAX_LOCAL, self.right.shape[1], _LOCAL_MEMORY // len(self.left) // rank)

        variances = np.zeros((self.left.shape[1], self.right.shape[1]))
        for a, b in self._projected(terms):
            variances += np.outer(a.diagonal(), b.diagonal())
        eigenvalues = self.total / noise * variances
        best = np.argsort(-eigenvalues, axis=None, kind="stable")[:size]
        first, second = np.unravel_index(
            best[: max(1, (eigenvalues.flat[best] > 0.1).sum())], variances.shape
        )
        self.pairs: tuple[Ints, Ints] = (first, second)
        self.left = self.left[:, : first.max() + 1].copy()
        self.right = self.right[:, : max(second.max() + 1, self.n_local)].copy()
        self.gram = self._gram(precision(float(eigenvalues.max())))
        # local_gram[i] = Σ weight v vᵀ over the cells of level i, in its first `n_local` rows.
        local = self.right[cells.levels[1 - self.axis], : self.n_local].T.copy()
        self.local_gram = cells.times(local * self.weights, self.right, self.axis).swapaxes(0, 1)

    def core(self, terms: Sequence[Term], noise: float) -> Floats:
        """The covariance of the pairs' coefficients: Σ_t (Uᵀ A_t U) ⊗ (Vᵀ B_t V) / noise."""
        first, second = (np.ix_(pair, pair) for pair in self.pairs)
        core = np.zeros(self.gram.shape)
        for a, b in self._projected(_coupling(terms)):
            core += a[first] * b[second]
        return core / noise

    def local_cores(self, terms: Sequence[Term], noise: float) -> Floats:
        """The covariance of each level's own coefficients."""
        cores = np.zeros((len(self.left), self.n_local, self.n_local))
        dual = self.shares[1 - self.axis][:, None] * self.right[:, : self.n_local]
        for term in _coupling(terms):
            if isinstance(own := term[self.axis], Diagonal):
                cores += np.multiply.outer(
                    own.values / noise, next(kernels.project([term[1 - self.axis]], dual))
                )
        return cores

    def _projected(self, terms: Sequence[Term]) -> Iterator[tuple[Floats, Floats]]:
        shared = [term for term in terms if not (self.n_local and isinstance(term[self.axis], Diagonal))]
        left, right = (
            kernels.project([term[axis] for term in shared], self.shares[axis][:, None] * basis)
            for axis, basis in ((self.axis, self.left), (1 - self.axis, self.right))
        )
        return zip(left, right, strict=True)

    def _gram(self, dtype: np.dtype[np.floating]) -> Floats:
        u, v = self.left.astype(dtype).take(self.pairs[0], 1), self.right.astype(dtype).take(self.pairs[1], 1)
        levels, others = (self.entries.distinct.levels[axis] for axis in (self.axis, 1 - self.axis))
        roots = np.sqrt(self.weights).astype(dtype)[:, None]
        gram, step = np.zeros((u.shape[1], u.shape[1])), max(1024, _BLOCK // u.shape[1])
        for start in range(0, len(levels), step):
            z = u[levels[start : start + step]]
            z *= v[others[start : start + step]]
            z *= roots[start : start + step]
            gram += z.T @ z
        return gram


def precision(largest_eigenvalue: float) -> np.dtype[np.floating]:
    """float32 keeps a digit or two of the identity beside eigenvalues up to a million."""
    return np.dtype(np.float32 if largest_eigenvalue <= 1e6 else np.float64)


def leading_factors(shares: Sequence[Floats], terms: Sequence[Term], axis: int, rank: int) -> Floats:
    """Leading eigenvectors of Σ_t A_t × B_t's mean variance, orthonormal over the observations."""
    share, other_share = shares[axis], shares[1 - axis]
    scaled = [(term[axis], float(other_share @ kernels.diagonal(term[1 - axis]))) for term in terms]
    seen = np.flatnonzero(share)
    weight = np.sqrt(share[seen])[:, None]

    def times(vectors: Floats) -> Floats:
        full = np.zeros((len(share), vectors.shape[1]))
        full[seen] = weight * vectors
        return np.asarray(weight * kernels.sum_times(scaled, full)[seen])

    basis = leading_span(times, len(seen), rank + 6, steps=2)
    leading = np.linalg.eigh(basis.T @ times(basis))[1][:, ::-1][:, :rank]
    factors = np.zeros((len(share), leading.shape[1]))
    factors[seen] = basis @ leading / weight
    return factors


def leading_span(times: Operator, side: int, width: int, steps: int) -> Floats:
    """Orthonormal columns near a symmetric operator's leading ones, by subspace iteration from a fixed start."""
    basis: Reals = np.random.default_rng(0).standard_normal((side, min(width, side)))
    for _ in range(steps):
        basis = qr(times(basis), mode="economic", overwrite_a=True, check_finite=False)[0]
    return basis


def _coupling(terms: Sequence[Term]) -> list[Term]:
    """Without the cells' own terms, which the weights account for."""
    return [term for term in terms if not independent_terms([term])]


def _local_size(shares: Sequence[Floats], terms: Sequence[Term], other_basis: Floats, axis: int) -> float:
    """The largest eigenvalue that the terms with a diagonal kernel along `axis` give to one level, in proportion."""
    dual = shares[1 - axis][:, None] * other_basis[:, :1]
    variances = sum(
        own.values * next(kernels.project([term[1 - axis]], dual))[0]
        for term in terms
        if isinstance(own := term[axis], Diagonal)
    )
    return float((shares[axis] * variances).max())
