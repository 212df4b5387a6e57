"""`complete`: from the caller's type to an array of floats, and back."""

import sys
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from convexmtl.columns.frames import as_frame, as_numbers, is_polars
from convexmtl.completion.columns import Columns
from convexmtl.completion.filling import fill
from convexmtl.completion.result import Completion
from convexmtl.core.arrays import Floats, Ints, as_floats


@overload
def complete[T](
    table: T, *, return_std: Literal[False] = ..., random_state: Any = ..., **options: Any
) -> T: ...
@overload
def complete[T](
    table: T, *, return_std: Literal[True], random_state: Any = ..., **options: Any
) -> tuple[T, T]: ...
def complete(table: Any, *, return_std: bool = False, random_state: Any = 0, **options: Any) -> Any:
    """A copy of `table` with each NaN predicted from the other entries.

    `table` is an array of any number of dimensions, an xarray DataArray, or a pandas or Polars frame or series. A
    frame's columns that hold no numbers inform the filling, and stay as they are.

    With `return_std`, the answer is a pair. The second has the error bars of the numbers: 0 where a value was
    observed, and elsewhere such that ± 1.645 of it holds the missing value nine times in ten.

    `options`, such as `norm` and `alpha`, ask for the convex fit instead. They go to a `MultilinearRegressor`
    whose modes are "mode:0", "mode:1", ….
    """
    if is_polars(table) and hasattr(table, "collect"):
        table = table.collect()
    found = completion_of(table, error_bars=return_std, random_state=random_state, **options)
    if _is_frame(table):
        columns = Columns.of(frame := as_frame(table, "the table"))
        filled = columns.written(table, frame, found.filled)
        return (filled, columns.alone(table, found.std)) if return_std else filled
    filled = _like(table, found.filled) if found.missing.any() else _copy(table)
    return (filled, _like(table, found.std)) if return_std else filled


def completion_of(
    table: Any, *, error_bars: bool = True, random_state: Any = 0, **options: Any
) -> Completion:
    """What `complete` finds, as plain arrays with the choices and held-out scores. A frame gives its number columns.

    Without `error_bars` the values are the same, and an array's `std` is rougher but costs nothing.
    """
    if not _is_frame(table):
        series = isinstance(table, pd.Series)
        values = as_numbers(table, "the series") if series else as_floats(table, "the array", allow_nan=True)
        return _complete(values, None, np.isnan(values), error_bars, random_state, options)
    columns = Columns.of(frame := as_frame(table, "the table"))
    values, labels = columns.read(frame)
    numbers = np.s_[:, : len(columns.numbers)]
    if _is_convex(options):
        values = values[numbers]
    found = _complete(values, labels, np.isnan(values[numbers]), error_bars, random_state, options)
    return replace(
        found, filled=found.filled[numbers], std=found.std[numbers], missing=found.missing[numbers]
    )


def seed_of(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


def _complete(
    values: Floats,
    labels: Ints | None,
    wanted: np.ndarray,
    error_bars: bool,
    random_state: Any,
    options: dict[str, Any],
) -> Completion:
    if wanted.size and wanted.all():
        raise ValueError("every value is missing: there is nothing to complete from")
    if _is_convex(options):
        from convexmtl.completion.by_regressor import convex_fill  # it loads the whole multilinear estimator

        return convex_fill(values, error_bars, options | {"random_state": random_state})
    if not wanted.any():
        return Completion(values.copy(), np.zeros(values.shape), np.isnan(values))
    return fill(values, labels, seed_of(random_state), draws=error_bars)


def _is_convex(options: dict[str, Any]) -> bool:
    """`n_jobs` alone says nothing about the model."""
    return bool(options.keys() - {"n_jobs"})


def _is_frame(table: Any) -> bool:
    return isinstance(table, pd.DataFrame) or (is_polars(table) and not hasattr(table, "dtype"))


def _is_data_array(table: Any) -> bool:
    return "xarray" in sys.modules and isinstance(table, sys.modules["xarray"].DataArray)


def _copy(table: Any) -> Any:
    if is_polars(table):
        return table.clone()
    labelled = isinstance(table, pd.Series) or _is_data_array(table)
    return table.copy() if labelled else np.array(table, None if isinstance(table, np.ndarray) else float)


def _like(table: Any, values: Floats) -> Any:
    """With the labels of `table`, and its type of number if that is a float."""
    dtype = getattr(table, "dtype", None)
    floating = getattr(dtype, "kind", "") == "f"
    if isinstance(table, pd.Series):
        return pd.Series(values, table.index, dtype if floating else None, table.name)
    if is_polars(table):
        return type(table)(table.name, values)
    values = values.astype(dtype if floating else float, copy=False)
    return table.copy(data=values) if _is_data_array(table) else values
