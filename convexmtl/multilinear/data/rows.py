"""Encoded training rows, and the few pseudo-rows that stand for many under the squared loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.data.design import Basis, Design
from convexmtl.multilinear.data.groups import by_size, group_ids

_PER_ROW = ("y", "weights", "counts", "folds")


@dataclass(frozen=True, eq=False)
class Rows:
    """The `weights` are positive. Each row stands for `counts` of the table's, and lies in one of `folds`."""

    design: Design
    y: Floats
    weights: Floats
    counts: Floats
    folds: Ints

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        joined = (np.concatenate([getattr(part, name) for part in parts]) for name in _PER_ROW)
        return cls(Design.concatenate([part.design for part in parts]), *joined)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Self:
        return type(self)(self.design.take(rows), *(getattr(self, name)[rows] for name in _PER_ROW))

    def reduced(self, bases: Sequence[Basis], groupings: Sequence[int] = ()) -> Self:
        """A few rows per task, level of `groupings` and fold, with the same moments of [x, `bases`, y].

        Every weighted sum of squared errors is therefore unchanged, whatever the coefficients.
        The reductions of a table's parts can be concatenated, and reduced again.
        """
        design = self.design
        curved = {basis: design.columns(basis) for basis in bases if not basis.linear or design.varies(basis)}
        rows = replace(self, design=replace(design, known=curved, offset=np.zeros(len(self))))
        rows = replace(rows, y=self.y - design.offset)
        size = design.x.shape[1] + sum(columns.shape[1] for columns in curved.values()) + 2
        ids = group_ids(np.column_stack([design.tasks, design.levels[:, list(groupings)], self.folds]))
        few = np.bincount(ids)[ids] <= size
        if few.all():
            return rows
        many = np.flatnonzero(~few)
        batches = (rows._pseudo_rows(many[members], size) for members in by_size(ids[many]))
        return self.concatenate([rows.take(few), *batches])

    def _pseudo_rows(self, members: Ints, size: int) -> Self:
        """mean + √size H R, where RᵀR is the covariance and H has orthonormal columns that sum to 0."""
        from scipy.linalg import helmert  # predicting does without SciPy's import time

        parts = [self.design.x, *self.design.known.values(), self.y[:, None]]
        values = np.concatenate([part[members] for part in parts], axis=2)
        total = self.weights[members].sum(axis=1)
        shares = self.weights[members] / total[:, None]
        mean = shares[:, None, :] @ values
        factor = np.linalg.qr(np.sqrt(shares)[..., None] * (values - mean), mode="r")
        pseudo = (mean + np.sqrt(size) * helmert(size).T @ factor).reshape(-1, size - 1)
        x, *columns, y = np.split(pseudo, np.cumsum([part.shape[1] for part in parts[:-1]]), axis=1)
        like = self.take(members[:, :size].ravel())
        design = replace(like.design, x=x, known=dict(zip(self.design.known, columns, strict=True)))
        weights, counts = (np.repeat(each / size, size) for each in (total, self.counts[members].sum(axis=1)))
        return replace(like, design=design, y=y[:, 0], weights=weights, counts=counts)
