"""The default covariance: Σ_ab weights[a, b] A_a ⊗ B_b, over the blocks of each axis and its identity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Diagonal, Term
from convexmtl.fast.gp import Subspace, System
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

    def without(self, blocks: Sequence[str], axis: int) -> Mixture:
        """Less these blocks of one axis. The biases that they explained go to that axis's identity."""
        features, dropped = [self.rows, self.cols], np.isin(self.names[axis], blocks)
        features[axis] = features[axis].only(np.flatnonzero(~dropped[:-1]))
        weights = self.weights.swapaxes(0, axis)[~dropped]
        explained = self.variances().swapaxes(0, axis)[dropped, 0].sum()
        weights[-1, 0] += explained / features[1 - axis].kernel.weights[0]  # the constant's relevance
        return Mixture(features[0], features[1], weights.swapaxes(0, axis), self.noise)

    def scaled(self, scale: float) -> Mixture:
        return replace(self, weights=scale * self.weights, noise=scale * self.noise)

    def with_noise(self, noise: float) -> Mixture:
        """With this noise, and the difference made up by the cells' own term as far as it can be."""
        weights = self.weights.copy()
        weights[-1, -1] = max(weights[-1, -1] + self.noise - noise, 0)
        return replace(self, weights=weights, noise=noise)

    def system(self, data: Observations, subspace: Subspace | None = None) -> System:
        return System(data.entries, self.terms(), self.noise, subspace)

    def variances(self) -> Floats:
        """The prior variance that each weight adds to a typical observation."""
        rows, cols = (np.append(each.shares @ each.variances(), 1) for each in (self.rows, self.cols))
        return np.asarray(self.weights * np.outer(rows, cols))

    def named_variances(self) -> list[tuple[str, str, float]]:
        rows, cols = self.names
        return [(rows[a], cols[b], float(each)) for (a, b), each in np.ndenumerate(self.variances()) if each]

    def terms(self, row_own: Floats | float = 1.0, col_own: Floats | float = 1.0) -> list[Term]:
        """The kernels, with `row_own` and `col_own` on the diagonals of the two identities."""
        a, b, weights = self.rows.kernel, self.cols.kernel, self.weights
        by_row = a.weights[:, None] * weights[self.rows.blocks]
        terms: list[Term] = [
            (a.reweighted(by_row[:, block]), b.reweighted(b.weights * members))
            for block, members in enumerate(self.cols.members.T)
            if by_row[:, block].any()
        ]
        if weights[-1, :-1].any():
            terms.append(
                (Diagonal(np.full(len(a), row_own)), b.reweighted(b.weights * weights[-1, self.cols.blocks]))
            )
        if weights[:-1, -1].any():
            terms.append((a.reweighted(by_row[:, -1]), Diagonal(np.full(len(b), col_own))))
        if weights[-1, -1]:
            terms.append((Diagonal(np.full(len(a), weights[-1, -1])), Diagonal(np.ones(len(b)))))
        return terms
