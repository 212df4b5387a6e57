"""Dates in text cells."""

import numpy as np
import pandas as pd

from convexmtl.columns.frames import as_numbers
from convexmtl.core.arrays import Floats
from convexmtl.files.tables.numerals import matches

ISO = "ISO8601"
_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9][0-9:.+Z-]*)?"
_GAP = r"[-/., ]+"
_DAY = _GAP.join([r"(?:[0-9]{1,4}|[A-Za-z]{3,9})"] * 3)
_CLOCK = (
    r"(?P<hour>[0-2]?[0-9]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" ?(?:(?P<half>[AaPp])[Mm])?"
)
_LAYOUTS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
# With two digits for the year, 1.10.12 and 10-11-12 are as likely to be codes.
_SHORT_DAY = r"[0-9]{1,2}(?:/[0-9]{1,2}/|[- ][A-Za-z]{3}[- ])[0-9]{2}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
_SHORT_LAYOUTS = ("%d %m %y", "%m %d %y", "%d %b %y")


def date_readings(text: pd.Series) -> dict[str, Floats]:
    """Seconds since 1970, under each layout that fits the most cells, if that is more than half of them.

    Two readings mean that the cells cannot tell day from month. A cell that does not fit is NaN.
    """
    text = text.str.removesuffix(" UTC")
    readings = {ISO: _seconds(text.where(matches(text, _ISO)), ISO)}
    if np.isfinite(readings[ISO]).sum() <= text.count() / 2:
        readings = _by_layout(text, _DAY, _LAYOUTS) | _by_layout(text, _SHORT_DAY, _SHORT_LAYOUTS)
    counts = {layout: np.isfinite(reading).sum() for layout, reading in readings.items()}
    best = [layout for layout, n in counts.items() if n == max(counts.values()) > text.count() / 2]
    distinct = {readings[layout].tobytes(): layout for layout in reversed(best)}
    return {layout: readings[layout] for layout in distinct.values()}


def _by_layout(text: pd.Series, day: str, layouts: tuple[str, ...]) -> dict[str, Floats]:
    pattern = f"(?P<day>{day})(?:,? {_CLOCK})?"
    if not matches(text, pattern).any():
        return {}
    parts = text.str.extract(f"^{pattern}$")
    hour, minute, second = parts[["hour", "minute", "second"]].fillna("0").to_numpy(np.float64).T
    half = parts["half"].fillna("").str.lower().to_numpy(str)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    days = parts["day"].str.replace(_GAP, " ", regex=True)
    return {layout: _seconds(days, layout) + 3600 * hour + 60 * minute + second for layout in layouts}


def _seconds(cells: pd.Series, layout: str) -> Floats:
    return as_numbers(pd.to_datetime(cells, format=layout, errors="coerce", utc=True), "a date")
