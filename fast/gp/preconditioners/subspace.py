"""The directions in which K is largest: Kronecker products of each mode's leading factors."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import qr

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.kernels import Diagonal, Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Cells, Entries
from convexmtl.fast.gp.operator.kronecker_sum import cell_variances
from convexmtl.fast.gp.operator.plan import is_independent
from convexmtl.fast.linalg.subspace_iteration import leading_span

_BLOCK = 2**19  # entries of Z built at a time
_SPARE = 6  # directions of subspace iteration beyond those wanted
_NEGLIGIBLE = 1e-12  # of the largest eigenvalue: rounding error
_MAX_LOCAL = (8, 32)  # columns per level, of a matrix and of a tensor, whose rank r spreads over r² products
_MAX_CELL = 1e5  # the largest eigenvalue that is taken out of one cell, so that float32 can undo it
_LOCAL_MEMORY = 2**23  # numbers in `local_gram`


class Subspace:
    """Two families of directions, and their Gram matrices. They also serve kernels similar to `terms`.

    The grid is unfolded along `axis`. `left` holds that mode's leading factors, and `right` the leading
    products of the other modes' factors. Z holds the `pairs` of a column of each that have the largest
    variance; `effort` is what ZᵀZ may cost, in multiply-adds. A term with a diagonal kernel along `axis` has
    no leading factors there, so each level also gets its own copy of the first `n_local` columns of `right`.

    A cell with n observations and an own variance of d × noise counts n / (1 + n d) times: its `weights`.
    However often it repeats, it tells the other terms no more than 1 / d observations would.
    """

    def __init__(self, entries: Entries, terms: Sequence[Term], noise: float, effort: float) -> None:
        self.entries, cells, self.repeats = entries, entries.cells, entries.totals()
        own = np.minimum(self.repeats * cell_variances(cells, terms) / noise, _MAX_CELL)
        self.weights = self.repeats / (1 + own)
        self.total, shares = float(self.weights.sum()), level_shares(cells, self.weights)
        terms = _coupling(terms)
        size = int(min(math.sqrt(2 * effort / len(cells)), len(cells), 3000)) + 1
        rank = max(math.isqrt(4 * size), min(size // 3, 128), 16)
        bases = [leading_factors(shares, terms, mode, rank) for mode in cells.modes]
        self._duals = [share[:, None] * basis for share, basis in zip(shares, bases, strict=True)]
        # spectra[mode][t, k] is the variance of that mode's factor k under the kernel of term t.
        spectra = [
            np.reshape(
                [*map(np.diagonal, kernels.project([t[mode] for t in terms], dual))], (-1, dual.shape[1])
            )
            for mode, dual in enumerate(self._duals)
        ]
        self.axis = max(cells.modes, key=lambda mode: _local_size(shares[mode], terms, spectra, mode))
        self.unfolding = cells.unfolding((self.axis,), cells.others(self.axis))
        self.left = bases[self.axis]
        local = np.array([isinstance(term[self.axis], Diagonal) for term in terms], bool)
        sizes = np.array([shares[self.axis] @ kernels.diagonal_at(term[self.axis]) for term in terms])
        others, room = (
            cells.others(self.axis),
            min(_MAX_LOCAL[len(cells.modes) > 2], _LOCAL_MEMORY // len(self.left) // rank),
        )
        own_columns = _leading_products(spectra, others, sizes * local, room if local.any() else 0)
        columns = [*dict.fromkeys(own_columns + _leading_products(spectra, others, sizes, 3 * rank))]
        self._columns = dict(zip(others, np.array(columns).T, strict=True))
        self.n_local = len(own_columns)
        products = math.prod(
            (spectra[mode][:, each] for mode, each in self._columns.items()), start=np.ones((len(terms), 1))
        )

        shared = ~local if self.n_local else slice(None)
        variances = spectra[self.axis][shared].T @ products[shared]
        eigenvalues = self.total / noise * variances
        best = np.argsort(-eigenvalues, axis=None, kind="stable")[:size]
        first, second = np.unravel_index(
            best[: max(1, (eigenvalues.flat[best] > 0.1).sum())], variances.shape
        )
        self.pairs: tuple[Ints, Ints] = (first, second)
        self.left = self.left[:, : first.max() + 1].copy()
        self.right = np.ones((self.unfolding.cols.size, max(int(second.max()) + 1, self.n_local)))
        for mode, levels in self.unfolding.cols.levels().items():
            self.right *= bases[mode].take(self._columns[mode][: self.right.shape[1]], 1)[levels]
        self.gram_dtype = precision(float(eigenvalues.max()))
        self.gram = self._gram(self.gram_dtype)
        # local_gram[i] = Σ weight v vᵀ over the cells of level i, in its first `n_local` rows.
        by_cell = self.right[self.unfolding.cols.codes, : self.n_local].T.copy()
        self.local_gram = np.zeros((len(self.left), 0, self.right.shape[1]))
        if self.n_local:
            self.local_gram = self.unfolding.times(by_cell * self.weights, self.right).swapaxes(0, 1)

    def core(self, terms: Sequence[Term], noise: float) -> Floats:
        """The covariance of the pairs' coefficients: Σ_t (Uᵀ A_t U) ⊗ (Vᵀ B_t V) / noise."""
        first, second = self.pairs
        shared = [t for t in _coupling(terms) if not (self.n_local and isinstance(t[self.axis], Diagonal))]
        left = kernels.project(
            [term[self.axis] for term in shared], self._duals[self.axis][:, : first.max() + 1]
        )
        core = np.zeros(self.gram.shape)
        for a, b in zip(left, self._projected(shared, int(second.max()) + 1), strict=True):
            core += _square(a, first) * _square(b, second)
        return core / noise

    def local_cores(self, terms: Sequence[Term], noise: float) -> Floats:
        """The covariance of each level's own coefficients."""
        cores = np.zeros((len(self.left), self.n_local, self.n_local))
        local = [term for term in _coupling(terms) if self.n_local and isinstance(term[self.axis], Diagonal)]
        for term, b in zip(local, self._projected(local, self.n_local), strict=True):
            cores += np.multiply.outer(kernels.diagonal_at(term[self.axis]) / noise, b)
        return cores

    def _projected(self, terms: Sequence[Term], width: int) -> Iterator[Floats]:
        """Each term's covariance, along the other modes, of the first columns of `right`."""
        columns = {mode: each[:width] for mode, each in self._columns.items()}
        projections = {
            mode: kernels.project(
                [term[mode] for term in terms], self._duals[mode][:, : each.max(initial=0) + 1]
            )
            for mode, each in columns.items()
        }
        for _ in terms:
            parts = (_square(next(projections[mode]), each) for mode, each in columns.items())
            yield math.prod(parts, start=np.ones((width, width)))

    def _gram(self, dtype: np.dtype[np.floating]) -> Floats:
        u, v = self.left.astype(dtype).take(self.pairs[0], 1), self.right.astype(dtype).take(self.pairs[1], 1)
        levels, others = self.unfolding.rows.codes, self.unfolding.cols.codes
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


def level_shares(cells: Cells, weights: Floats) -> list[Floats]:
    """For each mode, the share of the cells' weights that each level has."""
    return [
        np.bincount(cells.levels[mode], weights, cells.shape[mode]) / weights.sum() for mode in cells.modes
    ]


def leading_factors(shares: Sequence[Floats], terms: Sequence[Term], axis: int, rank: int) -> Floats:
    """Leading directions of Σ_t A_t × the other kernels' mean variances, orthonormal over the observations.

    Diagonal kernels add single levels to the others' eigenvectors. In one sum they would blur those, and an
    error in a direction of large variance is itself a large eigenvalue.
    """
    share, others = shares[axis], [mode for mode in range(len(shares)) if mode != axis]
    scaled, own = [], np.zeros(len(share))
    for term in terms:
        size = math.prod(float(shares[mode] @ kernels.diagonal_at(term[mode])) for mode in others)
        if isinstance(kernel := term[axis], Diagonal):
            own += size * share * kernel.values
        else:
            scaled.append((kernel, size))
    seen = np.flatnonzero(share)
    weight, rank = np.sqrt(share[seen])[:, None], min(rank, len(seen))

    def times(vectors: Floats) -> Floats:
        full = np.zeros((len(share), vectors.shape[1]))
        full[seen] = weight * vectors
        return np.asarray(weight * kernels.sum_times(scaled, full)[seen])

    width = sum({kernels.identity(kernel): kernels.width(kernel) for kernel, _ in scaled}.values())
    basis = leading_span(times, len(seen), max(min(rank + _SPARE, width), 1), steps=2)
    values, turn = np.linalg.eigh(basis.T @ times(basis))
    leading = basis @ turn[:, ::-1][:, :rank]
    # Single levels help only if there is room for all of them: those left out cost the same iterations.
    if own.any() and np.count_nonzero(own) <= 2 * rank:
        levels = np.flatnonzero(own[seen])
        strong = max(int(np.count_nonzero(values > _NEGLIGIBLE * values[-1])), 1)
        single = np.zeros((len(seen), len(levels)))
        single[levels, np.arange(len(levels))] = 1
        leading = qr(np.hstack([leading[:, :strong], single]), mode="economic", check_finite=False)[0]
    factors = np.zeros((len(share), leading.shape[1]))
    factors[seen] = leading / weight
    return factors


def _square(matrix: Floats, index: Ints) -> Floats:
    """matrix[index][:, index]. Whole rows are the quicker to copy, so they come last."""
    return matrix.take(index, axis=1).take(index, axis=0)


def _coupling(terms: Sequence[Term]) -> list[Term]:
    """Without the cells' own terms, which the weights account for."""
    return [term for term in terms if not is_independent(term)]


def _leading_products(
    spectra: Sequence[Floats], modes: Sequence[int], sizes: Floats, count: int
) -> list[tuple[int, ...]]:
    """By beam search, the `count` products of one factor from each of `modes` that have the largest variance."""
    columns: list[tuple[int, ...]] = [()] if count else []
    products = np.ones((len(sizes), 1))
    for k, mode in enumerate(modes):
        later = math.prod((spectra[other].sum(axis=1) for other in modes[k + 1 :]), start=sizes)
        scores = products.T * later @ spectra[mode]
        old, new = np.unravel_index(np.argsort(-scores, axis=None, kind="stable")[:count], scores.shape)
        columns = [(*columns[i], j) for i, j in zip(old.tolist(), new.tolist(), strict=True)]
        products = products[:, old] * spectra[mode][:, new]
    return columns


def _local_size(share: Floats, terms: Sequence[Term], spectra: Sequence[Floats], axis: int) -> float:
    """The largest eigenvalue that the terms with a diagonal kernel along `axis` give to one level, in proportion."""
    variances = sum(
        own.values * math.prod(each[t, 0] for mode, each in enumerate(spectra) if mode != axis)
        for t, term in enumerate(terms)
        if isinstance(own := term[axis], Diagonal)
    )
    return float((share * variances).max())
