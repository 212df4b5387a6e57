"""The part that each column of a frame plays in the filling."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from convexmtl.columns.frames import DATES, DURATIONS, as_numbers, is_polars
from convexmtl.columns.labels import Levels, label_key, native
from convexmtl.core.arrays import Floats, Ints

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "complex")


@dataclass(frozen=True, eq=False)
class Columns:
    """`numbers` are filled. `quantities` (truth values, dates, durations) and `labels` only inform the filling."""

    numbers: list[Hashable]
    quantities: list[Hashable]
    labels: dict[Hashable, Levels]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """A column of labels that never repeat, or never differ, tells nothing."""
        numbers, quantities, labels = [], [], {}
        for name, column in frame.items():
            kind = infer_dtype(native(column).dropna())
            if column.dtype.kind in "iufc" or kind in _NUMBERS:
                numbers.append(name)
            elif kind in ("boolean", *DATES, *DURATIONS):
                quantities += [name] * bool(column.notna().any())
            elif 1 < len(levels := Levels(_keys(column).dropna().unique())) + column.hasnans < len(column):
                labels[name] = levels
        if not numbers:
            raise ValueError("the table has no column of numbers to complete")
        return cls(numbers, quantities, labels)

    def read(self, frame: pd.DataFrame) -> tuple[Floats, Ints]:
        """The numbers and then the quantities; and the labels' levels, of which a missing label is one more."""
        values = [as_numbers(frame[name], f"column {name!r}") for name in self.numbers + self.quantities]
        codes = [
            levels.codes(_keys(frame[name]), missing=len(levels)) for name, levels in self.labels.items()
        ]
        return np.column_stack(values), np.array(codes, np.int64).reshape(len(codes), len(frame)).T

    def written(self, table: Any, frame: pd.DataFrame, filled: Floats) -> Any:
        """A copy of the pandas or Polars `table`, with the numbers of each column that had holes replaced."""
        holed = {name: filled[:, k] for k, name in enumerate(self.numbers) if frame[name].hasnans}
        if is_polars(table):
            import polars

            return table.with_columns(polars.Series(str(name), column) for name, column in holed.items())
        result = table.copy()
        for name, column in holed.items():
            dtype = frame[name].dtype
            result[name] = pd.Series(column, dtype=dtype if dtype.kind == "f" else None).array
        return result

    def alone(self, table: Any, numbers: Floats) -> Any:
        """A frame like `table` with the number columns only, and these values in them."""
        columns = dict(zip(self.numbers, numbers.T, strict=False))
        if is_polars(table):
            import polars

            return polars.DataFrame(columns)
        return pd.DataFrame(columns, index=table.index).rename_axis(columns=table.columns.names)


def _keys(column: pd.Series[Any]) -> pd.Series[Any]:
    """Cells of any type, lists too, as labels."""
    return column.map(label_key, na_action="ignore") if column.dtype == object else column
