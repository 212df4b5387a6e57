"""Rows of X, encoded: all that a term of the model may read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints, Shape


class Basis(Protocol):
    """Columns that are a fixed function of a row."""

    @property
    def reads(self) -> tuple[int, ...]:
        """The inputs of a design that it depends on."""

    @property
    def linear(self) -> bool:
        """Whether, within a task, its columns are affine in x."""

    def columns(self, design: Design) -> Floats: ...

    def doubt(self, design: Design) -> Floats | float:
        """The prior variance that its columns leave out, for coefficients of variance 1."""


@dataclass(frozen=True, eq=False)
class Design:
    """`levels` has a column per grouping: the `n_modes` task modes, then categories. −1 is a new label.

    The inputs are the columns of `x`, then those of `places`, which locate the ordered modes' labels.
    With `constant`, the tensor has one more feature, equal to 1, after those of `x`.
    """

    x: Floats
    places: Floats
    levels: Ints
    sizes: Shape
    n_modes: int
    constant: bool
    offset: Floats
    guessed: Floats  # the variance that is owed to missing and new values of features
    dates: int = 0  # how many of the last places are those of features, and so vary within a task
    known: dict[Basis, Floats] = field(default_factory=dict)  # columns already worked out
    numbered: dict[tuple[int, ...], tuple[Ints, Ints]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def tasks(self) -> Ints:
        return self.levels[:, : self.n_modes]

    @property
    def task_shape(self) -> Shape:
        return self.sizes[: self.n_modes]

    @property
    def features(self) -> Floats | None:
        """The x of the convex problem; None for completion."""
        if self.x.shape[1] == 0:
            return None
        return np.column_stack([self.x, np.ones(len(self))]) if self.constant else self.x

    def input(self, index: int) -> Floats:
        n_features = self.x.shape[1]
        return self.x[:, index] if index < n_features else self.places[:, index - n_features]

    def columns(self, basis: Basis) -> Floats:
        if basis not in self.known:
            self.known[basis] = basis.columns(self)
        return self.known[basis]

    def varies(self, basis: Basis) -> bool:
        """Whether it reads one of the `dates`."""
        return any(index - self.x.shape[1] >= self.places.shape[1] - self.dates for index in basis.reads)

    def keys(self, per: Sequence[int]) -> Ints:
        """One number for each combination of levels of the groupings `per`; −1 if any is new."""
        keys, new = np.zeros(len(self), np.int64), np.zeros(len(self), bool)
        for k in per:
            keys = keys * self.sizes[k] + self.levels[:, k]
            new |= self.levels[:, k] < 0
        keys[new] = -1
        return keys

    def groups(self, per: tuple[int, ...]) -> tuple[Ints, Ints]:
        """Each row's position among the `keys` that occur, and those in ascending order."""
        if per not in self.numbered:
            if math.prod(self.sizes[k] for k in per) >= 2**62:
                raise OverflowError(f"the groupings {per} have too many combinations to number")
            self.numbered[per] = pd.factorize(self.keys(per), sort=True)
        return self.numbered[per]

    def take(self, rows: Any) -> Self:
        parts = {name: getattr(self, name)[rows] for name in _PER_ROW}
        return replace(
            self, **parts, known={key: each[rows] for key, each in self.known.items()}, numbered={}
        )

    def changed(self, **parts: Any) -> Self:
        """With other `x`, `places` or `levels`."""
        return replace(self, **parts, known={}, numbered={})

    @classmethod
    def concatenate(cls, designs: Sequence[Self]) -> Self:
        """Their known columns must be of like bases, in one order."""
        parts: Any = {name: np.concatenate([getattr(each, name) for each in designs]) for name in _PER_ROW}
        columns = map(np.concatenate, zip(*(each.known.values() for each in designs), strict=True))
        return replace(
            designs[0], **parts, known=dict(zip(designs[0].known, columns, strict=True)), numbered={}
        )


_PER_ROW = ("x", "places", "levels", "offset", "guessed")
