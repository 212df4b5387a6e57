"""Reading CSV, TSV, xlsx and Parquet files, and telling the header from the rows."""

import re
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Ints
from convexmtl.files.atomic import FilePath
from convexmtl.files.cells import number_pattern
from convexmtl.files.delimited import read_delimited
from convexmtl.files.formats import MORE_NAMES, PARQUET, UNREADABLE, WORKBOOKS, TableFormat
from convexmtl.files.tables import Table, listed, matching_names

_SAVED_ROW_NUMBERS = ["__null_dask_index__", "__index_level_0__"]  # an unnamed index, in Parquet


def read_table(path: FilePath, format: TableFormat | None = None) -> Table:
    """The table in `path`, without its blank rows. A folder holds Parquet files; other names are text."""
    path, format = Path(path), format or TableFormat()
    suffix = path.suffix.lower()
    if suffix in UNREADABLE:
        raise ValueError(f"{path}: a table must be CSV, TSV, xlsx or Parquet; save this {suffix} file as one")
    if suffix in PARQUET or path.is_dir():
        return table_of_frame(_read_parquet(path), path, format)
    grid, format = (
        (_read_sheet(path, format), format) if suffix in WORKBOOKS else read_delimited(path, format)
    )
    grid.index = pd.RangeIndex(len(grid)) + format.skip_rows + 1
    return _split_header(grid, path, format)


def table_of_frame(frame: pd.DataFrame, path: Path, format: TableFormat) -> Table:
    """A table whose columns already have names and types."""
    frame = frame.drop(columns=_SAVED_ROW_NUMBERS, errors="ignore")
    header = tuple(map(str, frame.columns))
    cells = frame.set_axis(_tidy_names(header, path, format), axis=1)
    return Table(path, cells.set_axis(pd.RangeIndex(1, len(frame) + 1)), header, format)


def parquet_files(folder: Path) -> list[str]:
    """The Parquet files below `folder`, with part.2 before part.10."""
    found = [
        str(path) for path in folder.resolve().rglob("[!._]*") if path.suffix in PARQUET and path.is_file()
    ]
    if not found:
        raise ValueError(f"{folder} is a folder with no .parquet files")
    return sorted(found, key=lambda name: re.sub("[0-9]+", lambda number: number[0].zfill(20), name))


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow

    source: Any = parquet_files(path) if path.is_dir() else path.resolve(strict=True)
    try:
        frame = pd.read_parquet(source, dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    if frame.empty:
        raise ValueError(f"{path} has no rows")
    return frame.reset_index(drop=frame.index.names == [None])


def _read_sheet(path: Path, format: TableFormat) -> pd.DataFrame:
    import openpyxl  # noqa: F401  (pandas would hide its absence in another error)

    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never cells
            with pd.ExcelFile(file, engine="openpyxl") as book:
                sheet = _choose_sheet([str(name) for name in book.sheet_names], path, format)
                grid = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    except (zipfile.BadZipFile, KeyError, ParseError):
        raise ValueError(f"{path} is not an xlsx workbook, or is damaged or locked by a password") from None
    return grid.iloc[format.skip_rows :].fillna("#ERROR")  # pandas reads #DIV/0! and its kin as NaN


def _choose_sheet(sheets: list[str], path: Path, format: TableFormat) -> str:
    if format.sheet is None:
        return sheets[0]
    if matches := matching_names(format.sheet, sheets):
        return matches[0]
    if format.sheet.isdecimal() and 1 <= int(format.sheet) <= len(sheets):
        return sheets[int(format.sheet) - 1]
    raise ValueError(f"{path} has no sheet {format.sheet!r}: its sheets are {listed(sheets)}")


def _split_header(grid: pd.DataFrame, path: Path, format: TableFormat) -> Table:
    filled = pd.DataFrame(
        {
            key: cells.astype("string").fillna("").str.strip().ne("").astype(bool)
            for key, cells in grid.items()
        }
    )
    if not filled.any(axis=None):
        hint = f"; for another sheet pass {format.flag('sheet', 'NAME')}" if format.sep is None else ""
        raise ValueError(f"{path} is empty{' after the skipped rows' if format.skip_rows else ''}{hint}")
    rows, used = filled.any(axis=1), filled.any()
    if format.names is None:
        grid, filled = grid.loc[rows, used], filled.loc[rows, used]
        header = tuple(str(cell) for cell in grid.iloc[0].fillna(""))
        _check_header(header, filled, path, format)
        grid = grid.iloc[1:]
    else:
        header = _given_names(format.names, int(used[used].index[-1]) + 1, grid.shape[1], path, format)
        grid = grid.loc[rows].iloc[:, : len(header)]
    if grid.empty:
        raise ValueError(f"{path} has a header but no rows")
    _check_complete(grid, path, format)
    return Table(path, grid.set_axis(_tidy_names(header, path, format), axis=1), header, format)


def _check_header(header: tuple[str, ...], filled: pd.DataFrame, path: Path, format: TableFormat) -> None:
    """Every column in use has a name, except perhaps the first, where pandas and R keep row labels."""
    where, marks = f"{path}, row {filled.index[0]}", filled.to_numpy()
    no_header = f"if the file has no header, pass {format.flag('names', f'A,B,{MORE_NAMES}')}"
    if _is_data(header, format):
        raise ValueError(f"{where} holds numbers, not column names: {no_header}")
    if marks[0, 1:].all():
        return
    counts: Ints = marks.sum(axis=1)
    if counts[0] < np.median(counts[1:]) and (complete := marks[:, 1:].all(axis=1)).any():
        title = f"if it is a title, pass {format.flag('skip-rows', filled.index[int(complete.argmax())] - 1)}"
        raise ValueError(f"{where} names only {counts[0]} of {len(header)} columns: {title}; {no_header}")
    column = int(marks[0, 1:].argmin()) + 1
    raise ValueError(
        f"{path}, row {filled.index[int(marks[:, column].argmax())]} has a cell in column "
        f"{int(filled.columns[column]) + 1}, which has no name in row {filled.index[0]}: name the column, "
        "put quotes around a cell that holds the separator, or leave out a title with "
        + format.flag("skip-rows", "N")
    )


def _is_data(header: tuple[str, ...], format: TableFormat) -> bool:
    """A row of numbers is a header only if it counts upwards, as years and positions do."""
    cells = [cell.strip() for cell in header if cell.strip()]
    if not header[0].strip() and len(cells) == len(header) - 1:
        return False
    if not all(re.fullmatch(number_pattern(format.decimal), cell) for cell in cells):
        return False
    return not all(map(str.isdecimal, cells)) or len(set(np.diff([float(cell) for cell in cells])) - {1}) > 0


def _given_names(
    names: tuple[str, ...], used: int, width: int, path: Path, format: TableFormat
) -> tuple[str, ...]:
    if names[-1] == MORE_NAMES:
        names = names[:-1] + tuple(f"column{k}" for k in range(len(names), used + 1))
    if not used <= len(names) <= width:
        raise ValueError(
            f"{path} has {used} columns, but {len(names)} names were given: end them with {MORE_NAMES} to "
            f"number the rest, or check {format.flag('sep', 'SIGN')}"
        )
    return names


def _check_complete(grid: pd.DataFrame, path: Path, format: TableFormat) -> None:
    short = grid.iloc[:, -1].isna()
    if short.any():
        row = grid[short].iloc[0]
        raise ValueError(
            f"{path}, row {row.name} has {row.count()} of the table's {grid.shape[1]} cells: "
            "the file may be cut short; remove a note below the table, and skip one above it with "
            + format.flag("skip-rows", "N")
        )


def _tidy_names(header: tuple[str, ...], path: Path, format: TableFormat) -> list[str]:
    names = [" ".join(name.split()) or f"column{k}" for k, name in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{path} has more than one column named {listed(repeated)}: rename them, skip a row of group "
            f"names with {format.flag('skip-rows', 'N')}, or, if the file has no header, pass "
            + format.flag("names", "A,B,C")
        )
    return names
