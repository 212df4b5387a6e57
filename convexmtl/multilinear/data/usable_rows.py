"""A table in memory, or one partition of a Dask table: its usable rows, and a summary that adds up over parts."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns import Levels, find_columns
from convexmtl.columns.copies import fingerprints
from convexmtl.columns.frames import as_numbers
from convexmtl.columns.labels import factorize, label_key
from convexmtl.columns.sides import SideTable, join, side_tables
from convexmtl.columns.summaries import Summary, summarise
from convexmtl.core.arrays import Floats, Ints, as_weights
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows

type Fingerprints = tuple[Ints, Floats, Floats]


@dataclass(frozen=True, eq=False)
class Roles:
    """The columns of X that are not features. The key of a side table is none either."""

    tasks: list[Hashable]
    exposure: Hashable
    sides: tuple[SideTable, ...]

    @classmethod
    def of(cls, frame: Any, tasks: Any, exposure: Hashable, side: Any) -> Self:
        columns = [] if tasks is None else find_columns(frame, tasks, "tasks")
        exposure = None if exposure is None else find_columns(frame, [exposure], "exposure")[0]
        if exposure in columns:
            raise ValueError(f"{exposure!r} cannot be both a task column and the exposure")
        return cls(columns, exposure, side_tables(side, frame))

    def features(self, frame: pd.DataFrame) -> list[Hashable]:
        others = {*self.tasks, self.exposure, *(side.column for side in self.sides)}
        return [name for name in frame.columns if name not in others]


@dataclass(frozen=True, eq=False)
class UsableRows:
    """`frame` has its side tables joined. `targets` is (rows, columns), and an entry is one that is not NaN.

    `source` holds each row's position in X, and `folds` each entry's fold.
    """

    frame: pd.DataFrame
    targets: Floats
    weights: Floats
    source: Ints
    folds: Ints

    @classmethod
    def of(cls, frame: pd.DataFrame, targets: Floats, wide: bool, sample_weight: Any, roles: Roles) -> Self:
        """A row with no weight, no target or no exposure takes no part in anything."""
        if len(targets) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}")
        if not wide and np.isnan(targets).any():
            raise ValueError(
                f"y contains NaN, first in row {np.isnan(targets).argmax()}: drop the rows with no target"
            )
        weights = as_weights(sample_weight, len(frame))
        used = (weights > 0) & ~np.isnan(targets).all(axis=1)
        if roles.exposure is not None:
            unexposed = used & (as_numbers(frame[roles.exposure], f"the exposure {roles.exposure!r}") == 0)
            if (impossible := unexposed & (targets > 0).any(axis=1)).any():
                raise ValueError(f"row {impossible.argmax()} has a target above 0, but its exposure is 0")
            used &= ~unexposed
        whole = cls(frame, targets, weights, np.arange(len(frame)), np.zeros(targets.shape, np.int64)).take(
            used
        )
        return replace(whole, frame=join(whole.frame, roles.sides))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)] or parts[:1]
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS)
        return cls(pd.concat([part.frame for part in parts], ignore_index=True), *arrays)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def observed(self) -> np.typing.NDArray[np.bool_]:
        return ~np.isnan(self.targets)

    def fingerprints(self, ignored: Sequence[Hashable] | None = None) -> Fingerprints:
        """What tells copies: a hash of X, the target, and the weight."""
        return *fingerprints(self.frame, self.targets, ignored), self.weights

    def take(self, rows: np.typing.NDArray[np.bool_]) -> Self:
        if rows.all():
            return self
        return type(self)(
            self.frame.iloc[np.flatnonzero(rows)], *(getattr(self, name)[rows] for name in _ARRAYS)
        )

    def rows(self, layout: Layout) -> Rows:
        """One for each entry, in C order and in the data's units."""
        row, target = np.nonzero(self.observed)
        same = self.targets.shape[1] == 1
        design = layout.design(self.frame, layout.codes(self.frame), slice(None) if same else row, target)
        return Rows(
            design, self.targets[row, target], self.weights[row], np.ones(len(row)), self.folds[row, target]
        )


_ARRAYS = ("targets", "weights", "source", "folds")


@dataclass(frozen=True, eq=False)
class Survey:
    """What a first pass learns of some parts of a table. `sizes` holds each part's entries."""

    features: dict[Hashable, Summary]
    levels: dict[Hashable, Levels]
    dtypes: dict[Hashable, Any]
    rows: dict[Hashable, Counter[str]]  # of each label
    least: Floats  # of each target
    weight: float
    sizes: list[int]

    @classmethod
    def of(cls, table: UsableRows, roles: Roles) -> Self:
        entries = table.weights * table.observed.sum(axis=1)
        return cls(
            {name: summarise(table.frame[name], entries) for name in roles.features(table.frame)},
            {name: Levels.of(table.frame[name]) for name in roles.tasks},
            dict(table.frame.dtypes.items()),
            {name: _label_counts(table.frame[name]) for name in roles.tasks},
            np.fmin.reduce(table.targets, initial=np.inf),
            float(entries.sum()),
            [int(table.observed.sum())],
        )

    def __add__(self, other: Survey) -> Survey:
        if not (self.weight and other.weight):  # an empty part cannot tell numbers from text
            return replace(self if self.weight else other, sizes=self.sizes + other.sizes)
        return Survey(
            {name: add(summary, other.features[name]) for name, summary in self.features.items()},
            {name: Levels([*each.labels, *other.levels[name].labels]) for name, each in self.levels.items()},
            self.dtypes,
            {name: counts + other.rows[name] for name, counts in self.rows.items()},
            np.minimum(self.least, other.least),
            self.weight + other.weight,
            self.sizes + other.sizes,
        )


def _label_counts(column: pd.Series[Any]) -> Counter[str]:
    codes, labels = factorize(column)
    return Counter(dict(zip(map(label_key, labels), np.bincount(codes).tolist(), strict=True)))
