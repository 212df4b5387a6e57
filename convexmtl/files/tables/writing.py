"""Writing a table back, as text, xlsx or Parquet, with its cells as they came."""

import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from convexmtl.files.atomic import atomic_write
from convexmtl.files.tables.cells import as_text
from convexmtl.files.tables.formats import PARQUET, UNREADABLE
from convexmtl.files.tables.numerals import MEANT_AS_NUMBER, plain_pattern
from convexmtl.files.tables.table import Table

# Text that a spreadsheet would compute on opening a CSV file, as it would not a number or a lone sign.
_FORMULA = re.compile(rf"(?!(?:{MEANT_AS_NUMBER}|{plain_pattern('.')}|-+)$)[\t\r]*[-+=@].", re.DOTALL)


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
            from convexmtl.files.tables.workbooks import write_sheet

            write_sheet(_typed(table), table.header, file, path)
        elif suffix in PARQUET:
            from convexmtl.files.tables.parquet import write_parquet

            write_parquet(_typed(table), file)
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
    cells, header = table.cells.copy(deep=False), list(table.header)
    texts = cells.select_dtypes(["string", "object", "category"])
    if not table.is_text:  # what was text in a typed file must not become a formula
        header = [_inert(name) for name in header]
        for name, column in texts.items():
            cells[name] = pd.Series([_inert(cell) for cell in column], column.index, dtype=object)
    # The csv module quotes a carriage return only if rows end with one.
    returns = any(as_text(column).str.contains("\r", regex=False).any() for _, column in texts.items())
    ends = "\r\n" if returns or "\r" in "".join(header) else None
    point = table.format.point
    cells.to_csv(
        file, header=header, index=False, sep=sep, decimal=point, encoding=encoding, lineterminator=ends
    )


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _typed(table: Table) -> pd.DataFrame:
    if not table.is_text:
        return table.cells
    return pd.concat([table.column(name).as_values() for name in table.names], axis=1)
