"""The units of the target: a problem sees (y − centre) / scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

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
    def of(cls, targets: Floats, weights: Floats, *, robust: bool = False, separate: bool = False) -> Self:
        """For `targets` (rows, columns) with NaN: per column if `separate`, or if their units differ."""
        measure = robust_location_and_scale if robust else _mean_and_deviation
        observed = ~np.isnan(targets)
        pooled = measure(targets[observed], weights[observed.nonzero()[0]])
        if targets.shape[1] == 1:
            return cls.given(*pooled)
        columns = zip(targets.T, observed.T, strict=True)
        each = [measure(column[seen], weights[seen]) for column, seen in columns if seen.any()]
        return cls._choose(pooled, each, observed.sum(axis=0), separate)

    @classmethod
    def from_summaries(cls, summaries: Sequence[NumberSummary], counts: Ints) -> Self:
        """For columns with these summaries, and these numbers of values."""
        each = [_moments(summary) for summary, count in zip(summaries, counts, strict=True) if count]
        return cls._choose(_moments(sum(summaries, NumberSummary())), each, counts, separate=False)

    @classmethod
    def _choose(cls, pooled: Spread, each: list[Spread], counts: Ints, separate: bool) -> Self:
        found = np.array(each)
        if len(found) == 1 or not (separate or _differ(found[:, 0], found[:, 1], counts[counts > 0])):
            return cls.given(*pooled)
        every = np.tile(np.median(found, axis=0), (len(counts), 1))  # for the empty columns
        every[counts > 0] = found
        return cls(*every.T.copy())

    def standardise(self, targets: Floats) -> Floats:
        return (targets - self.centre) / np.where(self.scale > 0, self.scale, 1.0)

    def restore(self, z: Floats) -> Floats:
        return self.centre + self.scale * z


def robust_location_and_scale(values: Floats, weights: Floats) -> Spread:
    """The median, and the median distance from it as a normal deviation; the mean distance if that is 0."""
    centre = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    distances = np.abs(values - centre)
    typical = np.quantile(distances, 0.5, weights=weights, method="inverted_cdf")
    return centre, float(1.4826 * typical or np.average(distances, weights=weights))


def pulled_in(values: Floats, weights: Floats, deviations: float) -> Floats:
    """`values`, with none further than so many robust deviations from their median."""
    centre, scale = robust_location_and_scale(values, weights)
    return values.clip(centre - deviations * scale, centre + deviations * scale)


def _mean_and_deviation(values: Floats, weights: Floats) -> Spread:
    return _moments(NumberSummary.of(values, weights))


def _moments(summary: NumberSummary) -> Spread:
    return summary.mean, 0.0 if summary.constant else summary.deviation


def _differ(centres: Floats, scales: Floats, counts: Ints) -> bool:
    """Whether the columns differ by more than their χ² confidence limits allow, all held at 1 in 1,000."""
    varied = scales > 0
    if not varied.any():
        return False
    sizes, chance = counts[varied], 0.001 / varied.sum()
    low, high = (scales[varied] * np.sqrt(sizes / chdtri(sizes - 1, p)) for p in (chance, 1 - chance))
    return bool(
        low.max() > DIFFERENT_UNITS * high.min() or np.ptp(centres) > DIFFERENT_ORIGINS * scales.max()
    )
