"""From the tables and flags of `fit` to X and y, with an account of every column and row left out."""

import shlex
import warnings
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd

from convexmtl.cli.inputs.feature_choice import FeatureChoice, checked_labels
from convexmtl.cli.inputs.reading_options import read_main_table, side_files
from convexmtl.columns import label_key
from convexmtl.columns.sides import SideTable, join
from convexmtl.core.losses import LOSSES
from convexmtl.files.tables.cells import Column
from convexmtl.files.tables.reading import read_table
from convexmtl.files.tables.table import Table

CLASSIFYING = [name for name, loss in LOSSES.items() if loss.binary]
TARGET_MODE = "target"


@dataclass(frozen=True, eq=False)
class Dataset:
    """`rows` holds the task labels, the keys of the side tables, and the main table's features."""

    rows: pd.DataFrame
    targets: pd.DataFrame
    tasks: list[str]
    features: list[str]  # of the main table
    dates: list[str]  # the features that count in seconds
    sides: tuple[SideTable, ...]
    columns_left_out: dict[str, str]  # with the reason
    n_rows: int
    rows_left_out: dict[str, int]  # by reason

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        return self.targets if self.targets.shape[1] > 1 else self.targets.iloc[:, 0]

    def joined(self) -> pd.DataFrame:
        """The task labels and every feature, those of the side tables included."""
        keys_only = [side.column for side in self.sides if side.column not in self.tasks + self.features]
        return join(self.rows, self.sides).drop(columns=keys_only)

    def stacked(self) -> Dataset:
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
    """`table` stands in for the main table. With `gp`, only side tables give features."""
    whole = table or read_main_table(args)
    table = table or whole.without_totals()
    tasks, targets = [table.find(name) for name in args.tasks], [table.find(name) for name in args.target]
    if repeated := [name for name, count in Counter(tasks + targets).items() if count > 1]:
        raise ValueError(f"column {repeated[0]!r} is named twice among --tasks and --target")
    files = {table.find(side.column): side for side in side_files(args)}
    if len(files) < len(side_files(args)):
        raise ValueError("--side names one column twice: merge its two tables into one")
    sides = {column: read_table(side.path, side.format) for column, side in files.items()}
    keys = {column: sides[column].column(side.key) for column, side in files.items()}

    choice = FeatureChoice(args, table, sides, {"a task": tasks, "a target": targets})
    features = choice.read(table, tasks + targets, optional=list(sides), usable=not gp)
    frames: dict[str, SideTable] = {}
    for column, side in sides.items():
        found = _keyed(choice.read(side, [keys[column].name], column), keys[column])
        if found.shape[1]:
            frames[column] = SideTable(column, found)
    labels = pd.DataFrame({name: checked_labels(table.column(name)) for name in [*tasks, *frames]})
    y = pd.DataFrame(
        {
            name: _target(table.column(name), args.loss, categorical=name in choice.categorical)
            for name in targets
        }
    )

    kept, rows_left_out = _complete_rows(labels[tasks], y, table)
    if table is not whole:
        rows_left_out["totals"] = len(whole.cells) - len(table.cells)
    for column, frame in frames.items():
        frame.check_covers(labels[column][kept], fitting=True, source=files[column].path)
    rows = pd.concat([labels, features.drop(columns=labels.columns, errors="ignore")], axis=1)
    names, n_rows = list(features.columns), int(kept.sum())
    return Dataset(
        rows[kept],
        y[kept],
        tasks,
        names,
        choice.dates,
        tuple(frames.values()),
        choice.left_out,
        n_rows,
        rows_left_out,
    )


def _target(column: Column, loss: str | None, *, categorical: bool) -> pd.Series:
    if loss not in CLASSIFYING:
        if categorical:
            raise ValueError("a target of categories needs a classifier: pass --loss logistic")
        return column.numbers("; if the target is a class, pass --loss logistic")
    labels = checked_labels(column).map(label_key, na_action="ignore")
    if categorical or not column.is_numeric():
        return labels
    remedy = f"; or pass --categorical {shlex.quote(column.name)} if these are the classes"
    numbers = column.numbers(remedy)
    if numbers.nunique() > 2 and numbers.mod(1).any():
        raise ValueError(
            f"{column.path}: column {labels.name!r} holds fractions: leave out --loss {loss}{remedy}"
        )
    return labels.where(numbers.notna())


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


def _keyed(features: pd.DataFrame, key: Column) -> pd.DataFrame:
    """`features` indexed by the labels in `key`. Rows without a label describe nothing, and go."""
    labels = key.labels().dropna().astype(str).map(label_key)
    if (repeats := labels.duplicated()).any():
        label = labels[repeats].iloc[0]
        first, second = labels.index[labels == label][:2]
        raise ValueError(
            f"{key.path}, rows {first} and {second}: column {labels.name!r} has {label!r} twice, but a side "
            "table needs one row per label"
        )
    return features.loc[labels.index].set_axis(labels.tolist())
