"""Delimited text as a grid of cells.

The csv module splits the rows, because pandas pads a row that was cut short without a word.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.numerals import decimal_mark

_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_LINES = 50  # that tell the separator
_SAMPLE_CELLS = 20_000  # that tell the decimal mark
_BATCH_ROWS = 4_000  # rows held as Python objects at a time
_STAND_IN = "\x1f"  # the csv module splits on one character only


def read_delimited(path: Path, format: TableFormat) -> tuple[pd.DataFrame, TableFormat]:
    """The rows after those skipped, NA past the end of each; and the format, with its marks known."""
    try:
        with path.open(encoding=format.encoding, newline="") as file:
            first = file.readline()
            if first.startswith("\ufeff") and format.encoding == "utf-8":
                format = replace(format, encoding="utf-8-sig")  # so that output opens in Excel as well
            lines = islice(chain([first.removeprefix("\ufeff")], file), format.skip_rows, None)
            sample = list(islice(lines, _SAMPLE_LINES))
            sep = format.sep or _likeliest_separator(sample)
            rows = _split(chain(sample, lines), sep, _spaced(sample, sep), path, format.skip_rows)
            batches = iter(lambda: list(islice(rows, _BATCH_ROWS)), [])
            grids = [_as_grid(batch) for batch in batches]
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {format.encoding} text{_near(error)}: pass its encoding, such as "
            f"{format.flag('encoding', 'cp1252')}, latin-1 or utf-16"
        ) from None
    grid = pd.concat(grids or [pd.DataFrame()], ignore_index=True)
    return grid, replace(format, sep=sep, decimal=format.decimal or _evident_mark(grid, sep))


def _as_grid(rows: list[tuple[str, ...]]) -> pd.DataFrame:
    width = max(map(len, rows))
    cells = np.array([row + (None,) * (width - len(row)) for row in rows], object)
    return pd.DataFrame(cells, dtype="string")


def _likeliest_separator(sample: list[str]) -> str:
    """The sign that splits most lines, and then into the most even rows. Commas lose ties: they also
    occur in numbers and in text."""

    def merit(sep: str) -> tuple[int, int]:
        try:
            widths = [len(row) for row in csv.reader(sample, delimiter=sep) if len(row) > 1]
        except csv.Error:
            widths = []
        return len(widths), -len(set(widths))

    best = max(_SEPARATORS, key=merit)
    return best if merit(best)[0] else ","


def _evident_mark(grid: pd.DataFrame, sep: str) -> str | None:
    """Where commas separate the cells, a quoted 1,2 is as likely to be a list as a number."""
    sample = grid.head(2 + _SAMPLE_CELLS // (grid.shape[1] or 1)).to_numpy(na_value="")
    mark = decimal_mark(sample.flat)
    return None if mark == sep else mark


def _spaced(sample: list[str], sep: str) -> bool:
    """Whether spaces after a separator belong to it: they do if the first row has one after each."""
    first = next((line for line in sample if sep in line), "")
    return sep == " " or 0 < first.count(sep) == first.count(f"{sep} ")


def _split(
    lines: Iterable[str], sep: str, spaced: bool, path: Path, skipped: int
) -> Iterator[tuple[str, ...]]:
    delimiter = sep if len(sep) == 1 else _STAND_IN
    lines = (line.replace(sep, delimiter) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = 0
    try:
        for row in reader:
            yield tuple(row)  # unlike lists, these are no burden to the garbage collector
            line = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {skipped + line + 1}: a quoted cell is not closed properly ({error})"
        ) from None


def _near(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    context = error.object[max(error.start - 12, 0) : error.end + 12]
    return f" (near {repr(context).removeprefix('b')})"
