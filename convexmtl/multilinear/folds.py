"""Which rows each fold of a cross-validation holds out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from convexmtl.core.arrays import Floats, Ints

Split = tuple[Ints, Ints]  # the rows to fit, and the rows to score


def deal(positions: Ints, n_folds: int, seed: int) -> Ints:
    """The fold of the row at each position. Each run of `n_folds` rows is dealt round from a random start.

    It is a function of the position alone, so the parts of a table can be dealt separately.
    """
    state = (positions // n_folds + (seed << 31)).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (positions + (state >> np.uint64(33)).astype(np.int64)) % n_folds


def enough_held_out(n_features: int) -> int:
    """The rows past which another fold is not worth its time, which grows with the features.

    Two fits whose losses differ by a share s are told apart by about 4 / s rows, whatever the features.
    """
    return min(max(400_000 // max(n_features, 1), 4_000), 10_000)


def splits_of(folds: Ints, counts: Floats, n_features: int) -> list[Split]:
    """One split per fold, until enough rows are held out. Each row stands for `counts` of the table's."""
    sizes = np.bincount(folds, counts).round()
    scored = np.flatnonzero((sizes > 0) & (sizes.cumsum() - sizes < enough_held_out(n_features)))
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in scored]


def splits_from(cv: Any, table: Any, y: Any, groups: Any, source: Ints, n_rows: int) -> list[Split]:
    """A splitter's splits of the table's rows, as splits of the entries that came from rows `source`."""

    def entries(rows: Iterable[int]) -> Ints:
        times = np.bincount(np.arange(n_rows)[np.asarray(rows)], minlength=n_rows)
        return np.repeat(np.arange(len(source)), times[source])

    return [(entries(train), entries(test)) for train, test in check_cv(cv).split(table, y, groups)]
