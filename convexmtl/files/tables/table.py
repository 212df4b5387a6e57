"""A table as it was saved, and how its columns are found by name."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Self

import pandas as pd

from convexmtl.columns.names import listed, matching_names, suggestion
from convexmtl.core.errors import warn
from convexmtl.files.tables.cells import Column, stripped
from convexmtl.files.tables.formats import PARQUET, WORKBOOKS, TableFormat
from convexmtl.files.tables.numerals import plain_pattern

_TOTALS = r"(?:grand |overall )?(?:totals?|sum|average|mean)\b"
_MAX_TOTALS = 4  # a longer run of such rows at the end is data: "Mean 1", "Mean 2", …


@dataclass(frozen=True, eq=False)
class Table:
    """`cells` holds every cell as saved, under tidied names, indexed by the row's number in the file.

    `header` holds the names as saved, to write them back.
    """

    path: Path
    cells: pd.DataFrame
    header: tuple[str, ...]
    format: TableFormat

    @classmethod
    def of(cls, grid: pd.DataFrame, header: tuple[str, ...], path: Path, format: TableFormat) -> Self:
        names = pd.Index([" ".join(name.split()) or f"column{k}" for k, name in enumerate(header, 1)])
        if repeated := names[names.duplicated(keep=False)].unique().tolist():
            skip, name = format.flag("skip-rows", "N"), format.flag("names", "A,B,C")
            raise ValueError(
                f"{path} has more than one column named {listed(repeated)}: rename them, skip a row of group "
                f"names with {skip}, or, if the file has no header, pass {name}"
            )
        return cls(path, grid.set_axis(names, axis=1), header, format)

    @cached_property
    def names(self) -> list[str]:
        return self.cells.columns.tolist()

    @property
    def is_text(self) -> bool:
        """Whether the file was delimited text, whose cells have no types."""
        typed = self.path.suffix.lower() in (*WORKBOOKS, *PARQUET) or self.path.is_dir()
        return self.format.sep is not None and not typed

    def find(self, name: str) -> str:
        """The table's own spelling of `name`, or an error with the nearest name that it has."""
        matches = matching_names(name, self.names)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{self.path}: {name!r} could be any of the columns {listed(matches)}")
        message = f"{self.path} has no column {name!r}: {suggestion(name, self.names)}"
        if all(matching_names(part, self.names) for part in name.split(",")):
            message += "; to name several, put spaces between them"
        elif self.path.suffix.lower() in WORKBOOKS and self.format.sheet is None:
            message += f"; for a sheet other than the first, pass {self.format.flag('sheet', 'NAME')}"
        elif len(self.names) == 1:
            message += f"; if cells are split by another sign, pass {self.format.flag('sep', 'SIGN')}"
        elif self.format.names is None and any(re.fullmatch(plain_pattern("."), n) for n in self.names):
            message += f"; if the file has no header, pass {self.format.flag('names', 'A,B,C')}"
        raise ValueError(message)

    def column(self, name: str, date_layout: str | None = None) -> Column:
        return Column(self.cells[self.find(name)], self.path, self.format, date_layout)

    def without_totals(self) -> Self:
        """The table less the last rows that sum up the others, which must not be learned from."""
        n_rows = len(self.cells)
        totals = list(takewhile(bool, map(self._total_in, range(n_rows - 1, -1, -1)[: _MAX_TOTALS + 1])))
        if not 0 < len(totals) < min(n_rows, _MAX_TOTALS + 1):
            return self
        for row, label in zip(self.cells.index[::-1], totals, strict=False):
            warn(f"{self.path}, row {row} starts with {label!r}, so it takes no part in the fit")
        return replace(self, cells=self.cells.iloc[: -len(totals)])

    def _total_in(self, position: int) -> str:
        """The row's first text, if it starts as "Total sales" does and is no label that other rows have."""
        row = stripped(self.cells.iloc[position].astype(object))
        first = int(row.ne("").argmax())
        if not re.match(_TOTALS, label := str(row.iloc[first]), re.IGNORECASE):
            return ""
        return label if stripped(self.cells.iloc[:, first]).eq(label).sum() == 1 else ""
