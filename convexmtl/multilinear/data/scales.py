"""The scale on which each feature enters the model: its own or a logarithm, and how far it is followed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats

REACH = 1.25  # a feature is followed past its 95th percentile by this times that's distance from the median
SKEWED = 1.0  # the skewness from which a logarithm is worth trying


@dataclass(frozen=True)
class Logarithm:
    """u = (log(x − origin) − centre) / scale, for column `column` of the encoder's matrix."""

    column: int
    origin: float
    centre: float
    scale: float
    least: float  # of x − origin

    @classmethod
    def of(cls, column: int, values: Floats, zero: float) -> Self | None:
        """None unless the values are skewed. `zero` is where the raw number is 0."""
        centred = values - values.mean()
        if np.mean(centred**3) <= SKEWED * np.mean(centred**2) ** 1.5:
            return None
        low = values.min()
        typical = np.median(values[values > low]) - low
        origin = zero if 1e-3 * typical < low - zero < 10 * typical else low - typical / 4
        logs = np.log(values - origin)
        return cls(column, float(origin), float(logs.mean()), float(logs.std()), float(low - origin) / 4)

    def __call__(self, values: Floats) -> Floats:
        return np.asarray((np.log(np.maximum(values - self.origin, self.least)) - self.centre) / self.scale)

    def inverse(self, u: Floats) -> Floats:
        return np.asarray(self.origin + np.exp(self.centre + self.scale * u))


@dataclass(frozen=True, eq=False)
class Scales:
    """Takes the `logarithms`, then holds each column between `low` and `high`. Those `dropped` become 0."""

    logarithms: tuple[Logarithm, ...] = ()
    low: Floats | None = None
    high: Floats | None = None
    dropped: tuple[int, ...] = ()
    dampings: tuple[tuple[int, float, float], ...] = ()  # a column, its last value, and its pace past that

    def __call__(self, x: Floats) -> Floats:
        """Overwrites x."""
        for logarithm in self.logarithms:
            x[:, logarithm.column] = logarithm(x[:, logarithm.column])
        x[:, list(self.dropped)] = 0
        for column, last, pace in self.dampings:
            x[:, column] -= (1 - pace) * (x[:, column] - last).clip(0)
        return x if self.low is None else x.clip(self.low, self.high, out=x)

    def limited(self, x: Floats, clear: ArrayLike, free: ArrayLike) -> Self:
        """With limits around the training values `x`, but for the columns where `free` is true.

        A `clear` effect of evenly spread values is followed for half their range past either end.
        A thin tail gives no such licence.
        """
        least, low, middle, high, most = np.quantile(x, [0, 0.05, 0.5, 0.95, 1], axis=0)
        low, high = (
            np.minimum(least, low + REACH * (low - middle)),
            np.maximum(most, high + REACH * (high - middle)),
        )
        low, high = np.where(clear, low, least), np.where(clear, high, most)
        return replace(self, low=np.where(free, -np.inf, low), high=np.where(free, np.inf, high))

    def tangents(self, n_columns: int) -> tuple[Floats, Floats]:
        """(at, per) such that u ≈ (x − at) / per near u = 0; exact for a column with no logarithm."""
        at, per = np.zeros(n_columns), np.ones(n_columns)
        for each in self.logarithms:
            at[each.column] = each.origin + np.exp(each.centre)
            per[each.column] = each.scale * np.exp(each.centre)
        return at, per
