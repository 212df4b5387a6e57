"""Where the labels of an ordered task column lie: numbers, dates, or the categories of an ordered Categorical."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns.frames import as_numbers
from convexmtl.columns.labels import factorize, label_key
from convexmtl.core.arrays import Floats

_DURATION = re.compile(r"-?[0-9]+ days?\b|[0-9]+:[0-9]{2}:[0-9]{2}")
_QUARTER = re.compile(r"([0-9]{4})[- ]?Q([1-4])$|Q([1-4])[- ]([0-9]{4})$")
_YEARS = re.compile(r"([0-9]{4})[-/–]([0-9]{2}|[0-9]{4})$")  # a school's or a firm's year, as in 2019-20
_SPELLINGS = ("ISO8601", "%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%m/%Y", "%YM%m", "%G-W%V")


@dataclass(frozen=True)
class Order:
    """The order of task mode `mode`, or with −1 of a date among the features. The labels lie from `first` to `last`.

    Dates and durations count in days. `listed` holds the categories in their order, or the spelling of the dates.
    """

    name: Hashable
    mode: int
    kind: str  # "number", "date", "years", "duration" or "listed"
    listed: tuple[str, ...]
    first: float
    last: float

    @classmethod
    def of(cls, name: Hashable, mode: int, labels: pd.Index[Any], dtype: Any) -> Self | None:
        """None unless every label has a place."""
        categories = dtype.categories if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else ()
        keys = [label_key(label) for label in labels.tolist()]
        dates = [("date", (each,)) for each in _SPELLINGS] if re.search("[0-9]{4}", keys[0]) else []
        readings = [
            ("number", ()),
            ("years", ()),
            *dates,
            ("duration", ()),
            ("listed", tuple(map(label_key, categories))),
        ]
        for kind, listed in readings:
            if (
                np.isfinite(_places(kind, listed, keys[:1])).all()
                and np.isfinite(places := _places(kind, listed, keys)).all()
            ):
                return cls(name, mode, kind, listed, float(places.min()), float(places.max()))
        return None

    def places(self, labels: Any) -> Floats:
        """NaN for a label that has no place."""
        if self.mode < 0:
            return as_numbers(labels, f"column {self.name!r}") / 86_400
        codes, distinct = factorize(labels)
        return np.append(_places(self.kind, self.listed, list(map(label_key, distinct))), np.nan)[codes]

    def labels(self, places: Floats) -> pd.Index[Any]:
        if self.kind == "date":
            return pd.to_datetime(places, unit="D").round("s")
        if self.kind == "duration":
            return pd.to_timedelta(places, unit="D").round("s")
        return pd.Index([self.listed[int(k)] for k in places] if self.kind == "listed" else places)


def _places(kind: str, listed: tuple[str, ...], keys: list[str]) -> Floats:
    if kind == "listed":
        positions = {key: k for k, key in enumerate(listed)}
        return np.array([positions.get(key, np.nan) for key in keys], np.float64)
    if kind == "years":
        return np.array([_first_year(key) for key in keys], np.float64)
    if kind == "number":
        numbers = np.asarray(pd.to_numeric(np.array(keys, object), errors="coerce"), np.float64)
        return np.where(np.isfinite(numbers), numbers, np.nan)
    if kind == "duration":
        durations = pd.to_timedelta([key if _DURATION.match(key) else None for key in keys], errors="coerce")
        return np.asarray(durations / pd.Timedelta(days=1), np.float64)
    (spelling,) = listed
    if spelling == "ISO8601":
        keys = [_first_day(key) for key in keys]
    elif "%V" in spelling:  # strptime wants a week's day too
        keys, spelling = [f"{key}-1" for key in keys], f"{spelling}-%u"
    dates = pd.to_datetime(keys, format=spelling, utc=True, errors="coerce")
    return np.asarray((dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1), np.float64)


def _first_day(key: str) -> str:
    """Of a quarter, or of a week as pandas writes it: "first/last"."""
    if quarter := _QUARTER.match(key):
        return f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2:02}"
    return key.partition("/")[0] if re.match("[0-9]{4}-", key) else key if re.match("[0-9]{4}/", key) else ""


def _first_year(key: str) -> float:
    years = _YEARS.match(key)
    return int(years[1]) if years and str(int(years[1]) + 1).endswith(years[2]) else np.nan
