"""Where the labels of an ordered task column lie: numbers, dates, or the categories of an ordered Categorical."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns.labels import factorize, label_key
from convexmtl.core.arrays import Floats

_DURATION = re.compile(r"-?[0-9]+ days?\b|[0-9]+:[0-9]{2}:[0-9]{2}")
_DATE = re.compile(r"[0-9]{4}(-[0-9]{2}|-?Q[1-4]$)")


@dataclass(frozen=True)
class Order:
    """The order of task mode `mode`. Dates and durations count in days. Training labels lie from `first` to `last`."""

    name: Hashable
    mode: int
    kind: str  # "number", "date", "duration" or "listed"
    listed: tuple[str, ...]
    first: float
    last: float

    @classmethod
    def of(cls, name: Hashable, mode: int, labels: pd.Index[Any], dtype: Any) -> Self | None:
        """None unless every label has a place."""
        categories = dtype.categories if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else ()
        listed = tuple(map(label_key, categories))
        for kind in ("number", "date", "duration", "listed"):
            places = _places(kind, listed, labels.tolist())
            if np.isfinite(places).all():
                return cls(name, mode, kind, listed, float(places.min()), float(places.max()))
        return None

    def places(self, labels: Any) -> Floats:
        """NaN for a label that has no place."""
        codes, distinct = factorize(labels)
        return np.append(_places(self.kind, self.listed, distinct), np.nan)[codes]

    def labels(self, places: Floats) -> pd.Index[Any]:
        if self.kind == "date":
            return pd.to_datetime(places, unit="D").round("s")
        if self.kind == "duration":
            return pd.to_timedelta(places, unit="D").round("s")
        return pd.Index([self.listed[int(k)] for k in places] if self.kind == "listed" else places)


def _places(kind: str, listed: tuple[str, ...], labels: list[Any]) -> Floats:
    keys = pd.Series([label_key(label) for label in labels], dtype=object)
    if kind == "listed":
        return np.asarray(keys.map({key: k for k, key in enumerate(listed)}), np.float64)
    if kind == "number":
        return pd.to_numeric(keys, errors="coerce").replace([np.inf, -np.inf], np.nan).to_numpy(float)
    if kind == "duration":
        durations = pd.to_timedelta([key if _DURATION.match(key) else None for key in keys], errors="coerce")
        return np.asarray(durations / pd.Timedelta(days=1), np.float64)
    starts = [key.partition("/")[0] if _DATE.match(key) else None for key in keys]  # a week is "first/last"
    dates = pd.to_datetime(starts, format="mixed", utc=True, errors="coerce")
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), np.float64)
