"""Which columns of the tables become features, and as what."""

import shlex
from argparse import Namespace
from collections.abc import Sequence

import pandas as pd

from convexmtl.columns.names import matching_names, suggestion
from convexmtl.core.errors import warn
from convexmtl.files.tables.cells import Column
from convexmtl.files.tables.table import Table

_FEW_CATEGORIES = 10  # a side column with no more than this is never taken for names or addresses


class FeatureChoice:
    """--features, --drop and --categorical, which reach the columns of every table.

    A side table's column is also known as KEY.NAME, and is shown so if another table has the same name.
    """

    def __init__(
        self, args: Namespace, main: Table, sides: dict[str, Table], roles: dict[str, list[str]]
    ) -> None:
        tables = [main, *sides.values()]
        self._names = [name for table in tables for name in table.names]
        self._names += [f"{key}.{name}" for key, side in sides.items() for name in side.names]
        self._files = " or ".join(str(table.path) for table in tables)
        self._only = self._find(args.features, "--features")
        self._drop = self._find(args.drop, "--drop")
        self.categorical = self._find(args.categorical, "--categorical")
        self.left_out: dict[str, str] = {}
        self.dates: dict[str, str] = {}  # with their layouts
        for role, names in roles.items():
            if clash := [name for name in names if name in self._only | self._drop]:
                raise ValueError(f"column {clash[0]!r} is {role}, so it cannot be in --features or --drop")

    def read(
        self,
        table: Table,
        reserved: list[str],
        side_of: str | None = None,
        *,
        optional: Sequence[str] = (),
        usable: bool = True,
    ) -> pd.DataFrame:
        """The features in `table`. An `optional` column is one only if a flag names it."""
        features = {}
        for name, saved_name in zip(table.names, table.header, strict=True):
            aliases = {name, f"{side_of}.{name}"} if side_of else {name}
            asked = aliases & (self._only | self.categorical)
            if name in reserved or (name in optional and not asked):
                continue
            title = f"{side_of}.{name}" if side_of and self._names.count(name) > 1 else name
            column = table.column(name)
            if aliases & self._drop or (self._only and not aliases & self._only):
                self.left_out[title] = "as asked"
            elif not usable:
                if asked:
                    raise ValueError(
                        f"--model gp takes features from --side only, but {name!r} is in {table.path}"
                    )
                self.left_out[title] = "a GP takes features from --side only"
            elif not saved_name.strip() and not asked:
                self.left_out[title] = "no name"
            elif aliases & self.categorical or name in optional:
                features[title] = checked_labels(column)
            elif column.is_quantity():
                features[title] = _quantity(column)
                self.note_dates(title, column)
            elif side_of and not asked and _nearly_unique(column.labels()):
                self.left_out[title] = "nearly every row differs"
            else:
                features[title] = checked_labels(column)
        return pd.DataFrame(features, index=table.cells.index)

    def note_dates(self, title: str, column: Column) -> None:
        if layout := column.date_layout():
            self.dates[title] = layout

    def _find(self, wanted: list[str], flag: str) -> set[str]:
        for name in wanted:
            if not matching_names(name, self._names):
                hint = suggestion(name, self._names)
                raise ValueError(f"{flag}: no column {name!r} in {self._files}: {hint}")
        return {match for name in wanted for match in matching_names(name, self._names)}


def _quantity(column: Column) -> pd.Series:
    name = shlex.quote(column.name)
    remedy = f"; or pass --categorical {name} or --drop {name}"
    values = column.quantities(remedy)
    column.check_no_codes(remedy)
    return values


def checked_labels(column: Column, *, dated: bool = False) -> pd.Series:
    """The labels, with a warning if two differ by little more than letter case."""
    labels = column.date_labels() if dated else column.labels()
    spellings = pd.Series(labels.cat.categories)
    alike = spellings.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (twins := alike.duplicated(keep=False)).any():
        first, second = spellings[alike == alike[twins].iloc[0]][:2]
        warn(
            f"{column.path}: column {labels.name!r} has both {first!r} (row {labels.eq(first).idxmax()}) and "
            f"{second!r} (row {labels.eq(second).idxmax()}), which count as different labels"
        )
    return labels


def _nearly_unique(labels: pd.Series) -> bool:
    return labels.nunique() > max(_FEW_CATEGORIES, labels.count() / 2)
