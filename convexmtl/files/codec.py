"""Saved state as JSON and plain arrays, and back. Nothing is pickled.

None, truth values, numbers, text and lists stand for themselves. Anything else is {tag: content}:

    {"array": 3}                          the array arr_3 beside the JSON
    {"tuple": [...]}, {"dict": [[key, value], ...]}
    {"timestamp": "2024-01-31T00:00:00"}  and the other labels in `_PARSERS`
    {"frame": ...}, {"series": ...}, {"index": ...}
    {"huber loss": {"delta": 0.5}}        a record: the arguments of its constructor
    {"same": 7}                           an object that was written before, so that sharing is kept

A record is an instance of a class in `tags.RECORDS` that keeps each argument of its constructor as an
attribute of the same name, as a dataclass does.
"""

import datetime
import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexmtl.columns.labels import label_key
from convexmtl.files.tags import RECORDS


def resolve(home: str) -> Any:
    """What "module:name" stands for inside the package. Its module is imported now, and no sooner."""
    return pkgutil.resolve_name(f"convexmtl.{home}")


def home_of(kind: type) -> str:
    return f"{kind.__module__.removeprefix('convexmtl.')}:{kind.__qualname__}"


class Encoder:
    """Called on a value, returns its JSON, and collects its arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._tags = {home: tag for tag, home in RECORDS.items()}
        self._written: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being reused

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.bool_ | np.number) and not isinstance(value, np.timedelta64):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | range):
            return [self(each) for each in value]
        if id(value) in self._written:
            return {"same": self._written[id(value)][0]}
        tag, content = self._tagged(value)
        self._written[id(value)] = len(self._written), value
        return {tag: content}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        if tag := self._tags.get(home_of(type(value))):
            return tag, {name: self(getattr(value, name)) for name in saved_fields(type(value))}
        match value:
            case np.ndarray() if value.dtype.hasobject:
                return "objects", self([list(value.shape), value.ravel().tolist()])
            case np.ndarray():
                self.arrays.append(value)
                return "array", len(self.arrays) - 1
            case tuple():
                return "tuple", self(list(value))
            case Mapping():
                return "dict", self([[key, item] for key, item in value.items()])
            case pd.DataFrame():
                columns = [cells.array for _, cells in value.items()]
                return "frame", self([value.index, value.columns, columns])
            case pd.Series():
                return "series", self([value.index, value.name, value.array])
            case pd.MultiIndex():
                return "multi-index", self([value.get_level_values(k) for k in range(value.nlevels)])
            case pd.Index():
                return "index", self([value.name, value.array])
            case pd.Categorical():
                return "categorical", self([value.codes, value.categories, value.ordered])
            case pd.api.extensions.ExtensionArray():
                plain = np.asarray(value)
                return "column", self([str(value.dtype), list(value) if plain.dtype.hasobject else plain])
        return _label(value)


class Decoder:
    """The inverse of `Encoder`. `arrays` gives an array by its number."""

    def __init__(self, arrays: Callable[[int], NDArray[Any]]) -> None:
        self._arrays = arrays
        self._read: list[Any] = []

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(each) for each in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag == "same":
            return self._read[content]
        if tag == "array":
            value = self._arrays(content)
        elif tag in RECORDS:
            value = resolve(RECORDS[tag])(**{name: self(item) for name, item in content.items()})
        else:
            value = _PARSERS[tag](self(content))
        self._read.append(value)
        return value


def saved_fields(kind: type) -> list[str]:
    return list(inspect.signature(kind, annotation_format=Format.STRING).parameters)


def _label(value: Any) -> tuple[str, Any]:
    if value is pd.NA or value is pd.NaT:
        return "missing", None
    match value:
        case datetime.datetime() | np.datetime64():
            return "timestamp", pd.Timestamp(value).isoformat()
        case datetime.date():
            return "date", value.isoformat()
        case datetime.timedelta() | np.timedelta64():
            return "duration", pd.Timedelta(value).value
        case pd.Period():
            return "period", [value.ordinal, value.freqstr]
    if pd.api.types.is_scalar(value) or isinstance(value, Enum | UUID):
        return "label", label_key(value)  # its text is the same label
    raise TypeError(f"cannot save {value!r:.80} without pickle: {type(value).__name__} has no tag")


def _objects(shape: Sequence[int], values: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values)).reshape(shape)


def _column(dtype: str, values: Any) -> pd.Index[Any]:
    """Only what pandas can build from a name gets its type back. Any other column holds the same labels."""
    named = dtype.lower().startswith(("object", "str", "int", "uint", "float", "bool"))
    exact = named and not dtype.startswith("interval") and "[" not in dtype
    return pd.Index(values, dtype=dtype if exact else None, tupleize_cols=False)


def _series(index: Any, name: Any, values: Any) -> pd.Series[Any]:
    return pd.Series(values, index, dtype=values.dtype, name=name)


def _frame(index: Any, names: Any, columns: list[Any]) -> pd.DataFrame:
    cells = {k: _series(None, None, values) for k, values in enumerate(columns)}
    return pd.DataFrame(cells, index=range(len(index))).set_axis(index).set_axis(names, axis=1)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "objects": lambda content: _objects(*content),
    "frame": lambda content: _frame(*content),
    "series": lambda content: _series(*content),
    "multi-index": pd.MultiIndex.from_arrays,
    "index": lambda content: pd.Index(content[1], content[1].dtype, name=content[0]),
    "categorical": lambda content: pd.Categorical.from_codes(*content),
    "column": lambda content: _column(*content),
    "missing": lambda _: None,
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "duration": pd.Timedelta,
    "period": lambda content: pd.Period(ordinal=content[0], freq=content[1]),
    "label": str,
}
