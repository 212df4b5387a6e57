"""Delimited text as a grid of cells.

The csv module splits the rows, because pandas pads a row that was cut short without a word.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched, zip_longest
from pathlib import Path

import pandas as pd

from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.numerals import decimal_mark

_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_LINES = 50  # that tell the separator
_SAMPLE_CELLS = 20_000  # that tell the decimal mark
_BATCH_ROWS = 4_000  # rows held as Python objects at a time
_MAX_CELL = 2**31 - 1  # characters: the most that the csv module can be told on every system
_QUOTED = re.compile('"(?:[^"]|"")*"')


def read_delimited(path: Path, format: TableFormat) -> tuple[pd.DataFrame, TableFormat]:
    """The rows after those skipped, NA past the end of each; and the format, with its marks known."""
    try:
        with path.open(encoding=format.encoding, newline="") as file:
            lines = file.readlines() or [""]
    except UnicodeDecodeError as error:
        near = repr(error.object[max(error.start - 12, 0) : error.end + 12]).removeprefix("b")
        raise ValueError(
            f"{path} is not {format.encoding} text (near {near}): pass its encoding, such as "
            f"{format.flag('encoding', 'cp1252')}, latin-1 or utf-16"
        ) from None
    if lines[0].startswith("\ufeff") and format.encoding == "utf-8":
        format = replace(format, encoding="utf-8-sig")  # so that output opens in Excel as well
    lines = [lines[0].removeprefix("\ufeff"), *lines[1:]][format.skip_rows :]
    csv.field_size_limit(_MAX_CELL)
    sep = format.sep or _likeliest_separator(lines[:_SAMPLE_LINES])
    try:
        grid = _as_grid(_split(lines, sep, format.skip_rows))
    except csv.Error as error:
        if sep != "\t":  # between tabs, a stray quote shows that quotes are plain characters
            raise ValueError(f"{path}, {error}") from None
        grid = _as_grid(tuple(map(_unquoted, line.rstrip("\r\n").split(sep))) for line in lines)
    mark = decimal_mark(grid.head(2 + _SAMPLE_CELLS // (grid.shape[1] or 1)).to_numpy(na_value="").flat)
    # Where commas separate the cells, a quoted 1,2 is as likely to be a list as a number.
    return grid, replace(format, sep=sep, decimal=format.decimal or (None if mark == sep else mark))


def _as_grid(rows: Iterator[tuple[str, ...]]) -> pd.DataFrame:
    batches = batched(rows, _BATCH_ROWS, strict=False)
    grids = [pd.DataFrame(dict(enumerate(zip_longest(*b))), range(len(b)), dtype="string") for b in batches]
    return pd.concat(grids or [pd.DataFrame()], ignore_index=True)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _likeliest_separator(sample: list[str]) -> str:
    """The sign that splits most lines, and then into the most even rows. Commas lose ties: they also
    occur in numbers and in text."""

    def merit(sep: str) -> tuple[int, int]:
        widths = [len(row) for row in csv.reader(sample, delimiter=sep) if len(row) > 1]
        return len(widths), -len(set(widths))

    best = max(_SEPARATORS, key=merit)
    return best if merit(best)[0] else ","


def _split(lines: list[str], sep: str, skipped: int) -> Iterator[tuple[str, ...]]:
    """Spaces after a separator belong to it if the first row has one after each."""
    first = next((line for line in lines[:_SAMPLE_LINES] if sep in line), "")
    spaced = sep == " " or 0 < first.count(sep) == first.count(f"{sep} ")
    delimiter = sep if len(sep) == 1 else "\x1f"  # the csv module splits on one character only
    replaced = (line.replace(sep, delimiter) for line in lines)
    reader = csv.reader(replaced, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    start = 0
    try:
        for row in reader:
            if sep == "\t" and reader.line_num > start + 1:
                tabs = {line.count(sep) for line in lines[start : reader.line_num] if line.strip()}
                if len(tabs) == 1 and tabs != {0}:
                    raise csv.Error("it runs over whole rows")
            yield tuple(row)  # unlike lists, these are no burden to the garbage collector
            start = reader.line_num
    except csv.Error as error:
        row_number = skipped + start + 1
        raise csv.Error(f"row {row_number}: a quoted cell is not closed properly ({error})") from None
