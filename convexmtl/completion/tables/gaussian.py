"""The rows of a table as draws from one normal distribution, fitted by EM."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from convexmtl.core.arrays import Floats, Ints

_STEPS, _SETTLED = 25, 1e-3  # the most, and the change in any correlation at which they end
_PRIOR_ROWS = 0.5  # for each column: the weight of the prior under which the columns are independent
_THIN = 0.1  # the least of that prior's variance, in a column with no more values than there are columns


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: Floats
    precision: Floats

    @classmethod
    def fit(cls, z: Floats, start: Gaussian | None = None, steps: int = _STEPS) -> Self:
        """For standardised columns. The prior's variances are those of each column given the others.

        So it hardly blurs a relation that is nearly exact, unless the values are too few to show one.
        """
        n_rows, n_columns = z.shape
        strength = _PRIOR_ROWS * n_columns
        least = _THIN * (n_columns / (~np.isnan(z)).sum(axis=0).clip(n_columns)) ** 2 + 1e-6
        model = cls(start.mean, start.precision) if start else cls(np.zeros(n_columns), np.eye(n_columns))
        holes, before = _by_count(np.isnan(z)), np.zeros((n_columns, n_columns))
        for _ in range(steps):
            centred, blocks = model._condition(z, holes)
            shift = centred.mean(axis=0)
            scatter = centred.T @ centred - n_rows * np.outer(shift, shift)
            for (_, columns), block in zip(holes, blocks, strict=True):
                pairs = columns[:, :, None] * n_columns + columns[:, None, :]
                scatter += np.bincount(pairs.ravel(), block.ravel(), n_columns**2).reshape(scatter.shape)
            prior = np.diag(np.minimum(1 / model.precision.diagonal() + least, 1.0))
            covariance = (scatter + strength * prior) / (n_rows + strength)
            model = cls(model.mean + shift, np.linalg.inv(covariance))
            if np.abs(covariance - before).max() < _SETTLED:
                break
            before = covariance
        return model

    def given(self, z: Floats) -> Conditionals:
        missing = np.isnan(z)
        holes = _by_count(missing)
        centred, blocks = self._condition(z, holes)
        doubts, kept = np.zeros(z.shape), np.tile(self.precision.diagonal(), (len(z), 1))
        for (rows, columns), block in zip(holes, blocks, strict=True):
            doubts[rows[:, None], columns] = np.einsum("nii->ni", block)
            kept[rows] -= (block @ self.precision[columns] * self.precision[columns]).sum(axis=1)
        variance = np.where(missing, doubts, 1 / np.where(missing, 1, kept))
        pulls = centred @ self.precision
        errors = np.where(missing, 0, pulls * variance)
        filled = self.mean + centred
        return Conditionals(filled - errors, variance, filled, doubts, pulls, self.precision, holes, blocks)

    def _condition(self, z: Floats, holes: list[tuple[Ints, Ints]]) -> tuple[Floats, list[Floats]]:
        """E[z − mean | each row's observed entries], and the covariances of its holes: the inverse of Λ_mm."""
        centred = np.nan_to_num(z - self.mean)
        pulls, blocks = centred @ self.precision, []
        for rows, columns in holes:
            blocks.append(np.linalg.inv(self.precision[columns[:, :, None], columns[:, None, :]]))
            centred[rows[:, None], columns] = -np.matvec(blocks[-1], pulls[rows[:, None], columns])
        return centred, blocks


class Conditionals(NamedTuple):
    """The `mean` and `variance` of every entry, observed or not, given the other observed entries of its row."""

    mean: Floats
    variance: Floats
    filled: Floats
    doubts: Floats
    pulls: Floats  # Λ (filled − the mean)
    precision: Floats
    holes: list[tuple[Ints, Ints]]
    blocks: list[Floats]

    @property
    def residual(self) -> float:
        """Of Λ_mm x_m = −Λ_mo x_o, over all rows: Λ x at the holes, relative to all of it or to 1."""
        return float(np.linalg.norm(self.pulls[self.doubts > 0]) / max(np.linalg.norm(self.pulls), 1.0))

    def without(self, column: int) -> tuple[Floats, Floats]:
        """The mean and variance of all entries, had this column been missing in every row: a rank-one downdate."""
        filled, doubts = self.filled.copy(), self.doubts.copy()
        errors = self.filled[:, column] - self.mean[:, column]
        variances = self.variance[:, column] - self.doubts[:, column]
        for (rows, columns), block in zip(self.holes, self.blocks, strict=True):
            slopes = -np.matvec(block, self.precision[columns, column])
            filled[rows[:, None], columns] -= slopes * errors[rows, None]
            doubts[rows[:, None], columns] += slopes**2 * variances[rows, None]
        filled[:, column], doubts[:, column] = self.mean[:, column], self.variance[:, column]
        return filled, doubts


def _by_count(missing: np.ndarray) -> list[tuple[Ints, Ints]]:
    """For each number of holes, the rows that have so many, and the columns of each row's."""
    counts = missing.sum(axis=1)
    groups = ((np.flatnonzero(counts == count), count) for count in np.unique(counts[counts > 0]))
    return [(rows, np.nonzero(missing[rows])[1].reshape(-1, count)) for rows, count in groups]
