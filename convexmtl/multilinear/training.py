"""The arguments of `fit`, checked and turned into a layout, rows and splits."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels, as_frame, find_columns
from convexmtl.columns.frames import as_numbers
from convexmtl.columns.labels import factorize
from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.errors import TooLargeError
from convexmtl.multilinear.folds import Split, deal, splits_from
from convexmtl.multilinear.groups import group_ids
from convexmtl.multilinear.layout import Layout
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.units import Units, pulled_in
from convexmtl.multilinear.weights import as_row_counts

MAX_ENCODED_ENTRIES = 1_000_000_000
FARTHEST = 1e8  # robust deviations: an outlier pulls no harder from beyond, and would only drown the sums


@dataclass(frozen=True, eq=False)
class Training:
    """`splits` is None where the rows' own folds apply. `counts` holds the true rows of each of `tasks`."""

    layout: Layout
    rows: Rows
    splits: list[Split] | None
    tasks: Ints
    counts: Ints

    @classmethod
    def of(cls, layout: Layout, rows: Rows, splits: list[Split] | None, weighting: str) -> Self:
        task = group_ids(rows.tasks)
        counts = np.bincount(task, rows.counts).round().astype(np.int64)
        if weighting == "tasks":
            weights = rows.weights / counts[task]
            rows = replace(rows, weights=weights * (rows.weights.sum() / weights.sum()))
        return cls(layout, rows, splits, rows.tasks[np.unique(task, return_index=True)[1]], counts)


def target_frame(y: Any, owner: str) -> tuple[pd.DataFrame, tuple[Hashable, ...] | None]:
    """y as a frame, and the names of its columns if it has two dimensions."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None")
    if not hasattr(y, "shape"):
        y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if len(y.shape) == 1:
        return as_frame(y.to_frame() if hasattr(y, "to_frame") else y[:, None], "y").infer_objects(), None
    if y.shape[1:] == (0,):
        raise ValueError("y has no columns")
    frame = as_frame(y, "y")
    return frame, tuple(frame.columns.tolist())


def numeric_targets(y: Any, owner: str) -> tuple[Floats, tuple[Hashable, ...] | None]:
    frame, names = target_frame(y, owner)
    numbers = [as_numbers(column, "y" if names is None else f"y[{name!r}]") for name, column in frame.items()]
    return np.column_stack(numbers), names


def prepare(
    settings: Settings,
    table: Any,
    targets: Floats,
    target_names: tuple[Hashable, ...] | None,
    sample_weight: Any,
    groups: Any,
) -> Training:
    """`targets` is (rows, columns). A row with no weight or no target takes no part in anything."""
    whole = as_frame(table)
    check_shapes(whole, targets, target_names)
    task_columns = [] if settings.tasks is None else find_columns(whole, settings.tasks, "tasks")
    row_weights = as_row_counts(sample_weight, len(whole))
    observed = ~np.isnan(targets) & (row_weights > 0)[:, None]
    source, used = observed.nonzero()[0], observed.any(axis=1)
    if not used.any():
        raise ValueError("y has no value in any row of positive weight: every entry is NaN")
    frame = whole if used.all() else whole.iloc[np.flatnonzero(used)]
    layout = _lay_out(settings, frame, task_columns, targets[used], target_names, row_weights[used])
    if len(source) * len(layout.encoder.names) > MAX_ENCODED_ENTRIES:
        raise TooLargeError(
            f"{len(source):,} rows × {len(layout.encoder.names):,} encoded features is past the limit of "
            f"{MAX_ENCODED_ENTRIES:,} numbers in memory: drop columns, or pass a Dask DataFrame"
        )
    folds, splits = np.zeros(len(source), np.int64), None
    if isinstance(settings.cv, Integral):
        positions = _positions(targets[observed], source, groups, len(whole), stratify=settings.loss.binary)
        folds = deal(positions, int(settings.cv), settings.seed)
    else:
        y = targets[:, 0] if targets.shape[1] == 1 else targets
        splits = splits_from(settings.cv, whole, y, groups, source, len(whole))
    rows = layout.rows(frame, targets[used], row_weights[source], folds)
    if settings.loss.robust:
        rows = replace(rows, y=pulled_in(rows.y, rows.weights, FARTHEST))
    return Training.of(layout, rows, splits, settings.weighting)


def check_shapes(frame: pd.DataFrame, targets: Floats, target_names: tuple[Hashable, ...] | None) -> None:
    if len(frame) == 0:
        raise ValueError("X has no rows")
    if frame.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required.")
    if len(targets) != len(frame):
        raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}")
    if target_names is None and np.isnan(targets).any():
        raise ValueError(
            f"y contains NaN, first in row {np.isnan(targets).argmax()}: drop the rows with no target"
        )


def _lay_out(
    settings: Settings,
    frame: pd.DataFrame,
    task_columns: list[Hashable],
    targets: Floats,
    target_names: tuple[Hashable, ...] | None,
    weights: Floats,
) -> Layout:
    entries = weights * (~np.isnan(targets)).sum(axis=1)
    encoder = FeatureEncoder.fit(frame.drop(columns=task_columns), entries, standardize=settings.standardize)
    units = Units.given()
    if settings.standardize and not settings.loss.binary:
        units = Units.of(targets, weights, robust=settings.loss.robust)
    levels = {name: Levels.of(frame[name]) for name in task_columns}
    return Layout(tuple(frame.columns.tolist()), levels, target_names, encoder, settings.standardize, units)


def _positions(y: Floats, source: Ints, groups: Any, n_rows: int, *, stratify: bool) -> Ints:
    """The order in which entries are dealt to folds. A group is dealt as one, and classes in turn."""
    if groups is not None:
        if np.shape(groups) != (n_rows,):
            raise ValueError(
                f"groups must have one label for each of {n_rows} rows, not shape {np.shape(groups)}"
            )
        positions = factorize(np.asarray(groups)[source])[0]
        if positions.min() < 0 or positions.max() == 0:
            raise ValueError("groups needs a label in every row, and at least two different ones")
        return positions
    if stratify:
        return np.argsort(np.argsort(factorize(y)[0], kind="stable"))
    return np.arange(len(y))
