"""Encoded training rows, and the few pseudo-rows that stand for many under the squared loss."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.core.losses import Loss
from convexmtl.core.problem import Effect, Problem
from convexmtl.multilinear.groups import by_size, group_ids


@dataclass(frozen=True, eq=False)
class Rows:
    """`x` is (rows, features), perhaps with no features. `folds` holds each row's fold.

    `counts` is how many of the table's rows each row stands for. The `weights` are positive, and their
    sum is the number of observations that the marginal likelihood assumes.
    With `constant`, the tensor has one more feature, equal to 1, after those of `x`.
    """

    x: Floats
    y: Floats
    tasks: Ints
    weights: Floats
    counts: Floats
    folds: Ints
    task_shape: Shape
    constant: bool
    indicators: tuple[bool, ...]  # which features take two values

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = ("x", "y", "tasks", "weights", "counts", "folds")
        joined: dict[str, Any] = {name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def features(self) -> Floats | None:
        """The x of the problem; None for completion."""
        if self.x.shape[1] == 0:
            return None
        return np.column_stack([self.x, np.ones(len(self))]) if self.constant else self.x

    def take(self, rows: Ints | NDArray[np.bool_]) -> Self:
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            tasks=self.tasks[rows],
            weights=self.weights[rows],
            counts=self.counts[rows],
            folds=self.folds[rows],
        )

    def problem(self, loss: Loss, intercept: bool, effects: Iterable[Effect]) -> Problem:
        return Problem(
            self.features,
            self.y,
            self.tasks,
            self.task_shape,
            loss=loss,
            sample_weight=self.weights,
            intercept=intercept,
            effects=effects,
        )

    def reduced(self) -> Self:
        """At most d + 2 rows per task and fold, with the same total weight, mean and covariance of [x y].

        Every weighted sum of squared errors is therefore unchanged, whatever the intercept and effects.
        The reductions of a table's parts can be concatenated, and reduced again.
        """
        size = self.x.shape[1] + 2
        ids = group_ids(np.column_stack([self.tasks, self.folds]))
        few = np.bincount(ids)[ids] <= size
        if few.all():
            return self
        many = np.flatnonzero(~few)
        batches = (self._pseudo_rows(many[members], size) for members in by_size(ids[many]))
        return self.concatenate([self.take(few), *batches])

    def _pseudo_rows(self, members: Ints, size: int) -> Self:
        """mean + √size H R, where RᵀR is the covariance and H has orthonormal columns that sum to 0."""
        values = np.concatenate([self.x[members], self.y[members][..., None]], axis=2)
        total = self.weights[members].sum(axis=1)
        shares = self.weights[members] / total[:, None]
        mean = shares[:, None, :] @ values
        factor = np.linalg.qr(np.sqrt(shares)[..., None] * (values - mean), mode="r")
        pseudo = (mean + np.sqrt(size) * helmert(size).T @ factor).reshape(-1, size - 1)
        like = self.take(members[:, :size].ravel())
        weights, counts = (np.repeat(each / size, size) for each in (total, self.counts[members].sum(axis=1)))
        return replace(like, x=pseudo[:, :-1], y=pseudo[:, -1], weights=weights, counts=counts)
