"""What the encoder needs to know of a column. The summaries of a table's parts add up to the table's."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from convexmtl.columns.frames import DATES, DURATIONS, as_numbers
from convexmtl.columns.labels import factorize, label_key, native
from convexmtl.core.arrays import Floats

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "complex", "empty"}


@dataclass(frozen=True)
class NumberSummary:
    """The weighted mean and deviation, and the range, of the values that are present."""

    weight: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    n_missing: int = 0

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> NumberSummary:
        missing = np.isnan(values)
        values, weights = values[~missing], weights[~missing]
        if not len(values):
            return cls(n_missing=len(missing))
        low, high = float(values.min()), float(values.max())
        span = high - low or 1.0
        unit = (values - low) / span  # squares of these neither overflow nor underflow
        mean = float(np.average(unit, weights=weights))
        deviation = math.sqrt(np.average((unit - mean) ** 2, weights=weights))
        return cls(float(weights.sum()), low + span * mean, span * deviation, low, high, int(missing.sum()))

    def __add__(self, other: NumberSummary) -> NumberSummary:
        weight = self.weight + other.weight
        share, shift = other.weight / (weight or 1.0), other.mean - self.mean
        deviation = math.hypot(
            math.sqrt(1 - share) * self.deviation,
            math.sqrt(share) * other.deviation,
            math.sqrt(share * (1 - share)) * shift,
        )
        low, high = min(self.low, other.low), max(self.high, other.high)
        n_missing = self.n_missing + other.n_missing
        return NumberSummary(weight, self.mean + share * shift, deviation, low, high, n_missing)

    @property
    def constant(self) -> bool:
        """Whether the values differ by rounding at most."""
        return self.high - self.low <= 1e-15 * max(abs(self.low), abs(self.high))

    @property
    def two_valued(self) -> bool:
        """variance ≤ (mean − low)(high − mean), with equality only if every value is at one end."""
        bound = math.sqrt(max(self.mean - self.low, 0)) * math.sqrt(max(self.high - self.mean, 0))
        return self.deviation >= (1 - 1e-6) * bound


@dataclass(frozen=True)
class CategorySummary:
    """The rows and weight of each category, in order of appearance. None stands for a missing value."""

    rows: Counter[str | None]
    weights: Counter[str | None]

    @classmethod
    def of(cls, column: pd.Series[Any], weights: Floats) -> CategorySummary:
        codes, labels = factorize(column)
        keys = [None, *map(label_key, labels)]
        summary = cls(Counter(), Counter())
        for tally, each in ((summary.rows, None), (summary.weights, weights)):
            for key, total in zip(keys, np.bincount(codes + 1, each, len(keys)).tolist(), strict=True):
                tally[key] += total  # type: ignore[assignment]  # a Counter adds floats too
        return summary

    def __add__(self, other: CategorySummary) -> CategorySummary:
        return CategorySummary(self.rows + other.rows, self.weights + other.weights)


Summary = NumberSummary | CategorySummary


def summarise(column: pd.Series[Any], weights: Floats) -> Summary:
    """Text and categorical columns are categories. Numbers, truth values and times are numbers."""
    if _holds_numbers(native(column)):
        return NumberSummary.of(as_numbers(column, f"column {column.name!r}"), weights)
    return CategorySummary.of(column, weights)


def _holds_numbers(column: pd.Series[Any]) -> bool:
    if column.dtype != object:
        return column.dtype.kind in "biufcmM" or isinstance(column.dtype, pd.PeriodDtype)
    kind = infer_dtype(column.dropna())
    # A fraction is a measurement, so beside one a stray "?" is an error and not a category.
    return kind in (*_NUMERIC, *DATES, *DURATIONS) or (
        kind != "string" and any(isinstance(each, float) and each % 1 > 0 for each in column)
    )
