"""From the tables and flags of `fit` to X and y, with an account of every column and row left out."""

from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd

from convexmtl.cli.inputs.feature_choice import FeatureChoice, checked_labels
from convexmtl.cli.inputs.reading_options import read_main_table, side_files
from convexmtl.cli.inputs.recipe import STACKED
from convexmtl.cli.inputs.target_columns import read_targets
from convexmtl.columns import label_key
from convexmtl.columns.sides import SideTable
from convexmtl.core.errors import warn
from convexmtl.core.losses import Loss
from convexmtl.files.tables.cells import Column
from convexmtl.files.tables.reading import read_table
from convexmtl.files.tables.table import Table


@dataclass(frozen=True, eq=False)
class Dataset:
    """X holds the task labels, the keys of the side tables, the exposure and the main table's features."""

    X: pd.DataFrame
    targets: pd.DataFrame
    weights: pd.Series | None
    tasks: list[str]
    exposure: str | None
    loss: Loss | None
    sides: tuple[SideTable, ...]
    by: str  # what --holdout-by names, in the table's own spelling
    hidden: list[str]  # the column of X that only serves `by`, if any
    dates: dict[str, str]  # the columns that hold dates, with their layouts
    columns_left_out: dict[str, str]  # with the reason
    n_rows: int
    rows_left_out: dict[str, int]  # by reason

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        return self.targets if len(self.targets.columns) > 1 else self.targets[self.targets.columns[0]]

    @property
    def classifying(self) -> bool:
        return self.loss is not None and self.loss.binary

    def stacked(self) -> Dataset:
        """One row per target value, with the target's name as one more task label."""
        values = self.targets.melt(ignore_index=False, value_name=" and ".join(self.targets.columns)).dropna()
        X = self.X.loc[values.index].assign(**{STACKED: values.pop("variable").to_numpy()})
        return replace(
            self,
            X=X.reset_index(drop=True),
            targets=values.reset_index(drop=True),
            weights=None if self.weights is None else self.weights.loc[values.index],
            tasks=[*self.tasks, STACKED],
        )


def read_dataset(args: Namespace, *, gp: bool = False, table: Table | None = None) -> Dataset:
    """`table` stands in for the main table. With `gp`, only side tables give features."""
    whole = table or read_main_table(args)
    table = table or whole.without_totals()
    roles = _roles(args, table)
    tasks, targets, exposure, weights = roles.values()
    files = {table.find(side.column): side for side in side_files(args)}
    if len(files) < len(side_files(args)):
        raise ValueError("--side names one column twice: merge its two tables into one")
    sides = {column: read_table(side.path, side.format) for column, side in files.items()}

    choice = FeatureChoice(args, table, sides, roles)
    features = choice.read(table, [*chain(*roles.values())], optional=list(sides), usable=not gp)
    for name in tasks:
        choice.note_dates(name, table.column(name))
    frames: dict[str, SideTable] = {}
    for column, side in sides.items():
        key = side.column(files[column].key, choice.dates.get(column))
        found = _keyed(choice.read(side, [key.name], column), key, dated=column in choice.dates)
        if column in features and found.shape[1]:  # the estimators take no key as a feature
            found[f"{column} label"] = pd.Categorical(found.index)
        if found.shape[1]:
            frames[column] = SideTable(column, found)
    labels = {name: checked_labels(table.column(name), dated=name in tasks) for name in [*tasks, *frames]}
    X = pd.DataFrame(labels | {name: cells for name, cells in features.items() if name not in labels})
    loss, y = read_targets(args, [table.column(name) for name in targets], choice.categorical, gp=gp)

    kept, rows_left_out = _complete_rows(X[tasks], y, table)
    if table is not whole:
        rows_left_out["totals"] = len(whole.cells) - len(table.cells)
    for column, frame in frames.items():
        frame.check_covers(X[column][kept], fitting=True, source=files[column].path)
    for name in exposure:
        X[name] = _amounts(table.column(name), kept, "exposure")
    by, hidden = _holdout_kind(args.holdout_by or "rows", table)
    hidden = [name for name in hidden if name not in X]
    for name in hidden:
        if name in targets:
            raise ValueError(f"--holdout-by {by}: rows cannot be held out by their target")
        cells = table.column(name)
        X[name] = cells.quantities() if cells.is_quantity() else cells.labels()
    return Dataset(
        X=X[kept],
        targets=y[kept],
        weights=_amounts(table.column(weights[0]), kept, "weight")[kept] if weights else None,
        tasks=tasks,
        exposure=exposure[0] if exposure else None,
        loss=loss,
        sides=tuple(frames.values()),
        by=by,
        hidden=hidden,
        dates=choice.dates,
        columns_left_out=choice.left_out,
        n_rows=int(kept.sum()),
        rows_left_out=rows_left_out,
    )


def _roles(args: Namespace, table: Table) -> dict[str, list[str]]:
    given = {
        "a task": args.tasks,
        "a target": args.target,
        "the exposure": [args.exposure] if args.exposure else [],
        "the weights": [args.weight_column] if args.weight_column else [],
    }
    roles = {role: [table.find(name) for name in names] for role, names in given.items()}
    if repeated := [name for name, count in Counter(chain(*roles.values())).items() if count > 1]:
        raise ValueError(
            f"column {repeated[0]!r} is named twice among --tasks, --target, --exposure and --weights"
        )
    return roles


def _holdout_kind(by: str, table: Table) -> tuple[str, list[str]]:
    """--holdout-by in the table's own spelling, and the column that it names, if any."""
    if by in ("rows", "tasks"):
        return by, []
    prefix = "last:" if by.startswith("last:") and by not in table.names else ""
    try:
        name = table.find(by.removeprefix(prefix))
    except ValueError as error:
        raise ValueError(f"--holdout-by takes rows, tasks, COLUMN or last:COLUMN, but {error}") from None
    if prefix and (column := table.column(name)).holds_dates():
        column.quantities()  # which names the cell that leaves their order unclear
    return prefix + name, [name]


def _amounts(column: Column, kept: pd.Series, role: str) -> pd.Series:
    values = column.numbers()
    if (bad := kept & ~(values >= 0)).any():
        row, value = next(iter(values[bad].items()))
        found = "no value" if pd.isna(value) else f"{value:g}"
        raise ValueError(
            f"{column.path}, row {row}: column {column.name!r} has {found}, but each {role} must be 0 or more"
        )
    return values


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
            warn(
                f"{table.path}: {unlabelled.sum():,} row(s) have no label in column {name!r} and are left "
                f"out, first row {unlabelled.idxmax()}"
            )
            kept &= ~unlabelled
    if not kept.any():
        raise ValueError(f"{table.path} has no row with both a target and every task label")
    return kept, {reason: count for reason, count in left_out.items() if count}


def _keyed(features: pd.DataFrame, key: Column, *, dated: bool) -> pd.DataFrame:
    """`features` indexed by the labels in `key`. Rows without a label describe nothing, and go."""
    labels = (key.date_labels() if dated else key.labels()).dropna().astype(str).map(label_key)
    if (repeats := labels.duplicated()).any():
        label = labels[repeats].iloc[0]
        first, second = labels.index[labels == label][:2]
        raise ValueError(
            f"{key.path}, rows {first} and {second}: column {labels.name!r} has {label!r} twice, but a side "
            "table needs one row per label"
        )
    return features.loc[labels.index].set_axis(labels.tolist())
