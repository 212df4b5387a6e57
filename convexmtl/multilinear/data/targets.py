"""y as a frame, as numbers, or as positions among the classes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexmtl.columns import Levels, as_frame
from convexmtl.columns.frames import as_numbers
from convexmtl.core.arrays import Floats

MAX_CLASSES = 1_000


def target_frame(y: Any, owner: str) -> tuple[pd.DataFrame, tuple[Hashable, ...] | None]:
    """y as a frame, and the names of its columns if it has two dimensions."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None")
    if not hasattr(y, "shape"):
        y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if isinstance(y, np.ndarray) and y.dtype.kind == "U":
        y = y.astype(object)  # so that the classes "0" and "1" stay text
    if len(y.shape) == 1:
        return as_frame(y.to_frame() if hasattr(y, "to_frame") else y[:, None], "y").infer_objects(), None
    if y.shape[1:] == (0,):
        raise ValueError("y has no columns")
    frame = as_frame(y, "y")
    return frame, tuple(frame.columns.tolist())


def numeric_targets(y: Any, owner: str) -> tuple[Floats, tuple[Hashable, ...] | None]:
    frame, names = target_frame(y, owner)
    numbers = [as_numbers(column, "y" if names is None else f"y[{name!r}]") for name, column in frame.items()]
    return np.column_stack(numbers), names


def classes_of(frame: pd.DataFrame) -> NDArray[Any]:
    """The distinct labels, in the order of `numpy.unique` where they have one."""
    labels = pd.Series(pd.Series(frame.to_numpy().ravel()).dropna().unique().tolist())
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported, but y holds it")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError("y contains infinity")
    if labels.dtype.kind == "f" and len(labels) > 2 and not all(map(float.is_integer, labels)):
        raise ValueError("Unknown label type: y is continuous. Use MultilinearRegressor for numbers")
    if len(labels) > MAX_CLASSES:
        raise ValueError(f"y has {len(labels):,} different labels, past the limit of {MAX_CLASSES:,} classes")
    classes = Levels(labels).labels
    return np.asarray(classes if classes.inferred_type.startswith("mixed") else classes.sort_values())


def class_positions(frame: pd.DataFrame, classes: NDArray[Any]) -> Floats:
    """Each label's position among `classes`: NaN if it is missing, and −1 if it is not among them."""
    levels = Levels(classes)
    position = np.concatenate([np.argsort(levels.codes(classes)), [np.nan, -1]])
    return np.column_stack([position[levels.codes(column, missing=-2)] for _, column in frame.items()])
