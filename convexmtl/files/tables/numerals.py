"""Numbers in text cells, as programs write them (−1234.5) and as spreadsheets show them (−$1,234.50).

`decimal` is the decimal mark, or None if nothing has told it. A point is then taken as one.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Flags, Floats
from convexmtl.files.tables.formats import TableFormat

_GAPS = "'’ \u00a0\u2009\u202f"
_GROUPING = {".": f"[,{_GAPS}]", ",": f"[.{_GAPS}]", None: f"[{_GAPS}]"}  # of thousands, by decimal mark
_SIGNS = "$€£¥%"

_UNIT = f"[{_GAPS}]?[{_SIGNS}°]| [A-Za-z°µ/]{{1,3}}"
# Cells such as "12 kg", "<5" and "(3)" are not read, but show that their column is one of numbers.
MEANT_AS_NUMBER = f"[-+−<>~(]?[{_SIGNS}]? ?-?[0-9]+(?:[.,{_GAPS}][0-9]+)*[-)]?(?:{_UNIT})?"


def matches(text: pd.Series, pattern: str) -> Flags:
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(bool, na_value=False)


def plain_pattern(decimal: str | None) -> str:
    mark = f"[{decimal or '.'}]"
    return rf"[-+−]?(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that some cell needs in order to be a number, if no cell needs the other."""
    point, comma = (re.compile(_number_pattern(mark)).fullmatch for mark in ".,")
    bare = {cell.strip(_GAPS + _SIGNS + "-−") for cell in cells}
    needed = {"." if point(cell) else "," for cell in bare if bool(point(cell)) != bool(comma(cell))}
    return needed.pop() if len(needed) == 1 else None


def common_sign(text: pd.Series) -> str:
    """The sign of currency or per cent that most cells carry, if any."""
    signed = text[text.str.contains(f"[{_SIGNS}]", na=False)]
    return next((s for s in _SIGNS if signed.str.contains(s, regex=False).sum() > text.count() / 2), "")


def read_numbers(text: pd.Series, format: TableFormat) -> Floats:
    """The value of each cell, or NaN if it is missing, no number, or in other units than the rest."""
    sign, decimal = "", format.decimal
    if (matches(text, plain_pattern(decimal)) < text.notna()).any():
        if sign := common_sign(text):
            text = _without_sign(text, sign)
        text = text.where(matches(text, _number_pattern(decimal)))
        text = text.str.replace(_GROUPING[decimal], "", regex=True)
    if decimal is None and format.sep == ";":  # in such a file, 1.234 is as likely to mean 1234
        text = text.mask(matches(text, r"[-+−]?[1-9][0-9]{0,2}\.[0-9]{3}"))
    values = text.str.replace(",", ".").str.replace("−", "-").astype(float)
    return np.asarray(values, np.float64) / (100 if sign == "%" else 1)


def spelled(value: float, decimal: str | None, sign: str) -> str:
    """A cell that reads back as `value` among cells that carry `sign`."""
    digits = f"{value * (100 if sign == '%' else 1):.12g}".replace(".", decimal or ".")
    return digits + sign if sign == "%" or decimal == "," else sign + digits


def _number_pattern(decimal: str | None) -> str:
    """A plain number, or one with its thousands grouped."""
    grouped = rf"[-+−]?[1-9][0-9]{{0,2}}(?:{_GROUPING[decimal]}[0-9]{{3}})+(?:[{decimal or '.'}][0-9]+)?"
    return f"{plain_pattern(decimal)}|{grouped}"


def _without_sign(text: pd.Series, sign: str) -> pd.Series:
    before, after = f"^([-−]?)[{sign}][{_GAPS}]?", f"[{_GAPS}]?[{sign}]$"
    bare = text.str.replace(before, r"\1", regex=True).str.replace(after, "", regex=True)
    return bare.where(bare.str.len() < text.str.len())
