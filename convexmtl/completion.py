"""Filling the holes of an array or a table."""

import warnings
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from convexmtl.columns import UnseenLabelWarning, as_frame
from convexmtl.columns.frames import as_numbers, is_polars
from convexmtl.core.arrays import Floats, as_floats
from convexmtl.multilinear.data.units import Units
from convexmtl.multilinear.regressor import MultilinearRegressor

WELL_OBSERVED = 10  # values in a column, for its own mean and deviation to be trusted

Table = TypeVar("Table")


def complete(table: Table, **options: Any) -> Table:
    """A copy of `table` with each NaN predicted from an offset per level plus a tensor of low rank.

    `table` is an array of any number of dimensions, or a pandas or Polars frame, whose columns that hold no
    numbers are left alone. The columns (an array's last axis) may be in different units. `options` go to
    the `MultilinearRegressor` that is tuned on held-out entries; its modes are "mode:0", "mode:1", ….
    """
    given: Any = table
    if isinstance(given, pd.DataFrame) or is_polars(given):
        return _complete_frame(given, options)  # type: ignore[no-any-return]
    filled = _fill(as_floats(given, "the array", allow_nan=True), options)
    if isinstance(given, pd.Series):
        return given.where(given.notna(), filled)  # type: ignore[return-value]
    if isinstance(given, np.ndarray) and (given.dtype.kind == "f" or not np.ma.is_masked(given)):
        filled = filled.astype(given.dtype)
    return filled  # type: ignore[return-value]


def _complete_frame(table: Any, options: dict[str, Any]) -> Any:
    frame = as_frame(table, "the table").infer_objects()
    names = [name for name, column in frame.items() if column.dtype.kind in "iuf"]
    if not names:
        raise ValueError("the table has no column of numbers to complete")
    values = np.column_stack([as_numbers(frame[name], f"column {name!r}") for name in names])
    filled = _fill(values, options)
    changed = {name: filled[:, k] for k, name in enumerate(names) if np.isnan(values[:, k]).any()}
    if is_polars(table):
        return table.with_columns(type(table)(changed).get_columns())
    result = table.copy()
    for name, column in changed.items():
        dtype = frame[name].dtype
        result[name] = pd.Series(column, dtype=dtype if dtype.kind == "f" else None).array
    return result


def _fill(values: Floats, options: dict[str, Any]) -> Floats:
    model, missing = MultilinearRegressor(range(values.ndim), **options), np.isnan(values)
    if not missing.any():
        return values.copy()
    if missing.all():
        raise ValueError("every value is missing: there is nothing to complete from")
    columns = values.reshape(-1, values.shape[-1])
    units = Units.of_columns(columns)
    filled = (values - units.centre) / np.where(units.scale > 0, units.scale, 1)
    model.fit(np.argwhere(~missing), filled[~missing])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnseenLabelWarning)  # an empty row or column gets the others' offsets
        filled[missing] = model.predict(np.argwhere(missing))
    return np.where(missing, units.centre + units.scale * filled, values)
