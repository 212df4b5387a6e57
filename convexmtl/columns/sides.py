"""Side tables: the attributes of a column's labels, including labels that have no rows."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns.frames import as_frame, find_columns
from convexmtl.columns.labels import Levels, factorize, label_key
from convexmtl.core.arrays import Ints
from convexmtl.core.errors import warn


@dataclass(frozen=True, eq=False)
class SideTable:
    """`attributes` is indexed by the labels of the main table's `column`, and lists each once."""

    column: Hashable
    attributes: pd.DataFrame

    @classmethod
    def of(cls, column: Hashable, table: Any) -> Self:
        """From a table with a column of that name, or else one that is indexed by label."""
        name = f"the side table for {column!r}"
        frame = table.to_frame() if isinstance(table, pd.Series) else as_frame(table, name)
        if isinstance(column, str) and column in frame.columns:
            frame = frame.set_index(column)
        if frame.index.nlevels > 1:
            raise ValueError(
                f"{name} must be indexed by one label, but its index has {frame.index.nlevels} levels"
            )
        if frame.index.hasnans:
            raise ValueError(f"{name} has no label in row {frame.index.isna().argmax()}")
        keys = pd.Index([label_key(label) for label in frame.index.tolist()])
        if keys.has_duplicates:
            raise ValueError(f"{name} lists the label {keys[keys.duplicated()][0]!r} more than once")
        return cls(column, frame.copy())

    def positions(self, labels: Any) -> Ints:
        """The row of `attributes` for each label; −1 where it has none."""
        levels, rows = self._rows
        return rows[levels.codes(labels)]

    def at(self, labels: Any) -> pd.DataFrame:
        """A row of attributes for each label, numbered from 0. They are missing where the table lacks it."""
        return self.attributes.reset_index(drop=True).reindex(self.positions(labels)).reset_index(drop=True)

    def check_covers(self, labels: Any, *, fitting: bool, source: object = None) -> None:
        """Warn of labels that the table lacks. If it lacks all those of a fit, its key must be wrong."""
        source = source or f"the side table for {self.column!r}"
        distinct = factorize(labels)[1]
        absent = [label for label, row in zip(distinct, self.positions(distinct), strict=True) if row < 0]
        if fitting and len(absent) == len(distinct):
            raise ValueError(
                f"{source} lists none of the labels in column {self.column!r}: it has "
                f"{self.attributes.index[:2].tolist()} where the rows have {absent[:2]}"
            )
        if absent:
            warn(
                f"{source} lacks {len(absent):,} label(s) of column {self.column!r}, such as {absent[0]!r}: "
                "their side features count as missing"
            )

    @cached_property
    def _rows(self) -> tuple[Levels, Ints]:
        levels = Levels(self.attributes.index.tolist())
        return levels, np.append(np.argsort(levels.codes(self.attributes.index)), -1)


def side_tables(side: Mapping[Any, Any] | None, frame: pd.DataFrame) -> tuple[SideTable, ...]:
    """An estimator's `side={column: table}`, checked against the columns of `frame`."""
    if not isinstance(side, Mapping | None):
        raise TypeError(f"side must map task columns to tables, as in side={{{frame.columns[0]!r}: table}}")
    given = {key: table for key, table in (side or {}).items() if table is not None}
    names = find_columns(frame, list(given), "side")
    return tuple(SideTable.of(name, table) for name, table in zip(names, given.values(), strict=True))


def attribute_names(columns: Iterable[Hashable], sides: Iterable[SideTable]) -> list[list[Hashable]]:
    """What `join` calls each side's attributes: COLUMN.NAME where two tables have the same name."""
    sides = list(sides)
    taken = [*columns, *(name for side in sides for name in side.attributes)]
    return [
        [f"{side.column}.{name}" if taken.count(name) > 1 else name for name in side.attributes]
        for side in sides
    ]


def join(frame: pd.DataFrame, sides: Iterable[SideTable]) -> pd.DataFrame:
    """`frame`, and then the attributes of each row's labels."""
    sides = list(sides)
    joined = [
        side.at(frame[side.column]).set_axis(frame.index).set_axis(names, axis=1)
        for side, names in zip(sides, attribute_names(frame.columns, sides), strict=True)
    ]
    return pd.concat([frame, *joined], axis=1) if joined else frame
