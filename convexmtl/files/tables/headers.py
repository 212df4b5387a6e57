"""Telling a grid's title, header and rows apart."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from convexmtl.files.tables.cells import stripped
from convexmtl.files.tables.formats import MORE_NAMES, TableFormat
from convexmtl.files.tables.numerals import plain_pattern, read_numbers
from convexmtl.files.tables.table import Table


def split_header(grid: pd.DataFrame, path: Path, format: TableFormat) -> Table:
    """The table in `grid`, without blank rows and columns, or lines of title above the header."""
    filled = pd.DataFrame({k: stripped(cells).ne("") for k, cells in grid.items()}, dtype=bool)
    if not filled.any(axis=None):
        hint = f"; for another sheet pass {format.flag('sheet', 'NAME')}" if format.sep is None else ""
        raise ValueError(f"{path} is empty{' after the skipped rows' if format.skip_rows else ''}{hint}")
    counts = filled.sum(axis=1)
    rows = counts > 0
    if format.names is None:
        if counts.max() > 2:  # a header of three columns names at least two
            rows &= counts.cummax() > 1
        used = filled[rows].any()
        grid, filled = grid.loc[rows, used], filled.loc[rows, used]
        header = tuple(map(str, grid.iloc[0].fillna("")))
        _check_header(header, grid, filled, path, format)
        grid = grid.iloc[1:]
    else:
        header, n_used = format.names, int(np.flatnonzero(filled.any())[-1]) + 1
        if header[-1] == MORE_NAMES:
            header = header[:-1] + tuple(f"column{k}" for k in range(len(header), n_used + 1))
        if not n_used <= len(header) <= grid.shape[1]:
            raise ValueError(
                f"{path} has {n_used} columns, but {len(header)} names were given: end them with {MORE_NAMES} "
                f"to number the rest, or check {format.flag('sep', 'SIGN')}"
            )
        grid = grid.loc[rows].iloc[:, : len(header)]
    if grid.empty:
        raise ValueError(f"{path} has a header but no rows")
    if (short := grid.iloc[:, -1].isna()).any():
        row = grid[short].iloc[0]
        raise ValueError(
            f"{path}, row {row.name} has {row.count()} of the table's {grid.shape[1]} cells: the file may be cut "
            f"short; remove a note below the table, or skip one above it with {format.flag('skip-rows', 'N')}"
        )
    return Table.of(grid, header, path, format)


def _check_header(
    header: tuple[str, ...], grid: pd.DataFrame, filled: pd.DataFrame, path: Path, format: TableFormat
) -> None:
    """Every column in use has a name, except perhaps the first, where pandas and R keep row labels."""
    where, marks = f"{path}, row {filled.index[0]}", filled.to_numpy()
    no_header = f"if the file has no header, pass {format.flag('names', f'A,B,{MORE_NAMES}')}"
    if _is_data(header, grid.iloc[1:, 0], format):
        raise ValueError(f"{where} holds numbers, not column names: {no_header}")
    if marks[0, 1:].all():
        return
    counts = marks.sum(axis=1)
    if counts[0] < np.median(counts[1:]) and (complete := marks[:, 1:].all(axis=1)).any():
        title = f"if it is a title, pass {format.flag('skip-rows', filled.index[int(complete.argmax())] - 1)}"
        raise ValueError(
            f"{where} names only {counts[0]} of {len(header)} columns: name the rest; {title}; {no_header}"
        )
    column = int(marks[0, 1:].argmin()) + 1
    raise ValueError(
        f"{path}, row {filled.index[int(marks[:, column].argmax())]} has a cell in column "
        f"{int(filled.columns[column]) + 1}, which has no name in row {filled.index[0]}: name the column, "
        "put quotes around a cell that holds the separator, or leave out a title with "
        + format.flag("skip-rows", "N")
    )


def _is_data(header: tuple[str, ...], first_column: pd.Series, format: TableFormat) -> bool:
    """A row of numbers is a header only beside a column of row labels, or if it counts up as years do."""
    cells = [cell.strip() for cell in header if cell.strip()]
    if not all(re.fullmatch(plain_pattern(format.decimal), cell) for cell in cells):
        return False
    if not header[0].strip() and len(cells) == len(header) - 1:
        return not _labels_rows(stripped(first_column), format)
    return not all(map(str.isdecimal, cells)) or len(set(np.diff([float(cell) for cell in cells])) - {1}) > 0


def _labels_rows(cells: pd.Series, format: TableFormat) -> bool:
    """Labels leave no holes, and are fractions only along a rising axis."""
    values = read_numbers(cells, format)
    return bool(cells.ne("").all() and ((np.diff(values) > 0).all() or not (values > np.floor(values)).any()))
