"""pandas, Polars, Arrow and NumPy tables as one kind of frame, and finding columns in it."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from convexmtl.columns.labels import label_key, native
from convexmtl.columns.names import listed, suggestion
from convexmtl.core.arrays import Floats
from convexmtl.core.errors import warn

# What pandas' `infer_dtype` calls the columns that count in seconds.
DATES = ("date", "datetime", "datetime64", "period")
DURATIONS = ("timedelta", "timedelta64", "time")


def is_polars(table: object) -> bool:
    return _library(table) == "polars"


def is_dask(table: object) -> bool:
    return _library(table) == "dask"


def has_names(table: object) -> bool:
    structured = isinstance(table, np.ndarray) and table.dtype.names is not None
    return structured or isinstance(table, pd.DataFrame) or _library(table) in ("polars", "pyarrow")


def as_frame(table: Any, name: str = "X") -> pd.DataFrame:
    """`table` as a pandas frame, perhaps sharing its memory. An array's columns are named 0, 1, …"""
    if is_polars(table) and hasattr(table, "collect"):  # a LazyFrame
        table = table.collect()
    if isinstance(table, pd.DataFrame):
        frame = table
    elif _library(table) == "pyarrow" and hasattr(table, "columns"):
        frame = table.to_pandas()
    elif is_polars(table) and hasattr(table, "get_columns"):
        frame = pd.DataFrame({each.name: _from_polars(each) for each in table.get_columns()}, copy=False)
    else:
        frame = _from_array(table, name)
    if frame.columns.has_duplicates:
        raise ValueError(f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    return frame


def find_columns(frame: pd.DataFrame, wanted: Hashable | Iterable[Hashable], role: str) -> list[Hashable]:
    """The names of the `wanted` columns. An integer that names no column is a position."""
    asked = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
    names: list[Hashable] = [*frame.columns]
    found = []
    for each in asked:
        if each in names:
            found.append(names[names.index(each)])
        elif isinstance(each, Integral) and -len(names) <= int(each) < len(names):
            found.append(names[int(each)])
        else:
            raise ValueError(f"{role} names {each!r}, which is not a column: {suggestion(each, names)}")
    if len(set(found)) < len(found):
        raise ValueError(f"{role} names a column twice: {found}")
    return found


def match_columns(table: Any, fitted: Sequence[Hashable], owner: str) -> pd.DataFrame:
    """The `fitted` columns of a new table: by name if both have names, else by position."""
    frame = as_frame(table)
    names: list[Hashable] = [*frame.columns]
    absent = [name for name in fitted if name not in frame.columns]
    if has_names(table) and not absent:
        return frame[list(fitted)]
    if list(range(len(names))) != names and list(range(len(fitted))) != list(fitted):
        raise ValueError(
            f"X lacks the column {absent[0]!r} that {owner} was fitted on: {suggestion(absent[0], names)}"
        )
    if len(names) != len(fitted):
        raise ValueError(
            f"X has {len(names)} features, but {owner} is expecting {len(fitted)} features as input"
        )
    if list(range(len(fitted))) != list(fitted):
        warn(  # in scikit-learn's words, which programs filter by
            f"X does not have valid feature names, but {owner} was fitted with feature names: its columns "
            f"are taken to be {listed(fitted)}, in that order"
        )
    return frame.set_axis(list(fitted), axis=1)


def as_target(values: Any, n_rows: int) -> Floats:
    """One finite number per row."""
    y = as_numbers(pd.Series(np.asarray(values)), "y")
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)}")
    if np.isnan(y).any():
        raise ValueError(f"y contains NaN, first in row {np.isnan(y).argmax()}: drop those rows")
    return y


def as_numbers(column: pd.Series[Any], name: str) -> Floats:
    """The column as floats, with NaN for missing values. Dates and durations count in seconds."""
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} holds it")
    column = native(column)
    kind = infer_dtype(column.dropna()) if column.dtype.kind == "O" else None
    if kind == "period":
        column = pd.Series(pd.PeriodIndex(column).start_time)
    elif kind in DATES:
        column = pd.to_datetime(column, utc=True)
    elif kind in DURATIONS:
        column = pd.to_timedelta(column.map(str, na_action="ignore") if kind == "time" else column)
    times: Any = column.array
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, tz=times.tz).as_unit("s")
    if times.dtype.kind == "m":
        column = pd.Series(times.total_seconds())
    try:
        numbers: Floats = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers: {error}") from None
    if np.isinf(numbers).any():
        raise ValueError(f"{name} contains infinity, first in row {np.isinf(numbers).argmax()}")
    return numbers


def _library(table: object) -> str:
    """Importing each library in order to ask would slow every start."""
    return type(table).__module__.partition(".")[0]


def _from_polars(column: Any) -> Any:
    # Polars' own `to_pandas` needs pyarrow, which is an extra.
    if str(column.dtype).startswith(("String", "Categorical", "Enum")):
        categories = column.drop_nulls().unique(maintain_order=True).cast(str)
        codes = column.cast(str).replace_strict(categories, np.arange(len(categories)), default=-1)
        return pd.Categorical.from_codes(codes.to_numpy(), categories.to_list())
    return column.to_numpy()


def _from_array(table: Any, name: str) -> pd.DataFrame:
    if is_dask(table):
        raise TypeError(f"{name} is a Dask collection, where a table in memory is needed: call its compute()")
    if type(table).__module__.startswith("scipy.sparse"):  # importing it to ask would slow every start
        raise TypeError(f"{name} is sparse, which is not supported: pass {name}.toarray()")
    # As objects, the numbers in a list of mixed rows do not turn into text.
    array = np.array(table, dtype=object) if isinstance(table, list | tuple) else np.asarray(table)
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be a table, but its shape is {array.shape}. "
            "Reshape your data to one row per sample and one column per variable"
        )
    if isinstance(table, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(table), np.nan, array)
    frame = pd.DataFrame(array, dtype=object if array.dtype.hasobject else None, copy=False)
    return frame.apply(_restore_numbers) if array.dtype.kind == "U" else frame


def _restore_numbers(column: pd.Series[Any]) -> pd.Series[Any]:
    """Stacking labels beside numbers turns all into text. Undo that where it changes no label."""
    try:
        numbers = column.astype(np.float64)
    except ValueError:
        return column
    same = all(label_key(text) == label_key(number) for text, number in zip(column, numbers, strict=True))
    return numbers if same else column
