"""Reading CSV, TSV, xlsx and Parquet files."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd

from convexmtl.columns.names import listed, matching_names
from convexmtl.files.atomic import FilePath
from convexmtl.files.tables.delimited import read_delimited
from convexmtl.files.tables.formats import PARQUET, UNREADABLE, WORKBOOKS, TableFormat
from convexmtl.files.tables.headers import split_header, tidy_names
from convexmtl.files.tables.table import Table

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
    return split_header(grid, path, format)


def table_of_frame(frame: pd.DataFrame, path: Path, format: TableFormat) -> Table:
    """A table whose columns already have names and types."""
    frame = frame.drop(columns=_SAVED_ROW_NUMBERS, errors="ignore")
    header = tuple(map(str, frame.columns))
    cells = frame.set_axis(tidy_names(header, path, format), axis=1)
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
