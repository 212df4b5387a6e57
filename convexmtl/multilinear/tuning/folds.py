"""Held-out sets that imitate use: new rows of known tasks and, where the grid has empty tasks, whole tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexmtl.core.arrays import Floats, Ints, flat_index
from convexmtl.multilinear.data.rows import Rows

type Mask = np.typing.NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Split:
    """The rows to fit and the rows to score. `whole` marks those scored whose task is held out whole."""

    kept: Ints
    scored: Ints
    whole: Mask


@dataclass(frozen=True, eq=False)
class Validation:
    """Held-out z on some `rows`, with their working residuals and weights."""

    rows: Ints
    z: Floats
    whole: Mask
    residuals: Floats
    weights: Floats
    doubts: Floats | None = None  # what the measured kernels' uncertainty adds to the variance of z

    def at(self, rows: Ints) -> tuple[Floats, Mask, Floats | None]:
        order = np.argsort(self.rows)
        positions = order[np.searchsorted(self.rows, rows, sorter=order)]
        return (
            self.z[positions],
            self.whole[positions],
            None if self.doubts is None else self.doubts[positions],
        )

    def surprise(self) -> float:
        """The squared error that whole tasks have beyond single rows, and that their doubts do not foresee."""
        squares = self.residuals**2 - (0.0 if self.doubts is None else self.doubts)
        whole, rows = (self.weights * kind for kind in (self.whole, ~self.whole))
        return float(whole @ squares / whole.sum() - rows @ squares / (rows.sum() or 1.0))

    def squared_error(self, *, whole: bool) -> float:
        weights = self.weights * (self.whole == whole)
        return float(weights @ self.residuals**2 / (weights.sum() or 1.0))


def scrambled(numbers: Ints, seed: int = 0) -> Ints:
    """A hash below 2³¹ of each number, by SplitMix64."""
    state = (numbers + (seed << 31) + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(33)).astype(np.int64)


def assign_folds(positions: Ints, n_folds: int, seed: int) -> Ints:
    """Each run of `n_folds` positions goes round the folds from a random start.

    It is a function of the position alone, so the parts of a table can be assigned separately.
    """
    return (positions + scrambled(positions // n_folds, seed)) % n_folds


def enough_held_out(n_features: int, *, start: bool) -> int:
    """The rows past which another fold is not worth its time, which grows with the features.

    Two fits whose losses differ by a share s are told apart by about 4 / s rows, whatever the features. The
    `start` of a refinement need only be right to half a per cent.
    """
    return 800 if start else min(max(400_000 // max(n_features, 1), 4_000), 10_000)


@dataclass(frozen=True, eq=False)
class Folds:
    """How to split any rows of one table. The tasks `held_whole`, ascending, lie in the folds `of_tasks`."""

    scored: Ints
    held_whole: Ints
    of_tasks: Ints

    @classmethod
    def of(cls, rows: Rows, n_folds: int, seed: int, *, whole_tasks: bool, enough: float) -> Folds:
        """With `whole_tasks`, every other task is held out whole in one fold, and the rest lose rows in each."""
        tasks = (
            np.unique(flat_index(rows.design.tasks, rows.design.task_shape))
            if whole_tasks
            else np.zeros(0, np.int64)
        )
        held = tasks[np.argsort(scrambled(tasks, seed))[: len(tasks) // 2]]
        folds = cls(np.arange(n_folds), np.sort(held), np.argsort(held) % n_folds)
        sizes = np.bincount(folds._assign(rows)[0], rows.counts).round()
        return replace(folds, scored=np.flatnonzero((sizes > 0) & (sizes.cumsum() - sizes < enough)))

    def splits(self, rows: Rows) -> list[Split]:
        folds, whole = self._assign(rows)
        return [
            Split(np.flatnonzero(folds != k), np.flatnonzero(folds == k), whole[folds == k])
            for k in self.scored
        ]

    def _assign(self, rows: Rows) -> tuple[Ints, Mask]:
        if not len(self.held_whole):
            return rows.folds, np.zeros(len(rows), bool)
        tasks = flat_index(rows.design.tasks, rows.design.task_shape)
        found = np.searchsorted(self.held_whole, tasks).clip(max=len(self.held_whole) - 1)
        whole = self.held_whole[found] == tasks
        return np.where(whole, self.of_tasks[found], rows.folds), whole


def splits_from(cv: Any, table: Any, y: Any, groups: Any, source: Ints, n_rows: int) -> list[Split]:
    """A splitter's splits of the table's rows, as splits of the entries that came from rows `source`."""
    from sklearn.model_selection import check_cv

    def entries(rows: Iterable[int]) -> Ints:
        times = np.bincount(np.arange(n_rows)[np.asarray(rows)], minlength=n_rows)
        return np.repeat(np.arange(len(source)), times[source])

    pairs = ((entries(train), entries(test)) for train, test in check_cv(cv).split(table, y, groups))
    return [Split(kept, scored, np.zeros(len(scored), bool)) for kept, scored in pairs]
