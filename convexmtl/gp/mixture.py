"""The default covariance: Σ_ab weights[a, b] A_a ⊗ B_b, over the blocks of each axis and its identity."""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Diagonal, Term
from convexmtl.fast.gp.preconditioner import Subspace
from convexmtl.fast.gp.system import System
from convexmtl.gp.features import Features
from convexmtl.gp.observations import Observations


@dataclass(frozen=True)
class Mixture:
    """The first row and column of `weights` belong to the constant, and the last to the identity.

    So weights[-1, 0] is the variance of a bias per row, weights[-1, b] that of a slope per row on the column
    block b, and weights[-1, -1] that of an offset per cell, which only repeated cells tell from the noise.
    """

    rows: Features
    cols: Features
    weights: Floats
    noise: float

    @property
    def names(self) -> list[list[str]]:
        return [[*features.names, "identity"] for features in (self.rows, self.cols)]

    def terms(self) -> list[Term]:
        """The kernels, correct wherever both levels have observations."""
        return self._terms(np.ones(len(self.rows.shares)), np.ones(len(self.cols.shares)))

    def system(self, data: Observations, subspace: Subspace | None = None) -> System:
        return System(data.entries, self.terms(), self.noise, subspace)

    def variances(self) -> Floats:
        """The prior variance that each weight adds to a typical observation."""
        rows, cols = (np.append(each.shares @ each.variances(), 1) for each in (self.rows, self.cols))
        return np.asarray(self.weights * np.outer(rows, cols))

    def complete_terms(self) -> list[Term]:
        """The kernels for every level, observed or not.

        A level without observations lacks features that others have. Its identity kernel takes up their
        variance, which changes no mean and gives that level the prior's spread.
        """
        variances = self.variances()
        row_own, col_own = _identity(self.rows, variances), _identity(self.cols, variances.T)
        neither = (
            Diagonal(variances[1:, 1:].sum() * (self.rows.shares == 0)),
            Diagonal(self.cols.shares == 0),
        )
        return [*self._terms(row_own, col_own), neither]

    def _terms(self, row_own: Floats, col_own: Floats) -> list[Term]:
        a, b, weights = self.rows.kernel, self.cols.kernel, self.weights
        by_row = a.weights[:, None] * weights[self.rows.blocks]
        terms: list[Term] = [
            (a.reweighted(by_row[:, block]), b.reweighted(b.weights * members))
            for block, members in enumerate(self.cols.members.T)
            if by_row[:, block].any()
        ]
        if weights[-1, :-1].any():
            terms.append((Diagonal(row_own), b.reweighted(b.weights * weights[-1, self.cols.blocks])))
        if weights[:-1, -1].any():
            terms.append((a.reweighted(by_row[:, -1]), Diagonal(col_own)))
        if weights[-1, -1]:
            terms.append((Diagonal(np.full(len(a), weights[-1, -1])), Diagonal(np.ones(len(b)))))
        return terms


def _identity(features: Features, variances: Floats) -> Floats:
    present = features.variances()
    lacking = np.maximum(1 - present / (features.shares @ present), 0) @ variances[:-1].sum(axis=1)
    return np.where(features.shares > 0, 1, 1 + lacking / variances[-1, :-1].sum())
