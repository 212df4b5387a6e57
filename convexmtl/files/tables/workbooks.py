"""One sheet of an xlsx workbook as a grid of the cells that a person sees, and a table as a sheet."""

import io
import math
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

import numpy as np
import openpyxl
import pandas as pd
from numpy.typing import NDArray
from openpyxl.cell import WriteOnlyCell

from convexmtl.columns.names import listed, matching_names
from convexmtl.core.errors import TooLargeError
from convexmtl.files.tables.cells import Uncomputed, as_text
from convexmtl.files.tables.formats import TableFormat

_SHEET_SHAPE = (1_048_575, 16_384)  # below the header
_CELL_LENGTH = 32_767
_DIGITS = 15  # that a spreadsheet keeps of a number
_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_LIBRARY_CALCULATOR = 124519  # the calcId of XlsxWriter, which stores 0 for every formula


def read_sheet(path: Path, format: TableFormat) -> pd.DataFrame:
    """The rows after those skipped. An empty cell is ""."""
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never cells
            book = openpyxl.load_workbook(file, keep_links=False)  # its read-only mode tells of no merges
            sheet = _choose_sheet(book, path, format)
            cells = [c for c in sheet._cells.values() if c.value is not None]  # iter_rows would add blanks
            grid = np.full(np.max([(1, 1), *((c.row, c.column) for c in cells)], axis=0), "", object)
            formulas = [cell for cell in cells if cell.data_type == "f"]
            for cell in cells:
                grid[cell.row - 1, cell.column - 1] = _shown(cell)
            if formulas:
                stored = openpyxl.load_workbook(file, data_only=True, keep_links=False)[sheet.title]
                _place_results(grid, formulas, stored)
    except zipfile.BadZipFile, KeyError, ParseError:
        raise ValueError(f"{path} is not an xlsx workbook, or is damaged or locked by a password") from None
    _spread_merged(grid, sheet.merged_cells.ranges)
    return pd.DataFrame(grid[format.skip_rows :], dtype=object)


def _choose_sheet(book: Any, path: Path, format: TableFormat) -> Any:
    """Numbers count the tabs that a person sees. A hidden sheet is read only if it is named."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    if format.sheet and (matches := matching_names(format.sheet, list(sheets))):
        return sheets[matches[0]]
    if (number := format.sheet or "1").isdecimal() and 1 <= int(number) <= len(visible):
        return visible[int(number) - 1]
    raise ValueError(f"{path} has no sheet {number!r}: its sheets are {listed(list(sheets))}")


def _shown(cell: Any) -> Any:
    if cell.data_type == "e" and cell.value != "#N/A":
        return "#ERROR"
    whole = isinstance(cell.value, float) and cell.value.is_integer()
    return int(cell.value) if whole else "" if cell.value is None else cell.value


def _place_results(grid: NDArray[Any], formulas: list[Any], stored: Any) -> None:
    """A formula counts as the value that was stored with it. One whose value is "" has the type of text."""
    results = [stored[cell.coordinate] for cell in formulas]
    calculator = getattr(stored.parent.calculation, "calcId", None)
    placeholders = calculator == _LIBRARY_CALCULATOR and all(result.value == 0 for result in results)
    for cell, result in zip(formulas, results, strict=True):
        absent = placeholders or (result.value is None and result.data_type == "n")
        text = getattr(cell.value, "text", cell.value)  # an array formula is an object
        grid[cell.row - 1, cell.column - 1] = Uncomputed(text) if absent else _shown(result)


def _spread_merged(grid: NDArray[Any], ranges: Iterable[Any]) -> None:
    """A merged cell's value goes to every cell that it covers, but makes no row out of a blank or a title."""
    blank = (grid == "").all(axis=1)
    spans = [
        (row, merged.min_row - 1, merged.min_col - 1, merged.max_col)
        for merged in ranges
        for row in range(merged.min_row - 1, min(merged.max_row, len(grid)))
        if merged.min_col <= grid.shape[1] and not blank[row]
    ]
    for row, top, left, _ in spans:
        grid[row, left] = grid[top, left]
    title = (grid != "").sum(axis=1) == 1
    for row, _, left, right in spans:
        if not title[row]:
            grid[row, left:right] = grid[row, left]


def write_sheet(cells: pd.DataFrame, header: Sequence[str], file: BinaryIO, path: Path) -> None:
    _check_fits(cells, header, path)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def as_cell(value: Any) -> Any:
        if _has_a_type(value):
            return value
        cell = WriteOnlyCell(sheet, str(value) or None)
        cell.data_type = "s"  # or "=1+1" would become a formula, and "#N/A" an error
        return cell

    # After a full disk or Ctrl-C, whatever openpyxl left open would print a traceback when collected.
    with closing(sheet):
        sheet.append([as_cell(name) for name in header])
        for row in cells.astype(object).where(cells.notna(), None).itertuples(index=False, name=None):
            sheet.append([as_cell(value) for value in row])
    book.save(archive := io.BytesIO())
    file.write(archive.getbuffer())


def _has_a_type(value: Any) -> bool:
    """Whether a sheet holds the value as it is. Any other is written as text."""
    if isinstance(value, int | np.integer):
        return bool(abs(value) < 10**_DIGITS)
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return len(value.normalize().as_tuple().digits) <= _DIGITS
    if isinstance(value, date | time):  # a sheet has no zones, and its calendar starts in 1900
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    return value is None or isinstance(value, np.bool_ | timedelta)


def _check_fits(cells: pd.DataFrame, header: Sequence[str], path: Path) -> None:
    if any(size > limit for size, limit in zip(cells.shape, _SHEET_SHAPE, strict=True)):
        raise TooLargeError(f"{path}: {cells.shape} cells do not fit a sheet; write .csv or .parquet")
    for (name, column), saved_name in zip(cells.items(), header, strict=True):
        text = pd.concat([pd.Series({"1": saved_name}), as_text(column).fillna("")])
        if (unfit := text.str.contains(_NOT_XML) | (text.str.len() > _CELL_LENGTH)).any():
            raise ValueError(
                f"{path}: row {unfit.idxmax()} of column {name!r} has a control character or more than "
                f"{_CELL_LENGTH:,} characters, which a sheet cannot hold; write .csv or .parquet"
            )
