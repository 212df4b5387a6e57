"""The units of the target: a problem sees (y − centre) / scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from convexmtl.columns.summaries import NumberSummary
from convexmtl.core.arrays import Floats, Ints

DIFFERENT_UNITS = 5.0  # a ratio of deviations between two columns, beyond chance
DIFFERENT_ORIGINS = 20.0  # a distance between two columns' centres, in the largest deviation

Spread = tuple[float, float]  # a centre and a scale


@dataclass(frozen=True, eq=False)
class Units:
    """One centre and one scale for the whole target, or one for each of its columns."""

    centre: Floats
    scale: Floats

    @classmethod
    def given(cls, centre: float = 0.0, scale: float = 1.0) -> Self:
        return cls(np.array([centre]), np.array([scale or 1.0]))

    @classmethod
    def of(
        cls,
        y: Floats,
        weights: Floats,
        columns: Ints | None = None,
        n_columns: int = 1,
        *,
        robust: bool = False,
    ) -> Self:
        """For values from these `columns` of a wide Y: per column if their units differ."""
        measure = robust_location_and_scale if robust else _mean_and_deviation
        pooled = measure(y, weights)
        if columns is None:
            return cls.given(*pooled)
        counts = np.bincount(columns, minlength=n_columns)
        members = np.split(np.argsort(columns, kind="stable"), counts.cumsum()[:-1])
        found = np.array([measure(y[rows], weights[rows]) for rows in members if len(rows)])
        if len(found) == 1 or not _differ(found[:, 0], found[:, 1], counts[counts > 0]):
            return cls.given(*pooled)
        every = np.tile(np.median(found, axis=0), (len(counts), 1))  # for the empty columns
        every[counts > 0] = found
        return cls(*every.T.copy())

    @classmethod
    def of_columns(cls, targets: Floats) -> Self:
        """For a wide Y with NaN."""
        row, column = np.nonzero(~np.isnan(targets))
        return cls.of(targets[row, column], np.ones(len(row)), column, targets.shape[1])

    def at(self, tasks: Ints) -> tuple[Floats, Floats]:
        """The centre and scale for rows of these tasks. The columns of a wide Y are the last task mode."""
        return (
            (self.centre, self.scale)
            if len(self.scale) == 1
            else (self.centre[tasks[:, -1]], self.scale[tasks[:, -1]])
        )


def robust_location_and_scale(values: Floats, weights: Floats) -> Spread:
    """The median, and the median distance from it as a normal deviation; the mean distance if that is 0."""
    centre = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    distances = np.abs(values - centre)
    typical = np.quantile(distances, 0.5, weights=weights, method="inverted_cdf")
    return centre, float(1.4826 * typical or np.average(distances, weights=weights))


def winsorised(values: Floats, weights: Floats, deviations: float) -> Floats:
    """`values`, with none further than so many robust deviations from their median."""
    centre, scale = robust_location_and_scale(values, weights)
    return values.clip(centre - deviations * scale, centre + deviations * scale)


def _mean_and_deviation(values: Floats, weights: Floats) -> Spread:
    summary = NumberSummary.of(values, weights)
    return summary.mean, 0.0 if summary.constant else summary.deviation


def _differ(centres: Floats, scales: Floats, counts: Ints) -> bool:
    """Whether the columns differ by more than their χ² confidence limits allow, all held at 1 in 1,000."""
    from scipy.special import chdtri  # predicting does without its import time

    varied = scales > 0
    if not varied.any():
        return False
    sizes, chance = counts[varied], 0.001 / varied.sum()
    low, high = (scales[varied] * np.sqrt(sizes / chdtri(sizes - 1, p)) for p in (chance, 1 - chance))
    return bool(
        low.max() > DIFFERENT_UNITS * high.min() or np.ptp(centres) > DIFFERENT_ORIGINS * scales.max()
    )
