"""Array types, the unfolding convention, and the checks that every argument passes through."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Reals = NDArray[Any]  # float32 or float64
Ints = NDArray[np.int64]
Shape = tuple[int, ...]

_SORT_FROM = 8  # possible levels per row from which sorting finds those in use quicker than counting


def unfold(tensor: Floats, mode: int) -> Floats:
    """The matrix with one row per level of `mode`; the other modes run in C order along it."""
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)


def fold(matrix: Floats, mode: int, shape: Shape) -> Floats:
    """The inverse of `unfold`."""
    return np.moveaxis(matrix.reshape(shape[mode], *shape[:mode], *shape[mode + 1 :]), 0, mode)


def flat_index(indices: Ints, shape: Shape) -> Ints:
    """The C-order position of each row of `indices` in a grid of `shape`; all 0 for no modes."""
    flat = np.zeros(len(indices), np.int64)
    for levels, size in zip(indices.T, shape, strict=True):
        flat *= size
        flat += levels
    return flat


def renumbered(levels: Ints) -> tuple[Ints, Ints]:
    """The distinct levels, ascending, and the place of each row's among them."""
    if levels.max() > _SORT_FROM * len(levels):
        return np.unique(levels, return_inverse=True)
    used = np.bincount(levels) > 0
    return np.flatnonzero(used), levels if used.all() else (used.cumsum() - 1)[levels]


def sorting_order(levels: Ints) -> Ints:
    """The rows, sorted by level. In their smallest type, small integers get a radix sort."""
    return np.argsort(levels.astype(np.min_scalar_type(levels.max())), kind="stable")


def describe(shape: Shape) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def as_floats(values: ArrayLike, name: str, ndim: int | None = None, *, allow_nan: bool = False) -> Floats:
    """A read-only float64 copy in C order. Masked entries count as NaN."""
    if np.iscomplexobj(values):
        raise TypeError(f"{name} must hold real numbers, not complex ones")
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a dense array of numbers: {error}") from None
    if isinstance(values, np.ma.MaskedArray):
        array[np.ma.getmaskarray(values)] = np.nan
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), but its shape is {array.shape}")
    good = ~np.isinf(array) if allow_nan else np.isfinite(array)
    if not good.all():
        where = np.argwhere(~good)[0].tolist()
        value = array[tuple(where)]
        raise ValueError(f"{name} must be finite, but {name}{where} is {'NaN' if np.isnan(value) else value}")
    array.flags.writeable = False
    return array


def as_column(values: ArrayLike, name: str, n_rows: int) -> Floats:
    """One finite number for each row."""
    column = as_floats(values, name, 1)
    if len(column) != n_rows:
        raise ValueError(f"{name} has {len(column)} entries, but there are {n_rows} rows")
    return column


def as_weights(weights: ArrayLike | None, n_rows: int, name: str = "sample_weight") -> Floats:
    """One number of at least 0 for each row; 1 if none is given."""
    if weights is None:
        return np.ones(n_rows)
    column = as_column(np.asanyarray(weights), name, n_rows)
    if (column < 0).any():
        raise ValueError(f"{name}[{column.argmin()}] is negative")
    return column


def as_tensor(tensor: ArrayLike) -> Floats:
    array = as_floats(tensor, "tensor")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"tensor needs at least one mode and one entry, but its shape is {array.shape}")
    return array


def as_levels(values: ArrayLike, shape: Shape, name: str, *, least: int = 0) -> Ints:
    """A read-only (rows, modes) copy of zero-based levels on a grid of `shape`."""
    given = np.asarray(values)
    if given.ndim == 1 and len(shape) == 1:
        given = given[:, None]
    if given.ndim != 2 or given.shape[1] != len(shape):
        wanted = f"(rows, {len(shape)}), one column per mode"
        raise ValueError(f"{name} must have shape {wanted}, not {given.shape}")
    if given.dtype.kind not in "iuf" or (given.dtype.kind == "f" and (given != np.floor(given)).any()):
        raise TypeError(f"{name} must hold integer levels, but it holds {given.dtype} values")
    for column, (levels, size) in enumerate(zip(given.T, shape, strict=True)):
        if len(levels) and (levels.min() < least or levels.max() >= size):
            row = np.argmax((levels < least) | (levels >= size))
            raise ValueError(f"{name}[{row}, {column}] is {levels[row]}, outside the range 0 to {size - 1}")
    array = np.array(given, dtype=np.int64, order="C")
    array.flags.writeable = False
    return array


def as_integers(values: Iterable[int], name: str, *, least: int) -> tuple[int, ...]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of integers, not {values!r}")
    return tuple(as_integer(value, f"each entry of {name}", least=least) for value in values)


def as_integer(value: object, name: str, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def as_positive(value: object, name: str, *, allow_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not allow_zero):
        sign = "at least 0" if allow_zero else "positive"
        raise ValueError(f"{name} must be finite and {sign}, not {value}")
    return number


def as_seconds(max_seconds: float | None) -> float:
    return math.inf if max_seconds is None else as_positive(max_seconds, "max_seconds", allow_zero=True)
