"""Fitting a Dask DataFrame, in a few passes over its partitions.

The first adds up summaries of the columns, which fix the layout. The second gathers the pilot. If that is not the
whole table, further passes reduce each task's rows in each fold to a few pseudo-rows with the same moments: one
pass for the squared loss, and one for each Newton step of Poisson's.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Integral
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from convexmtl import progress
from convexmtl.columns.copies import identifiers
from convexmtl.columns.frames import is_dask
from convexmtl.core.errors import TooLargeError
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.targets import numeric_targets
from convexmtl.multilinear.data.training import (
    Training,
    first_copies,
    lay_out,
    pilot_share,
    piloted,
    with_folds,
)
from convexmtl.multilinear.data.usable_rows import Roles, Survey, UsableRows
from convexmtl.multilinear.settings import Settings

MAX_REDUCED_ENTRIES = 200_000_000
_FAN_IN = 4  # partitions merged at a time, which bounds a worker's memory


def prepare(settings: Settings, X: Any, y: Any, sample_weight: Any, groups: Any) -> Training:
    """What `training.prepare` gives for the same table in memory."""
    _check(settings, X, y, sample_weight, groups)
    roles = Roles.of(X, settings.tasks, settings.exposure, settings.side)
    names = tuple(y.columns) if y.ndim == 2 else None
    # Taken apart, X, y and the weights would each read the source for themselves.
    options = {"meta": X._meta, "enforce_metadata": False, "align_dataframes": False}
    delayed = X.map_partitions(lambda *parts: parts, y, sample_weight, **options).to_delayed()
    partitions = _Partitions(roles, [(each, None) for each in delayed])

    def begin() -> tuple[Survey, Layout, UsableRows]:
        progress.report("surveying the table")
        survey = partitions.map(lambda table, _: Survey.of(table, roles), partial(reduce, add))
        if not survey.weight:
            raise ValueError("no row has both a target and a positive weight")
        layout, partitions.sizes = lay_out(settings, tuple(X.columns), roles, survey, names), survey.sizes
        pilot = partitions.map(
            lambda table, start: piloted(_folded(table, start, settings), start, layout, survey),
            UsableRows.concatenate,
        )
        return survey, layout, pilot

    survey, layout, pilot = begin()
    if (
        settings.wishes is not None
        and (first_copies(pilot.fingerprints(), survey) != np.arange(len(pilot))).any()
    ):
        ignored = identifiers(pilot.frame)
        prints = partitions.map(lambda table, _: [table.fingerprints(ignored)], partial(reduce, add))
        x, targets, weights = map(np.concatenate, zip(*prints, strict=True))
        if not (kept := first_copies((x, targets, weights), survey) == np.arange(len(x))).all():
            masks = np.split(kept, np.cumsum([len(each[0]) for each in prints[:-1]]))
            partitions = _Partitions(roles, list(zip(delayed, masks, strict=True)))
            survey, layout, pilot = begin()

    def read(layout: Layout, work: Callable[[Rows], Rows], join: Callable[[Rows], Rows]) -> Rows:
        progress.report("reducing the rows")

        def reduce_part(table: UsableRows, start: int) -> list[Rows]:
            return [work(_folded(table, start, settings).rows(layout))] if len(table) else []

        joined: list[Rows] = partitions.map(reduce_part, partial(_join, join))
        return joined[0]

    whole = pilot_share(layout, survey) >= 1
    return Training(layout, pilot, None if whole else read, survey.least, survey.weight / sum(survey.sizes))


def predict(
    in_memory: Callable[[pd.DataFrame], Any],
    targets: Sequence[Hashable] | None,
    table: Any,
    names: Sequence[str],
) -> tuple[Any, ...]:
    """For each array that `in_memory` gives, a lazy Series with one of `names`, or a DataFrame like a wide Y."""

    def side_by_side(part: pd.DataFrame) -> pd.DataFrame:
        answer = in_memory(part)
        return pd.DataFrame(np.column_stack(answer if len(names) > 1 else [answer]), part.index)

    # Dask's documented stand-in for a partition shows a missing column at once.
    lazy = table.map_partitions(side_by_side, meta=side_by_side(table._meta))
    if targets is None:
        return tuple(lazy[k].rename(name) for k, name in enumerate(names))
    columns = np.arange(len(names) * len(targets)).reshape(len(names), -1).tolist()
    return tuple(lazy[own].rename(columns=dict(zip(own, targets, strict=True))) for own in columns)


@dataclass(eq=False)
class _Partitions:
    """Each part is a delayed (X, y, sample_weight), and which of its usable rows are no copies."""

    roles: Roles
    parts: list[tuple[Any, Any]]
    sizes: Sequence[int] = ()

    def map[T](self, job: Callable[[UsableRows, int], T], join: Callable[[list[T]], T]) -> T:
        """`job` gets a part and the entries before it. Neighbours join in a fixed tree, whatever the timing."""
        from dask.delayed import delayed

        starts = np.cumsum([0, *(self.sizes or [0] * len(self.parts))]).tolist()
        run = delayed(partial(_run, job, self.roles))
        results = [run(part, kept, start) for (part, kept), start in zip(self.parts, starts, strict=False)]
        while len(results) > 1:
            results = [delayed(join)(results[k : k + _FAN_IN]) for k in range(0, len(results), _FAN_IN)]
        answer: T = results[0].compute()
        return answer


def _run[T](job: Callable[[UsableRows, int], T], roles: Roles, part: Any, kept: Any, start: int) -> T:
    frame, y, sample_weight = part
    targets, names = numeric_targets(y, "MultilinearRegressor")
    table = UsableRows.of(frame, targets, names is not None, sample_weight, roles)
    return job(table if kept is None else table.take(kept), start)


def _folded(table: UsableRows, start: int, settings: Settings) -> UsableRows:
    return with_folds(table, start + np.arange(table.observed.sum()), settings)


def _join(join: Callable[[Rows], Rows], parts: list[list[Rows]]) -> list[Rows]:
    if not (found := [rows for part in parts for rows in part]):
        return []
    rows = join(Rows.concatenate(found))
    if (
        sum(each.size for each in (rows.design.x, rows.design.levels, *rows.design.known.values()))
        > MAX_REDUCED_ENTRIES
    ):
        raise TooLargeError(
            f"the table has too many tasks: reduced, it still holds over {MAX_REDUCED_ENTRIES:,} numbers. "
            "Use fewer folds, features or task columns"
        )
    return [rows]


def _check(settings: Settings, table: Any, y: Any, sample_weight: Any, groups: Any) -> None:
    if not hasattr(table, "columns"):
        raise TypeError("X must be a Dask DataFrame, with named columns")
    if settings.loss.name not in ("squared", "poisson"):
        raise ValueError(f"a Dask DataFrame needs the squared loss or Poisson's, not {settings.loss.name}")
    if groups is not None or not isinstance(settings.cv, Integral):
        raise ValueError("a Dask DataFrame needs cv to be a number of folds, and takes no groups")
    for name, column in {"y": y, "sample_weight": y if sample_weight is None else sample_weight}.items():
        if not (is_dask(column) and hasattr(column, "index") and column.npartitions == table.npartitions):
            raise ValueError(f"{name} must be a Dask Series with the partitions of X, as in table[name]")
