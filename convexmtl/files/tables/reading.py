"""Reading CSV, TSV, xlsx and Parquet files. The last two are extras, imported when a file needs them."""

from pathlib import Path

import pandas as pd

from convexmtl.files.atomic import FilePath
from convexmtl.files.tables.delimited import read_delimited
from convexmtl.files.tables.formats import PARQUET, UNREADABLE, WORKBOOKS, TableFormat
from convexmtl.files.tables.headers import split_header
from convexmtl.files.tables.table import Table


def read_table(path: FilePath, format: TableFormat | None = None) -> Table:
    """The table in `path`, without its blank rows. A folder holds Parquet files; other names are text."""
    path, format = Path(path), format or TableFormat()
    suffix = path.suffix.lower()
    if suffix in PARQUET or path.is_dir():
        from convexmtl.files.tables.parquet import read_parquet

        return table_of_frame(read_parquet(path), path, format)
    if suffix in UNREADABLE:
        raise ValueError(f"{path}: a table must be CSV, TSV, xlsx or Parquet; save this {suffix} file as one")
    if suffix in WORKBOOKS:
        from convexmtl.files.tables.workbooks import read_sheet

        grid = read_sheet(path, format)
    else:
        grid, format = read_delimited(path, format)
    grid.index = pd.RangeIndex(len(grid)) + format.skip_rows + 1
    return split_header(grid, path, format)


def table_of_frame(frame: pd.DataFrame, path: Path, format: TableFormat | None = None) -> Table:
    """A table whose columns already have names and types."""
    rows = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table.of(rows, tuple(map(str, frame.columns)), path, format or TableFormat())
