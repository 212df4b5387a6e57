"""Labels and their levels. 7, 7.0 and "7" are one label; "007" is another. A date is the same as its midnight."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Ints
from convexmtl.core.errors import warn

_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")


class UnseenLabelWarning(UserWarning):
    """Rows to predict have task labels that the model was not fitted on."""


def label_key(label: object) -> str:
    """The text that a label shares with every other way of storing it."""
    if isinstance(label, float | np.floating) and label.is_integer():
        return str(int(label))
    text = str(label)
    return text[:-2] if text.endswith(".0") and _WHOLE.fullmatch(text) else text.removesuffix(" 00:00:00")


def native(column: pd.Series[Any]) -> pd.Series[Any]:
    """A column of Arrow's decimals or times in the pandas type that means the same; any other as it is."""
    if not isinstance(column.dtype, pd.ArrowDtype) or column.dtype.kind in "biufU":
        return column
    import pyarrow

    return pd.Series(pyarrow.array(column).to_pandas().array, column.index, name=column.name)


def factorize(column: Any) -> tuple[Ints, list[Any]]:
    """Each row's position among the distinct values (−1 if missing), and these in order of appearance."""
    series = native(pd.Series(column, copy=False))
    try:
        codes, values = pd.factorize(series)
    except TypeError as error:
        raise TypeError(
            f"column {series.name!r} cannot hold labels: each argument must be a string or a number ({error})"
        ) from None
    if values.dtype == "f4":  # widening to Python's float would change how a label is spelled
        return codes, [float(str(each)) for each in values.to_numpy()]
    return codes, values.tolist()


class Levels:
    """The distinct labels of a column, numbered from 0: numbers in their order, then text in its."""

    def __init__(self, labels: Iterable[Any]) -> None:
        spellings: dict[str, Any] = {}
        for label in labels:
            spellings.setdefault(label_key(label), label)
        keys = sorted(spellings, key=lambda key: (float(key) if _NUMBER.fullmatch(key) else np.inf, key))
        self.labels: pd.Index[Any] = pd.Index([spellings[key] for key in keys], tupleize_cols=False)
        self._positions = {key: position for position, key in enumerate(keys)}

    @classmethod
    def of(cls, column: Any) -> Self:
        """The levels of a task column, in which every row needs a label."""
        codes, labels = factorize(column)
        if (codes < 0).any():
            raise ValueError(
                f"task column {getattr(column, 'name', None)!r} has no label (NaN) in "
                f"{(codes < 0).sum():,} row(s), first in row {(codes < 0).argmax()}"
            )
        return cls(labels)

    def __len__(self) -> int:
        return len(self.labels)

    def codes(self, column: Any, *, missing: int = -1) -> Ints:
        """Each row's level; −1 for a label that is not among them."""
        codes, labels = factorize(column)
        positions = [self._positions.get(label_key(label), -1) for label in labels]
        return np.array([*positions, missing], dtype=np.int64)[codes]

    def to_json(self) -> list[Any]:
        """A list from which `Levels(...)` makes the same levels."""
        return [each if isinstance(each, int | float) else label_key(each) for each in self.labels.tolist()]


def task_codes(frame: pd.DataFrame, levels: Mapping[Hashable, Levels], *, consequence: str) -> Ints:
    """The (rows, columns) levels of new rows. Unseen labels are −1, and raise one warning between them."""
    codes = np.empty((len(frame), len(levels)), np.int64)
    unseen = []
    for position, (name, known) in enumerate(levels.items()):
        codes[:, position] = known.codes(frame[name])
        if (new := codes[:, position] < 0).any():
            labels = frame[name][new].drop_duplicates().tolist()
            unseen.append(
                f"column {name!r} has {len(labels):,} unseen label(s) in {new.sum():,} row(s), "
                f"such as {labels[0]!r}"
            )
    if unseen:
        warn(f"{'; '.join(unseen)}: {consequence}", UnseenLabelWarning)
    return codes
