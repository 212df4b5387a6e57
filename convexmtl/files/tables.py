"""A table as it was saved, and how its columns are found by name."""

import difflib
import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from convexmtl.files.cells import Column, number_pattern
from convexmtl.files.formats import WORKBOOKS, TableFormat


@dataclass(frozen=True, eq=False)
class Table:
    """`cells` holds every cell as saved, under tidied names, indexed by the row's number in the file.

    `header` holds the names as saved, to write them back.
    """

    path: Path
    cells: pd.DataFrame
    header: tuple[str, ...]
    format: TableFormat

    @cached_property
    def names(self) -> list[str]:
        return self.cells.columns.tolist()

    def find(self, name: str) -> str:
        """The table's own spelling of `name`, or an error with the nearest name that it has."""
        matches = matching_names(name, self.names)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{self.path}: {name!r} could be any of the columns {listed(matches)}")
        message = f"{self.path} has no column {name!r}: {suggestion(name, self.names)}"
        if self.path.suffix.lower() in WORKBOOKS and self.format.sheet is None:
            message += f"; for a sheet other than the first, pass {self.format.flag('sheet', 'NAME')}"
        elif len(self.names) == 1:
            message += f"; if cells are split by another sign, pass {self.format.flag('sep', 'SIGN')}"
        elif self.format.names is None and any(re.fullmatch(number_pattern("."), n) for n in self.names):
            message += f"; if the file has no header, pass {self.format.flag('names', 'A,B,C')}"
        raise ValueError(message)

    def column(self, name: str) -> Column:
        return Column(self.cells[self.find(name)], self.path, self.format)

    def warn_of_totals(self) -> None:
        """A row of totals below the data would be learned from like any other."""
        first = self.cells.iloc[:, 0].astype("string").str.strip()
        totals = first.str.fullmatch("(grand )?(totals?|sum|average|mean):?", case=False, na=False)
        if totals.iloc[-1] and totals.sum() == 1:
            message = (
                f"row {first.index[-1]} starts with {first.iloc[-1]!r}: remove it if it sums up the others"
            )
            warnings.warn(f"{self.path}, {message}", stacklevel=2)


def matching_names(name: str, names: Sequence[str]) -> list[str]:
    """`name` itself if present, else the names that differ only in letter case, spaces or underscores."""
    if name in names:
        return [name]
    return [other for other in names if _folded(other) == _folded(name)]


def suggestion(name: str, names: Sequence[str]) -> str:
    by_folded = {_folded(other): other for other in names}
    nearest = difflib.get_close_matches(_folded(name), by_folded, n=1)
    return f"did you mean {by_folded[nearest[0]]!r}?" if nearest else f"the columns are {listed(names)}"


def listed(names: Sequence[object], limit: int = 12) -> str:
    shown = ", ".join(f"{name!r:.80}" for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
