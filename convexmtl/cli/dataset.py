"""From the tables and flags of `fit` to X and y, with an account of every column and row left out."""

import shlex
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from convexmtl import progress
from convexmtl.cli import sides as side_tables
from convexmtl.cli.paths import side_files, table_format
from convexmtl.columns import label_key
from convexmtl.files.cells import Column
from convexmtl.files.reading import read_table
from convexmtl.files.tables import Table, matching_names, suggestion

CLASSIFYING = ("logistic", "hinge")
TARGET_MODE = "target"
_FEW_CATEGORIES = 10  # a side column with no more than this is never taken for names or addresses


@dataclass(frozen=True, eq=False)
class Dataset:
    """`rows` holds the task labels, the keys of the side tables, and the main table's features."""

    rows: pd.DataFrame
    targets: pd.DataFrame
    tasks: list[str]
    features: list[str]  # of the main table
    dates: list[str]  # the features that count in seconds
    sides: side_tables.Sides
    columns_left_out: dict[str, str]  # with the reason
    n_rows: int
    rows_left_out: dict[str, int]  # by reason

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        return self.targets if self.targets.shape[1] > 1 else self.targets.iloc[:, 0]

    def joined(self) -> pd.DataFrame:
        """The task labels and every feature, those of the side tables included."""
        keys_only = [key for key in self.sides if key not in self.tasks + self.features]
        return side_tables.join(self.rows, self.sides).drop(columns=keys_only)

    def stacked(self) -> "Dataset":
        """One row per target value, with the target's name as one more task label."""
        values = self.targets.melt(ignore_index=False, value_name=" and ".join(self.targets.columns)).dropna()
        rows = self.rows.loc[values.index].assign(**{TARGET_MODE: values.pop("variable").to_numpy()})
        return replace(
            self,
            rows=rows.reset_index(drop=True),
            targets=values.reset_index(drop=True),
            tasks=[*self.tasks, TARGET_MODE],
        )


def read_dataset(args: Namespace, *, gp: bool = False, table: Table | None = None) -> Dataset:
    progress.report(f"reading {args.table}")
    table = table or read_table(args.table, table_format(args))
    table.warn_of_totals()
    tasks, targets = [table.find(name) for name in args.tasks], [table.find(name) for name in args.target]
    if repeated := [name for name, count in Counter(tasks + targets).items() if count > 1]:
        raise ValueError(f"column {repeated[0]!r} is named twice among --tasks and --target")
    files = {table.find(side.column): side for side in side_files(args)}
    if len(files) < len(side_files(args)):
        raise ValueError("--side names one column twice: merge its two tables into one")
    sides = {column: read_table(side.path, side.format) for column, side in files.items()}
    keys = {column: sides[column].column(side.key) for column, side in files.items()}

    choice = _Choice(args, table, sides, {"a task": tasks, "a target": targets})
    features = choice.read(table, tasks + targets, optional=list(sides), usable=not gp)
    frames: dict[str, pd.DataFrame] = {}
    for column, side in sides.items():
        found = side_tables.keyed(choice.read(side, [str(keys[column].cells.name)], column), keys[column])
        if found.shape[1]:
            frames[column] = found
    labels = pd.DataFrame({name: _labels(table.column(name)) for name in [*tasks, *frames]})
    y = pd.DataFrame(
        {
            name: _target(table.column(name), args.loss, categorical=name in choice.categorical)
            for name in targets
        }
    )

    kept, rows_left_out = _complete_rows(labels[tasks], y, table)
    for column, frame in frames.items():
        side_tables.check_covered(labels[column][kept], frame, files[column].path, required=True)
    rows = pd.concat([labels, features.drop(columns=labels.columns, errors="ignore")], axis=1)
    names, n_rows = list(features.columns), int(kept.sum())
    return Dataset(
        rows[kept], y[kept], tasks, names, choice.dates, frames, choice.left_out, n_rows, rows_left_out
    )


class _Choice:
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
        self.dates: list[str] = []
        for role, names in roles.items():
            if clash := [name for name in names if name in self._only | self._drop]:
                raise ValueError(f"column {clash[0]!r} is {role}, so it cannot be in --features or --drop")
        if args.loss not in CLASSIFYING and self.categorical & set(roles["a target"]):
            raise ValueError("a target of categories needs a classifier: pass --loss logistic")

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
                features[title] = _labels(column)
            elif column.is_quantity():
                features[title] = _quantity(column)
                self.dates += [title] * column.holds_dates()
            elif side_of and not asked and _nearly_unique(column.labels()):
                self.left_out[title] = "nearly every row differs"
            else:
                features[title] = _labels(column)
        return pd.DataFrame(features, index=table.cells.index)

    def _find(self, wanted: list[str], flag: str) -> set[str]:
        for name in wanted:
            if not matching_names(name, self._names):
                raise ValueError(
                    f"{flag}: no column {name!r} in {self._files}: {suggestion(name, self._names)}"
                )
        return {match for name in wanted for match in matching_names(name, self._names)}


def _quantity(column: Column) -> pd.Series:
    name = shlex.quote(str(column.cells.name))
    remedy = f"; or pass --categorical {name} or --drop {name}"
    values = column.quantities(remedy)
    column.check_no_codes(remedy)
    return values


def _labels(column: Column) -> pd.Series:
    labels = column.labels()
    spellings = pd.Series(labels.cat.categories)
    alike = spellings.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (twins := alike.duplicated(keep=False)).any():
        first, second = spellings[alike == alike[twins].iloc[0]][:2]
        warnings.warn(
            f"{column.path}: column {labels.name!r} has both {first!r} (row {labels.eq(first).idxmax()}) and "
            f"{second!r} (row {labels.eq(second).idxmax()}), which count as different labels",
            stacklevel=2,
        )
    return labels


def _target(column: Column, loss: str | None, *, categorical: bool) -> pd.Series:
    if loss not in CLASSIFYING:
        return column.numbers("; if the target is a class, pass --loss logistic")
    labels = _labels(column).map(label_key, na_action="ignore")
    if categorical or not column.is_numeric():
        return labels
    remedy = f"; or pass --categorical {shlex.quote(str(labels.name))} if these are the classes"
    numbers = column.numbers(remedy)
    if numbers.nunique() > 2 and numbers.mod(1).any():
        raise ValueError(
            f"{column.path}: column {labels.name!r} holds fractions: leave out --loss {loss}{remedy}"
        )
    return labels.where(numbers.notna())


def _nearly_unique(labels: pd.Series) -> bool:
    return labels.nunique() > max(_FEW_CATEGORIES, labels.count() / 2)


def _complete_rows(labels: pd.DataFrame, y: pd.DataFrame, table: Table) -> tuple[pd.Series, dict[str, int]]:
    """Which rows have a target and all their task labels, and how many lack what."""
    for name, cells in (*y.items(), *labels.items()):
        if cells.isna().all():
            raise ValueError(f"{table.path}: column {name!r} is empty")
    kept = y.notna().any(axis=1)
    left_out = {"no target": int((~kept).sum())}
    for name, cells in labels.items():
        if (unlabelled := kept & cells.isna()).any():
            left_out[f"no {name}"] = int(unlabelled.sum())
            warnings.warn(
                f"{table.path}: {unlabelled.sum():,} row(s) have no label in column {name!r} and are left "
                f"out, first row {unlabelled.idxmax()}",
                stacklevel=2,
            )
            kept &= ~unlabelled
    if not kept.any():
        raise ValueError(f"{table.path} has no row with both a target and every task label")
    return kept, {reason: count for reason, count in left_out.items() if count}
