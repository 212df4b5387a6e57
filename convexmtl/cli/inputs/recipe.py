"""How a new table becomes the X of a fitted model, and the notes that a model file keeps for that."""

from argparse import Namespace
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.cli.inputs.dataset import Dataset
from convexmtl.cli.inputs.reading_options import table_format
from convexmtl.columns.sides import SideTable, join
from convexmtl.files.models import ModelFile, State
from convexmtl.files.tables.table import Table
from convexmtl.fitted import tensor_fits


def notes_on(model: Any, data: Dataset, args: Namespace) -> State:
    """What `predict` needs to know of the fitted table, and the model does not."""
    gp = not tensor_fits(model)
    return {
        "missing": table_format(args).missing,
        "dates": data.dates,
        "stacked": list(data.targets) if gp and data.targets.shape[1] > 1 else [],
        "sides": () if gp else data.sides,
    }


@dataclass(frozen=True, eq=False)
class Recipe:
    """`kinds` gives each column of X, in order, as "number", "category" (task labels too) or "ignored"."""

    kinds: dict[Hashable, str]
    sides: tuple[SideTable, ...]
    dates: list[str] | None = None  # the numbers that were dates, if that is known

    @classmethod
    def of(cls, saved: ModelFile) -> Self:
        """The model knows its columns, so one that was saved from Python serves as well."""
        sides = saved.notes.get("sides", ())
        if saved.version == 1:
            sides = tuple(_side_of_version1(column, **side) for column, side in dict(sides).items())
        if not tensor_fits(saved.model):
            tasks = saved.model.tasks_[:1] if saved.notes.get("stacked") else saved.model.tasks_
            return cls(dict.fromkeys(tasks, "category"), sides)
        columns = getattr(saved.model, "feature_names_in_", range(saved.model.n_features_in_))
        kinds = saved.model.encoder_.kinds
        return cls({name: kinds.get(name, "category") for name in columns}, sides, saved.notes.get("dates"))

    def apply(self, table: Table) -> pd.DataFrame:
        keys = {side.column: table.column(str(side.column)).labels() for side in self.sides}
        joined = join(pd.DataFrame(keys, index=table.cells.index), self.sides)
        columns = {name: joined[name] if name in joined else self._read(table, name) for name in self.kinds}
        return pd.DataFrame(columns, index=table.cells.index)

    def _read(self, table: Table, name: Hashable) -> pd.Series | float:
        if self.kinds[name] == "ignored":
            return np.nan
        # A model that was fitted on an array knows its columns by position.
        by_position = isinstance(name, int) and len(table.names) == len(self.kinds)
        column = table.column(table.names[list(self.kinds).index(name)] if by_position else str(name))
        if self.kinds[name] == "category":
            return column.labels()
        values = column.quantities()
        if self.dates is not None and values.count() and column.holds_dates() != (name in self.dates):
            found, fitted = ("numbers", "dates") if name in self.dates else ("dates", "numbers")
            raise ValueError(
                f"{table.path}: column {name!r} holds {found}, but the model was fitted on {fitted}"
            )
        return values


def _side_of_version1(column: str, labels: list[str], columns: dict[str, Any]) -> SideTable:
    typed = {
        name: cells if isinstance(cells, np.ndarray) else pd.Categorical(cells)
        for name, cells in columns.items()
    }
    return SideTable(column, pd.DataFrame(typed, index=labels))
