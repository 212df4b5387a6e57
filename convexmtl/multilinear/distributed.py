"""Fitting a Dask DataFrame, in two passes over its partitions.

The first adds up summaries of the columns, which fix the layout. The second reduces each task's rows in
each fold to a few pseudo-rows with the same moments. The squared loss cannot tell those from the table, so
the rest of the fit is the one in memory.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Integral
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from convexmtl import progress
from convexmtl.columns import FeatureEncoder, Levels, find_columns
from convexmtl.columns.frames import is_dask
from convexmtl.columns.summaries import NumberSummary, Summary, summarise
from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.errors import TooLargeError
from convexmtl.core.losses import Squared
from convexmtl.multilinear.folds import deal
from convexmtl.multilinear.layout import Layout
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.training import Training, check_shapes, numeric_targets
from convexmtl.multilinear.units import Units
from convexmtl.multilinear.weights import as_weights, distinct, one_observation

MAX_REDUCED_ENTRIES = 200_000_000
_FAN_IN = 4  # partitions merged at a time, which bounds a worker's memory


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first pass learns of some partitions. `sizes` holds the target values of each."""

    features: dict[Hashable, Summary]
    levels: dict[Hashable, Levels]
    targets: list[NumberSummary]
    counts: Ints  # of each target's values
    weights: Floats  # the distinct ones
    total_weight: float
    n_rows: int
    sizes: list[int]

    def __add__(self, other: "Survey") -> "Survey":
        if not (self.n_rows and other.n_rows):  # an empty partition cannot tell numbers from text
            return replace(self if self.n_rows else other, sizes=self.sizes + other.sizes)
        return Survey(
            {name: add(summary, other.features[name]) for name, summary in self.features.items()},
            {name: Levels([*each.labels, *other.levels[name].labels]) for name, each in self.levels.items()},
            list(map(add, self.targets, other.targets)),
            self.counts + other.counts,
            distinct(np.concatenate([self.weights, other.weights])),
            self.total_weight + other.total_weight,
            self.n_rows + other.n_rows,
            self.sizes + other.sizes,
        )


def prepare(settings: Settings, table: Any, y: Any, sample_weight: Any, groups: Any) -> Training:
    """What `training.prepare` gives for the same table in memory, with the rows reduced."""
    from dask.delayed import delayed

    _check(settings, table, y, sample_weight, groups)
    tasks = [] if settings.tasks is None else find_columns(table, settings.tasks, "tasks")
    partitions = _side_by_side(table, y, sample_weight)

    progress.report("surveying the table")
    survey = _merge([delayed(_survey)(tasks, each) for each in partitions], partial(reduce, add))
    if not survey.n_rows:
        raise ValueError("no row has both a target and a positive weight")
    layout = Layout(
        tuple(table.columns),
        survey.levels,
        tuple(y.columns) if y.ndim == 2 else None,
        FeatureEncoder.from_summaries(survey.features, standardize=settings.standardize),
        settings.standardize,
        Units.from_summaries(survey.targets, survey.counts) if settings.standardize else Units.given(),
    )

    progress.report("reducing the rows")
    unit = one_observation(survey.weights, survey.total_weight / survey.n_rows)
    job = delayed(partial(_reduce, layout, unit, settings.cv, settings.seed))
    starts = np.cumsum([0, *survey.sizes]).tolist()
    reduced = [
        job(start, each) for start, size, each in zip(starts, survey.sizes, partitions, strict=False) if size
    ]
    return Training.of(layout, _merge(reduced, _join), None, settings.weighting)


def predict(
    in_memory: Callable[[pd.DataFrame], Floats], targets: Sequence[Hashable] | None, table: Any
) -> Any:
    """A lazy Series named "prediction", or a DataFrame with the columns of a wide Y."""

    def labelled(values: Floats, index: Any) -> Any:
        if targets is None:
            return pd.Series(values, index, name="prediction")
        return pd.DataFrame(values, index, list(targets))

    empty = table._meta  # Dask's documented stand-in for a partition; it shows a missing column at once
    return table.map_partitions(
        lambda part: labelled(in_memory(part), part.index), meta=labelled(in_memory(empty), empty.index)
    )


def _check(settings: Settings, table: Any, y: Any, sample_weight: Any, groups: Any) -> None:
    if not hasattr(table, "columns"):
        raise TypeError("X must be a Dask DataFrame, with named columns")
    if not isinstance(settings.loss, Squared):
        raise ValueError(f"a Dask DataFrame needs the squared loss, not {settings.loss.name}")
    if groups is not None or not isinstance(settings.cv, Integral):
        raise ValueError("a Dask DataFrame needs cv to be a number of folds, and takes no groups")
    for name, column in {"y": y, "sample_weight": y if sample_weight is None else sample_weight}.items():
        if not (is_dask(column) and hasattr(column, "index") and column.npartitions == table.npartitions):
            raise ValueError(f"{name} must be a Dask Series with the partitions of X, as in table[name]")


def _side_by_side(table: Any, y: Any, sample_weight: Any) -> Any:
    """Each partition's (X, y, sample_weight), delayed. Taken apart, each would read the source for itself."""
    options = {"meta": table._meta, "enforce_metadata": False, "align_dataframes": False}
    return table.map_partitions(lambda *parts: parts, y, sample_weight, **options).to_delayed()


def _merge(parts: list[Any], join: Callable[[list[Any]], Any]) -> Any:
    """Compute the `parts` and join neighbours in a fixed tree, so the answer never depends on timing."""
    from dask.delayed import delayed

    while len(parts) > 1:
        parts = [delayed(join)(parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    return parts[0].compute()


def _read(frame: pd.DataFrame, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Floats, Floats]:
    """A partition's rows that have a target and some weight."""
    targets, names = numeric_targets(y, "MultilinearRegressor")
    if len(frame) or len(targets):
        check_shapes(frame, targets, names)
    weights = as_weights(sample_weight, len(frame))
    used = (weights > 0) & ~np.isnan(targets).all(axis=1)
    return frame if used.all() else frame.iloc[used], targets[used], weights[used]


def _survey(tasks: list[Hashable], partition: Any) -> Survey:
    frame, targets, weights = _read(*partition)
    observed = ~np.isnan(targets)
    entries = weights * observed.sum(axis=1)
    return Survey(
        {name: summarise(column, entries) for name, column in frame.items() if name not in tasks},
        {name: Levels.of(frame[name]) for name in tasks},
        [NumberSummary.of(column, weights) for column in targets.T],
        observed.sum(axis=0),
        distinct(weights),
        float(weights.sum()),
        len(frame),
        [int(observed.sum())],
    )


def _reduce(layout: Layout, unit: float, n_folds: int, seed: int, start: int, partition: Any) -> Rows:
    frame, targets, weights = _read(*partition)
    source = np.nonzero(~np.isnan(targets))[0]
    folds = deal(start + np.arange(len(source)), n_folds, seed)
    return layout.rows(frame, targets, weights[source] / unit, folds).reduced()


def _join(parts: list[Rows]) -> Rows:
    rows = Rows.concatenate(parts).reduced()
    if rows.x.size + rows.tasks.size > MAX_REDUCED_ENTRIES:
        raise TooLargeError(
            f"the table has too many tasks: reduced, it still holds over {MAX_REDUCED_ENTRIES:,} numbers. "
            "Use fewer folds, features or task columns"
        )
    return rows
