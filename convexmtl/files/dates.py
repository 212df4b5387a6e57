"""Dates in text cells."""

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats

_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9][0-9:.+Z-]*)?"
_PART, _GAP = r"(?:[0-9]{1,4}|[A-Za-z]{3,9})", r"[-/., ]+"
_LAYOUTS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def date_readings(text: pd.Series) -> list[Floats]:
    """Seconds since 1970, under each layout that fits the most cells, if that is more than half of them.

    Two readings mean that the cells cannot tell day from month. A cell that does not fit is NaN.
    """
    candidates = {"ISO8601": text.where(text.str.fullmatch(_ISO, na=False))}
    if (dated := text.str.fullmatch(_GAP.join([_PART] * 3), na=False)).any():
        candidates |= dict.fromkeys(_LAYOUTS, text.where(dated).str.replace(_GAP, " ", regex=True))
    readings = [_seconds(cells, layout) for layout, cells in candidates.items() if cells.notna().any()]
    counts = [np.isfinite(reading).sum() for reading in readings]
    best = [each for each, n in zip(readings, counts, strict=True) if n == max(counts) > text.count() / 2]
    return best[:1] + [each for each in best[1:] if not np.array_equal(each, best[0], equal_nan=True)]


def _seconds(cells: pd.Series, layout: str) -> Floats:
    dates = pd.to_datetime(cells, format=layout, errors="coerce", utc=True)
    return np.asarray((dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds(), np.float64)
