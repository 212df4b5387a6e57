"""How a new table becomes the X of a fitted model."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns.sides import SideTable, join
from convexmtl.files.models import ModelFile, read_model
from convexmtl.files.tables.table import Table

STACKED = "target"  # the task column that a GP's several targets become


@dataclass(frozen=True, eq=False)
class Recipe:
    """`kinds` gives each column of X, in order, as "number", "ignored", or any other word for labels.

    `dates` has the layout of each column that held dates; it is None if the model was fitted in Python.
    """

    kinds: dict[Hashable, str]
    dates: dict[Any, str | None] | None
    sides: tuple[SideTable, ...] = ()  # a file of version 1 keeps them beside the model

    @classmethod
    def of(cls, saved: ModelFile) -> Self:
        kinds, notes = dict(saved.predictor.column_kinds), saved.notes
        if notes.get("stacked"):
            del kinds[STACKED]
        if saved.version > 1:
            return cls(kinds, notes.get("dates"))
        sides = tuple(_side_of_version1(key, **side) for key, side in dict(notes.get("sides", ())).items())
        return cls(kinds, dict.fromkeys(notes["dates"]) if "dates" in notes else None, sides)

    def apply(self, table: Table) -> pd.DataFrame:
        keys = {side.column: table.column(str(side.column)).labels() for side in self.sides}
        for side in self.sides:
            side.check_covers(keys[side.column], fitting=False)
        joined = join(pd.DataFrame(keys, index=table.cells.index), self.sides)
        columns = {name: joined[name] if name in joined else self._read(table, name) for name in self.kinds}
        return pd.DataFrame(columns, index=table.cells.index)

    def _read(self, table: Table, name: Hashable) -> pd.Series | float:
        if self.kinds[name] == "ignored":
            return np.nan
        # A model that was fitted on an array knows its columns by position.
        by_position = isinstance(name, int) and len(table.names) == len(self.kinds)
        title = table.names[list(self.kinds).index(name)] if by_position else str(name)
        dates = self.dates or {}
        column = table.column(title, dates.get(name))
        if self.kinds[name] != "number":
            return column.date_labels() if name in dates else column.labels()
        values = column.quantities()
        if self.dates is not None and values.count() and column.holds_dates() != (name in dates):
            found, fitted = ("numbers", "dates") if name in dates else ("dates", "numbers")
            raise ValueError(
                f"{table.path}: column {name!r} holds {found}, but the model was fitted on {fitted}"
            )
        return values


def read_predicting_model(path: Path) -> ModelFile:
    if (saved := read_model(path)).estimator == "MultitaskImputer":
        raise ValueError(
            f"{path} is an imputer, which has no target: load it in Python, and call its transform"
        )
    return saved


def _side_of_version1(column: str, labels: list[str], columns: dict[str, Any]) -> SideTable:
    typed = {
        name: cells if isinstance(cells, np.ndarray) else pd.Categorical(cells)
        for name, cells in columns.items()
    }
    return SideTable(column, pd.DataFrame(typed, index=labels))
