"""From a table and its side tables to observations on a grid."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from convexmtl.columns.copies import originals
from convexmtl.columns.summaries import NumberSummary
from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.errors import TooLargeError
from convexmtl.gp.axes import Axis, EncodedSide
from convexmtl.gp.blocks.relevance import CONSTANT
from convexmtl.gp.observations import Observations

MAX_ROWS = 20_000_000
MAX_LABELS = 500_000  # of the task columns together


@dataclass(frozen=True)
class TrainingGrid:
    """`data` has y as given. It holds one of each set of copied rows, and `copies` their numbers if any has two."""

    axes: dict[Hashable, Axis]
    sides: dict[Hashable, EncodedSide]
    data: Observations
    copies: Ints | None

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        y: Floats,
        weights: Floats,
        tables: Mapping[Hashable, pd.DataFrame],
        most_categories: float,
    ) -> Self:
        """`frame` has the task columns in order, and every weight is positive."""
        axes = {name: Axis.of(frame[name], tables.get(name)) for name in frame}
        _check_size(len(frame), sum(len(axis.levels) for axis in axes.values()))
        sides = {
            name: axes[name].encode(tables[name], name, most_categories) for name in axes if name in tables
        }
        levels, groups = [axis.places(frame[name]) for name, axis in axes.items()], _groups(axes, sides)
        data = Observations(
            (*levels, *(group[levels[mode]] for mode, group in groups)),
            y,
            (*map(len, axes.values()), *(int(group[-1]) + 1 for _, group in groups)),
            weights,
            tuple(mode for mode, _ in groups),
        )
        copies = None
        if data.n_cells < len(data):
            original = originals(data.codes(range(len(axes))), y)
            # If each row left had a label of its own, nothing would say that the labels matter.
            if max(each.max() for each in levels) + 1 < len(kept := np.unique(original)) < len(data):
                copies = np.bincount(original)[kept]
                data = replace(data.take(kept), weights=np.bincount(original, weights)[kept] / copies)
        return cls(axes, sides, replace(data, weights=data.weights / np.median(data.weights)), copies)

    @property
    def groups(self) -> list[tuple[int, Ints]]:
        return _groups(self.axes, self.sides)

    @property
    def matrices(self) -> Sequence[Floats | None]:
        return [self.sides[name].matrix if name in self.sides else None for name in self.axes]

    def by_task(self, variances: Mapping[tuple[str, ...], float]) -> dict[tuple[str, ...], float]:
        """With one kernel for each task column in a term's name: a group's identity is "same COLUMN"."""
        columns, found = [name for side in self.sides.values() for name in side.groups], {}
        for name, variance in variances.items():
            kernels = list(name[: len(self.axes)])
            for kernel, column, parent in zip(
                name[len(self.axes) :], columns, self.data.parents, strict=True
            ):
                if kernel != CONSTANT:
                    kernels[parent] = f"same {column}"
            found[tuple(kernels)] = variance
        return found


def standardise(data: Observations) -> tuple[Observations, float, float]:
    """With y at mean 0 and variance 1; and the mean and the deviation that it had."""
    summary = NumberSummary.of(data.y, data.influence)
    unit = 0.0 if summary.constant else summary.deviation
    return replace(data, y=(data.y - summary.mean) / (unit or np.inf)), summary.mean, unit


def _groups(axes: Mapping[Hashable, Axis], sides: Mapping[Hashable, EncodedSide]) -> list[tuple[int, Ints]]:
    return [([*axes].index(name), group) for name, side in sides.items() for group in side.groups.values()]


def _check_size(n_rows: int, n_labels: int) -> None:
    for count, limit, counted in ((n_rows, MAX_ROWS, "rows"), (n_labels, MAX_LABELS, "labels")):
        if count > limit:
            raise TooLargeError(f"MultitaskGP is limited to {limit:,} {counted}, but the data has {count:,}")
