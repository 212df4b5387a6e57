"""Side tables: one row of features per label, joined to the rows that carry the label."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import Levels, label_key
from convexmtl.files.cells import Column

Sides = Mapping[str, pd.DataFrame]  # by the main table's column; each is indexed by its labels


def keyed(features: pd.DataFrame, key: Column) -> pd.DataFrame:
    """`features` indexed by the labels in `key`. Rows without a label describe nothing, and go."""
    labels = key.labels().dropna().astype(str).map(label_key)
    if (repeats := labels.duplicated()).any():
        label = labels[repeats].iloc[0]
        first, second = labels.index[labels == label][:2]
        raise ValueError(
            f"{key.path}, rows {first} and {second}: column {labels.name!r} has {label!r} twice, but a side "
            "table needs one row per label"
        )
    return features.loc[labels.index].set_axis(labels.tolist())


def join(rows: pd.DataFrame, sides: Sides) -> pd.DataFrame:
    """`rows` with each side's features; these are missing for a label that the side lacks."""
    joined = [
        side.reset_index(drop=True).reindex(_positions(side, rows[column])).set_axis(rows.index)
        for column, side in sides.items()
    ]
    return pd.concat([rows, *joined], axis=1)


def check_covered(labels: pd.Series, side: pd.DataFrame, source: object, *, required: bool) -> None:
    """Warn of labels that `side` lacks. If it is `required` and has none of them, the key must be wrong."""
    absent = labels[(_positions(side, labels) < 0) & labels.notna()].unique()
    if required and len(absent) == labels.nunique():
        raise ValueError(
            f"{source} has none of the labels in column {labels.name!r}: it has {side.index[:2].tolist()} "
            f"where the table has {list(absent[:2])}"
        )
    if len(absent):
        warnings.warn(
            f"{source} lacks {len(absent):,} label(s) of column {labels.name!r}, such as {absent[0]!r}: "
            "their side features count as missing",
            stacklevel=2,
        )


def to_notes(side: pd.DataFrame) -> dict[str, Any]:
    columns = {
        name: cells.to_numpy() if cells.dtype.kind == "f" else [None if pd.isna(c) else c for c in cells]
        for name, cells in side.items()
    }
    return {"labels": side.index.tolist(), "columns": columns}


def from_notes(notes: dict[str, Any]) -> pd.DataFrame:
    columns = {
        name: cells if isinstance(cells, np.ndarray) else pd.Categorical(cells)
        for name, cells in notes["columns"].items()
    }
    return pd.DataFrame(columns, index=notes["labels"])


def _positions(side: pd.DataFrame, labels: pd.Series) -> np.ndarray[Any, Any]:
    levels = Levels(side.index)
    return np.append(np.argsort(levels.codes(side.index)), -1)[levels.codes(labels)]
