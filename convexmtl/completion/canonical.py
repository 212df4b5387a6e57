"""An array in a canonical order, so that the order of its axes and of its rows cannot change the filling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from convexmtl.completion.autocorrelation import runs_in_order
from convexmtl.completion.scale import Scale, axis_of_units
from convexmtl.core.arrays import Floats, Ints, Shape, unfold

_NARROW = 32  # columns: up to here, a matrix is taken for a table whose columns are different quantities
_TALL = (
    100  # rows: so many are observations, however their sizes differ; so many values show a column's limits
)


@dataclass(frozen=True, eq=False)
class Canonical:
    """`values` has no axis of length 1. A matrix has its longer axis first; any other array, its axes by length.

    `axes` and `rows` say where each came from. `units` is the axis whose levels have units of their own, and
    `bounded` the one whose levels have limits of their own. Rows that are not `in_order` are shuffled.
    """

    values: Floats
    labels: Ints
    shape: Shape
    axes: list[int]
    rows: Ints | None
    units: int | None
    bounded: int | None

    @classmethod
    def of(cls, values: Floats, labels: Ints | None) -> Self:
        labelled = labels is not None and labels.size > 0
        axes = [0, 1] if labelled else _canonical_axes(values)
        rest = [k for k in range(values.ndim) if k not in axes]
        array = np.ascontiguousarray(values.transpose(axes + rest).reshape([values.shape[k] for k in axes]))
        labels = labels if labels is not None and labelled else np.zeros((len(array), 0), np.int64)
        if array.ndim != 2:
            units = axis_of_units(array)
            return cls(array, labels, values.shape, axes, None, units, units)

        (n_rows, n_columns), units = array.shape, axis_of_units(array)
        if labelled or (n_columns <= _NARROW and (units != 0 or n_rows > _TALL)):
            units = 1
        bounded = 1 if units is None and (~np.isnan(array)).sum(axis=0).min() >= _TALL else units
        rows = None
        if not runs_in_order(Scale.of(array, 1).forward(array)):
            rows = canonical_rows(array, labels)
            array, labels = array[rows], labels[rows]
        return cls(array, labels, values.shape, axes, rows, units, bounded)

    @property
    def in_order(self) -> bool:
        return self.rows is None

    @property
    def is_narrow(self) -> bool:
        return self.values.ndim == 2 and self.units == 1 and self.values.shape[1] <= _NARROW

    @property
    def names(self) -> list[str]:
        return [f"axis {k}" for k in self.axes]

    def restore(self, array: Floats) -> Floats:
        if self.rows is not None:
            array = array[np.argsort(self.rows)]
        return np.ascontiguousarray(array.transpose(np.argsort(self.axes))).reshape(self.shape)


def canonical_rows(values: Floats, labels: Ints) -> Ints:
    """Sorted, and then shuffled in a fixed way, so that the sorting passes for no order."""
    return np.random.default_rng(0).permutation(np.lexsort([*labels.T, *values.T]))


def _canonical_axes(values: Floats) -> list[int]:
    """Axes of equal length are told apart by their levels' counts of holes, and then by their first levels."""
    missing = np.isnan(values)

    def key(axis: int) -> tuple[int, list[int], list[float]]:
        holes = np.sort(unfold(missing, axis).sum(axis=1))
        return (
            values.shape[axis],
            holes.tolist(),
            np.sort(np.nan_to_num(values.take(0, axis)), axis=None).tolist(),
        )

    axes = sorted((k for k, size in enumerate(values.shape) if size > 1), key=key)
    return axes[::-1] if len(axes) == 2 else axes
