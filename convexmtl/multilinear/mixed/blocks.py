"""The blocks of effects that a table supports, and each block's columns of the design matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.problem import Effect
from convexmtl.multilinear.groups import by_size, group_ids
from convexmtl.multilinear.rows import Rows

MAX_COEFFICIENTS = 20_000_000  # a larger block is left out
REPEATING_SHARE = 0.05  # of the pairs, for a pair of columns to get offsets


@dataclass(frozen=True, eq=False)
class Design:
    """A matrix Z with orthogonal columns. A row touches only the columns of its level."""

    matrix: csr_array
    level_of_row: Ints
    level_of_column: Ints

    @cached_property
    def energy(self) -> Floats:
        """The diagonal of ZᵀZ."""
        return np.asarray(
            np.bincount(self.matrix.indices, self.matrix.data**2, len(self.level_of_column)), float
        )


@dataclass(frozen=True)
class Block:
    """Slopes on `features`, or with none an offset, for each combination of levels of the task `columns`."""

    columns: tuple[int, ...]
    features: tuple[int, ...] = ()

    def name(self, task_names: Sequence[str]) -> str:
        owner = " × ".join(task_names[column] for column in self.columns) or "shared"
        return f"{owner} {'slopes' if self.features else 'offsets'}"

    def effect(self, ridge: float, n_features: int) -> Effect:
        modes = [column + (n_features > 0) for column in self.columns]
        return Effect(modes, ridge, self.features or None)

    def design(self, rows: Rows) -> Design:
        """Z such that ZZᵀ is this block's covariance between weighted rows.

        A level's slopes have one ridge, so they may be rotated to its rows' principal axes. That leaves
        a level with no more columns than it has independent rows.
        """
        ids, root = group_ids(rows.tasks[:, self.columns]), np.sqrt(rows.weights)
        if not self.features:
            return Design(csr_array((root, ids, np.arange(len(rows) + 1))), ids, np.arange(ids.max() + 1))
        x = rows.x.take(self.features, axis=1) * root[:, None]
        kept = np.zeros((int(ids.max()) + 1, x.shape[1]), bool)
        for members in by_size(ids):
            rotated, energy = _principal(x[members])
            x[members, : energy.shape[1]] = rotated
            kept[ids[members[:, 0]], : energy.shape[1]] = energy > 1e-13 * energy[:, -1:]
        level_of_column = np.nonzero(kept)[0]
        numbers, entries = kept.cumsum(dtype=np.int32).reshape(kept.shape) - 1, kept[ids]
        starts = np.concatenate([[0], kept.sum(axis=1)[ids].cumsum()])
        matrix = csr_array((x[entries], numbers[ids][entries], starts), (len(rows), len(level_of_column)))
        return Design(matrix, ids, level_of_column)


def _principal(u: Floats) -> tuple[Floats, Floats]:
    """Each matrix of the batch on its principal axes, and their ascending energies."""
    if u.shape[1] < u.shape[2]:
        energy, axes = np.linalg.eigh(u @ u.mT)
        return axes * np.sqrt(energy.clip(0))[:, None, :], energy
    energy, axes = np.linalg.eigh(u.mT @ u)
    return u @ axes, energy


def supported_blocks(rows: Rows) -> list[Block]:
    """Shared slopes; offsets and slopes per task column; offsets per pair of columns whose pairs repeat.

    A column with one level, or a level for each row, gets none: the data cannot tell them from the
    intercept, or from the noise. A step in an indicator and a deviation of a measurement have no
    common scale, so each kind's slopes per level are a block of their own.
    """
    features = np.flatnonzero(rows.x.any(axis=0)).tolist()
    kinds = [tuple(j for j in features if rows.indicators[j] == kind) for kind in (False, True)]
    varied = [k for k, size in enumerate(rows.task_shape) if 1 < size < rows.weights.sum() - 0.5]
    blocks = [
        *([Block((), tuple(features))] if features else []),
        *(Block((k,)) for k in varied),
        *(Block(pair) for pair in combinations(varied, 2)),
        *(Block((k,), kind) for k in varied for kind in kinds if kind),
    ]
    return [
        block
        for block in blocks
        if math.prod(rows.task_shape[k] for k in block.columns) * (len(block.features) or 1)
        <= MAX_COEFFICIENTS
        and (len(block.columns) < 2 or _pairs_repeat(rows, block.columns))
    ]


def _pairs_repeat(rows: Rows, pair: tuple[int, ...]) -> bool:
    """Whether the pairs are new groups (neither column is nested in the other) that hold differing rows."""
    ids = group_ids(rows.tasks[:, pair])
    n_pairs = int(ids.max()) + 1
    if n_pairs == max(rows.task_shape[k] for k in pair):
        return False
    # Exact copies are not repeats: they would make the pairs look free of noise.
    example: Ints = np.empty(n_pairs, np.int64)
    example[ids] = np.arange(len(rows))
    differs = np.zeros(len(rows), bool)
    for column in (rows.y, *rows.x.T, *rows.tasks.T):
        differs |= np.abs(column - column[example][ids]) > 1e-9 * np.abs(column).max()
    return len(np.unique(ids[differs])) >= REPEATING_SHARE * n_pairs
