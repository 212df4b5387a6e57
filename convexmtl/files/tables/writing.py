"""Writing a table back, as text, xlsx or Parquet, with its cells as they came."""

import io
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time, timedelta
from numbers import Number
from pathlib import Path
from types import NoneType
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from convexmtl.core.errors import TooLargeError
from convexmtl.files.atomic import atomic_write
from convexmtl.files.tables.cells import as_text
from convexmtl.files.tables.formats import PARQUET, UNREADABLE
from convexmtl.files.tables.table import Table

_SHEET_SHAPE = (1_048_575, 16_384)  # below the header
_CELL_LENGTH = 32_767
_SHEET_TYPES = (NoneType, Number, np.bool_, date, time, timedelta)  # any other cell is written as text


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() in (*UNREADABLE, ".xlsm"):
        raise ValueError(f"{path}: a table is written as .csv, .tsv, .xlsx or .parquet")


def write_table(table: Table, path: Path | None) -> None:
    """Write in the format that the suffix names, atomically; with no path, as text on standard output."""
    if path is None:
        _write_text(table, sys.stdout.buffer, _separator(table, ""), "utf-8")
        return
    check_table_suffix(path)
    suffix = path.suffix.lower()
    with atomic_write(path) as file:
        if suffix == ".xlsx":
            _write_sheet(table, file, path)
        elif suffix in PARQUET:
            _write_parquet(table, file)
        else:
            try:
                _write_text(table, file, _separator(table, suffix), table.format.encoding)
            except UnicodeEncodeError as error:
                raise ValueError(
                    f"{path}: the table's encoding, {table.format.encoding}, has no "
                    f"{error.object[error.start]!r}; write .xlsx, or to standard output"
                ) from None


def _separator(table: Table, suffix: str) -> str:
    """The input's own, unless the output's name promises another."""
    sep = table.format.sep
    if suffix == ".tsv":
        return "\t"
    if sep is None or len(sep) > 1 or sep == " " or (suffix == ".csv" and sep != ";"):
        return "," if table.format.point == "." else ";"
    return sep


def _write_text(table: Table, file: BinaryIO, sep: str, encoding: str) -> None:
    texts = table.cells.select_dtypes(["string", "object", "category"])
    # The csv module quotes a carriage return only if rows end with one.
    returns = any(as_text(cells).str.contains("\r", regex=False).any() for _, cells in texts.items())
    table.cells.to_csv(
        file,
        header=list(table.header),
        index=False,
        sep=sep,
        decimal=table.format.point,
        encoding=encoding,
        lineterminator="\r\n" if returns or "\r" in "".join(table.header) else None,
    )


def _typed(table: Table) -> pd.DataFrame:
    return pd.concat([table.column(name).as_values() for name in table.names], axis=1)


def _write_parquet(table: Table, file: BinaryIO) -> None:
    import pyarrow  # noqa: F401  (pandas would hide its absence in another error)

    frame = _typed(table)
    for name in frame.columns[frame.dtypes == "object"]:
        cells = frame[name].mask(frame[name].map(lambda cell: isinstance(cell, str) and not cell))
        mixed = len({float if type(cell) is int else type(cell) for cell in cells.dropna()}) > 1
        frame[name] = as_text(cells) if mixed else cells  # a Parquet column has one type
    frame.to_parquet(file, index=False)


def _write_sheet(table: Table, file: BinaryIO, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if any(size > limit for size, limit in zip(table.cells.shape, _SHEET_SHAPE, strict=True)):
        raise TooLargeError(f"{path}: {table.cells.shape} cells do not fit a sheet; write .csv or .parquet")
    _check_sheet_text(table, path)
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def as_cell(value: Any) -> Any:
        if isinstance(value, _SHEET_TYPES):
            return value
        cell = WriteOnlyCell(sheet, str(value) or None)
        cell.data_type = "s"  # or "=1+1" would become a formula, and "#N/A" an error
        return cell

    # After a full disk or Ctrl-C, whatever openpyxl left open would print a traceback when collected.
    with closing(sheet):
        for row in _rows(table):
            sheet.append([as_cell(value) for value in row])
    book.save(archive := io.BytesIO())
    file.write(archive.getbuffer())


def _rows(table: Table) -> Iterator[tuple[Any, ...]]:
    frame = _typed(table)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("datetimetz"), "string"))  # a sheet has no zones
    yield table.header
    yield from frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)


def _check_sheet_text(table: Table, path: Path) -> None:
    for name, saved_name in zip(table.names, table.header, strict=True):
        text = pd.concat([pd.Series({"1": saved_name}), as_text(table.cells[name]).fillna("")])
        unfit = text.str.contains(r"[\x00-\x08\x0b\x0c\x0e-\x1f]") | (text.str.len() > _CELL_LENGTH)
        if unfit.any():
            raise ValueError(
                f"{path}: row {unfit.idxmax()} of column {name!r} has a control character or more than "
                f"{_CELL_LENGTH:,} characters, which a sheet cannot hold; write .csv or .parquet"
            )
