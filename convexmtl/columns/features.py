"""Feature columns as a matrix: (value − centre) / scale for numbers, and indicators for categories."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexmtl.columns.frames import as_numbers
from convexmtl.columns.labels import Levels
from convexmtl.columns.summaries import CategorySummary, NumberSummary, Summary, summarise
from convexmtl.core.arrays import Floats, Ints

_BLOCK = 2**16  # entries encoded at a time, to stay in cache


@dataclass(frozen=True)
class Number:
    """The value, with `fill` for a missing one; then, if there are two centres, whether it is missing."""

    name: Hashable
    fill: float
    two_valued: bool
    centres: list[float]
    scales: list[float]

    @classmethod
    def of(cls, name: Hashable, summary: NumberSummary, standardize: bool) -> Self | None:
        if summary.weight == 0 or (standardize and summary.constant and not summary.n_missing):
            return None
        centres, scales = [summary.mean], [summary.deviation]
        if summary.constant:
            scales = [abs(summary.mean) or 1.0]
        elif summary.two_valued:  # an indicator in any units: a rare one must not be magnified
            scales = [summary.high - summary.low]
        if not standardize:
            centres, scales = [0.0], [1.0]
        if summary.n_missing:
            centres, scales = [*centres, 0.0], [*scales, 1.0]
        return cls(name, summary.mean, summary.two_valued, centres, scales)

    @property
    def names(self) -> list[str]:
        return [str(self.name), f"{self.name} is missing"][: len(self.centres)]

    @property
    def indicators(self) -> list[bool]:
        return [self.two_valued, True][: len(self.centres)]

    def read(self, column: pd.Series[Any]) -> NDArray[Any]:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
            return column.to_numpy()  # always finite, and cheaper to convert a block at a time
        return as_numbers(column, f"column {self.name!r}")

    def write(self, values: Any, out: Floats) -> None:
        missing = np.isnan(values)
        out[0] = (np.where(missing, self.fill, values) - self.centres[0]) / self.scales[0]
        out[1:] = missing


@dataclass(frozen=True)
class Category:
    """One indicator per label; then, if there is a centre to spare, one for a missing value.

    Any other value has the indicators' centres if `averaged`, and else zeros.
    """

    name: Hashable
    labels: list[str]
    centres: list[float]
    scales: list[float]
    averaged: bool = False

    @classmethod
    def of(cls, name: Hashable, summary: CategorySummary, standardize: bool) -> Self | None:
        weights, n_rows = summary.weights, summary.rows.total()
        # A category seen once tells nothing about any other row, so a column of identifiers keeps none.
        useful = [key for key, count in summary.rows.items() if 1 < count < n_rows]
        kept = sorted(useful, key=lambda key: -summary.rows[key])
        if not kept:
            return None
        labels = Levels(key for key in kept if key is not None).to_json()
        total = sum(weights[key] for key in kept) if len(kept) > 1 else weights.total()
        shares = [weights[key] / total for key in ([*labels, None] if None in kept else labels)]
        return cls(
            name, labels, shares if standardize else [0.0] * len(shares), [1.0] * len(shares), len(kept) > 1
        )

    @property
    def names(self) -> list[str]:
        names = [*(f"{self.name}={label}" for label in self.labels), f"{self.name} is missing"]
        return names[: len(self.centres)]

    @property
    def indicators(self) -> list[bool]:
        return [True] * len(self.centres)

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self.labels)

    def read(self, column: pd.Series[Any]) -> Ints:
        return self._levels.codes(column, missing=len(self.labels))

    def knows(self, column: pd.Series[Any]) -> NDArray[np.bool_]:
        """Which rows have an indicator."""
        codes = self.read(column)
        return (codes >= 0) & (codes < len(self.centres))

    def write(self, values: Any, out: Floats) -> None:
        np.subtract(values == np.arange(len(out))[:, None], np.array(self.centres)[:, None], out=out)
        if self.averaged:
            out[:, (values < 0) | (values >= len(out))] = 0


@dataclass(frozen=True)
class FeatureEncoder:
    """Encoded column j is (raw_j − centres[j]) / scales[j], where raw_j is a number or an indicator.

    A missing number is the training mean. A rare or unseen category is the average one.
    `ignored` names the columns that carry nothing: empty, constant, or different in every row. `grouped` names
    those with more than `most_categories`, which get no indicators and are left to the caller.
    """

    columns: tuple[Number | Category, ...]
    ignored: tuple[Hashable, ...]
    grouped: tuple[Hashable, ...] = ()

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        weights: Floats | None = None,
        *,
        standardize: bool = True,
        most_categories: float = np.inf,
    ) -> Self:
        """`weights`, one per row, are positive."""
        weights = np.ones(len(frame)) if weights is None else weights
        summaries = {name: summarise(column, weights) for name, column in frame.items()}
        return cls.from_summaries(summaries, standardize=standardize, most_categories=most_categories)

    @classmethod
    def from_summaries(
        cls,
        summaries: Mapping[Hashable, Summary],
        *,
        standardize: bool = True,
        most_categories: float = np.inf,
    ) -> Self:
        found = {
            name: Number.of(name, summary, standardize)
            if isinstance(summary, NumberSummary)
            else Category.of(name, summary, standardize)
            for name, summary in summaries.items()
        }
        ignored = tuple(name for name, column in found.items() if column is None)
        grouped = tuple(
            name
            for name, each in found.items()
            if isinstance(each, Category) and len(each.labels) > most_categories
        )
        return cls(
            tuple(each for name, each in found.items() if each and name not in grouped), ignored, grouped
        )

    @cached_property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def centres(self) -> Floats:
        return np.array([centre for column in self.columns for centre in column.centres])

    @property
    def scales(self) -> Floats:
        return np.array([scale for column in self.columns for scale in column.scales])

    @cached_property
    def indicators(self) -> tuple[bool, ...]:
        """Which encoded columns take two values."""
        return tuple(flag for column in self.columns for flag in column.indicators)

    @property
    def spans(self) -> list[tuple[Number | Category, range]]:
        """Each column, and the encoded columns that it fills."""
        edges = accumulate((len(column.centres) for column in self.columns), initial=0)
        return [(column, range(*ends)) for column, ends in zip(self.columns, pairwise(edges), strict=True)]

    @property
    def two_valued(self) -> list[int]:
        """One encoded column for each column that takes two values."""
        return [
            span[0]
            for column, span in self.spans
            if (column.two_valued if isinstance(column, Number) else len(span) <= 2)
        ]

    @property
    def kinds(self) -> dict[Hashable, str]:
        """Each column of the fitted frame as "number", "category" or "ignored"."""
        used = {column.name: type(column).__name__.lower() for column in self.columns}
        return used | dict.fromkeys(self.grouped, "category") | dict.fromkeys(self.ignored, "ignored")

    def transform(self, frame: pd.DataFrame) -> Floats:
        """The (rows, encoded columns) matrix."""
        matrix = np.empty((len(frame), len(self.centres)))
        for rows, block in self.blocks(frame):
            matrix[rows] = block.T
        return matrix

    def blocks(self, frame: pd.DataFrame) -> Iterator[tuple[slice, Floats]]:
        """Runs of rows, each with the transpose of its part of the matrix."""
        values = [column.read(frame[column.name]) for column in self.columns]
        spans, width = self.spans, len(self.centres)
        step = max(2048, _BLOCK // max(width, 1))
        for start in range(0, len(frame), step):
            rows = slice(start, min(start + step, len(frame)))
            block = np.empty((width, rows.stop - start))
            for (column, span), read in zip(spans, values, strict=True):
                column.write(read[rows], block[span.start : span.stop])
            yield rows, block

    def to_json(self) -> dict[str, Any]:
        return {"columns": [asdict(column) for column in self.columns], "ignored": list(self.ignored)}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Self:
        columns = (Category(**each) if "labels" in each else Number(**each) for each in state["columns"])
        return cls(tuple(columns), tuple(state["ignored"]))
