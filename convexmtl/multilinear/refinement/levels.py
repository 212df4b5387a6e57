"""The factor of a task mode: e_i = U[level of row i], with an exact posterior for each level."""

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast import compiled
from convexmtl.multilinear.refinement.factor import ModeFactor, Regression
from convexmtl.multilinear.refinement.observed import narrow
from convexmtl.multilinear.refinement.products import Selection
from convexmtl.multilinear.refinement.traits import PriorMean

_MOST_KEPT = 2**20  # entries of the covariances, which a model file then holds
_TINY = 1e-6  # of the prior precision, for a direction that no row asks about
_CHANCE = 4.0  # about three deviations of a χ², per root of its degrees of freedom


class LevelFactor(ModeFactor):
    """U[l] ~ N(m_l, Σ), where m is `centre`, or 0. `doubts` is what each level's uncertainty adds to Var f."""

    def __init__(self, levels: Ints, mean: Floats, weights: Floats, centre: PriorMean | None) -> None:
        self.levels, self.centre = narrow(levels), centre
        self.doubts, self._order = np.zeros(len(mean)), narrow(np.argsort(levels))
        self._covariances: Floats | None = None
        self._basis = np.eye(mean.shape[1])  # from that of the covariances to the present one
        super().__init__(mean, weights)

    def at(self, rows: Selection) -> Floats:
        return self.mean.take(self.levels[rows], axis=0)

    @property
    def covariances(self) -> Floats | None:
        """Each level's, in the posterior. None if they are too many to keep."""
        return None if self._covariances is None else self._basis.T @ self._covariances @ self._basis

    def transform(self, matrix: Floats) -> None:
        super().transform(matrix)
        self._basis = self._basis @ matrix
        if self.centre is not None:
            self.centre.transform(matrix)

    def offer(self, traits: Floats) -> bool:
        """Regress the prior mean on `traits`, if they explain more of the factor than they would by chance."""
        if self.centre is None or not self.rank:
            return False
        seen = self.shares > 0
        known, means = (
            traits[seen] - traits[seen].mean(axis=0),
            self.mean[seen] - self.mean[seen].mean(axis=0),
        )
        slopes, _, n_traits, _ = np.linalg.lstsq(known.T @ known, known.T @ means)
        explained = np.square(known @ slopes).sum() / (np.square(means).sum() or 1.0)
        if explained * len(known) <= n_traits + _CHANCE * np.sqrt(n_traits):
            return False
        self.prior = self.prior / 2
        self.centre.offer(traits, self.prior)
        return True

    def _shares(self, weights: Floats) -> Floats:
        return np.asarray(np.bincount(self.levels, weights, len(self.mean)), float)

    def _solve(self, regression: Regression) -> tuple[Floats, Floats]:
        identity, precisions = np.eye(self.rank), regression.weights / regression.noise
        matrices = np.multiply.outer(precisions.sum() * self.shares, regression.doubt)
        moments = np.zeros_like(self.mean)
        for rows, h in regression.partners(identity, self._order):
            _add_rows(self.levels[rows], h, precisions[rows], regression.y[rows], matrices, moments)
        _invert_plus_identity(matrices)
        self.mean = own = np.einsum("lab,lb->la", matrices, moments)
        freedom, variances = len(own) * identity - matrices.sum(axis=0), np.einsum("laa->la", matrices)
        # A level is least sure in the directions that its own rows do not ask about. So the mean of its covariance
        # would overstate Σ_i w_i h_iᵀ C h_i / noise, which is exactly the trace of `freedom`.
        scale = 1 / np.sqrt(precisions.sum() * np.diag(regression.second) + _TINY)
        self.covariance = freedom * np.outer(scale, scale)
        if self.centre is not None:
            own, centres, doubts = self.centre.update(own, matrices, np.diag(self.gram) + 1)
            self.mean = centres + own
            freedom -= np.diag(((1 - variances) ** 2 * doubts).sum(axis=0))
            self.covariance += np.diag(self.shares @ (variances**2 * doubts))
            variances += variances**2 * doubts  # a view of the matrices
        self._covariances, self._basis = matrices if matrices.size <= _MOST_KEPT else None, identity
        self.doubts = variances @ np.diag(regression.second)
        return own, freedom


@compiled
def _add_rows(levels: Ints, h: Floats, weights: Floats, y: Floats, matrices: Floats, moments: Floats) -> None:
    """Column i of h adds weight h hᵀ to its level's matrix, and weight y h to its moment. The levels come in runs."""
    weighted, start = np.empty(len(levels)), 0
    while start < len(levels):
        level, stop = levels[start], start + 1
        while stop < len(levels) and levels[stop] == level:
            stop += 1
        # Unsigned indices spare the check for negative ones, so that the sums vectorise.
        run = range(np.uint64(start), np.uint64(stop))
        for a in range(len(h)):
            total = 0.0
            for i in run:
                weighted[i] = weights[i] * h[a, i]
                total += weighted[i] * y[i]
            moments[level, a] += total
            for b in range(a + 1):
                total = 0.0
                for i in run:
                    total += weighted[i] * h[b, i]
                matrices[level, a, b] += total
                matrices[level, b, a] = matrices[level, a, b]
        start = stop


@compiled
def _invert_plus_identity(matrices: Floats) -> None:
    """A ← (A + I)⁻¹ for each positive semidefinite A, by Gauss-Jordan: LAPACK's calls would cost more."""
    size = matrices.shape[1]
    pivot_row = np.empty(size)
    for matrix in matrices:
        for a in range(size):
            matrix[a, a] += 1.0
        for p in range(size):
            scale = 1.0 / matrix[p, p]
            matrix[p, p] = 1.0
            for b in range(size):
                pivot_row[b] = matrix[p, b] * scale
            for a in range(size):
                multiple = matrix[a, p]
                matrix[a, p] = 0.0
                for b in range(size):
                    matrix[a, b] -= multiple * pivot_row[b]
            for b in range(size):
                matrix[p, b] = pivot_row[b]
