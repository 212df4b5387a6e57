"""The coefficients of a model, and the one map from them to z:

z_i = x_i · W[:, t_i] + intercept + Σ_b u_ib · β_b[t_i] + offset_i
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, Ints, Shape, as_floats, as_levels
from convexmtl.core.problem import Effect, as_offset
from convexmtl.core.tensors import Dense, Factored, Part, summed

_BLOCK = 2**17  # entries gathered at a time, to stay in cache
_TASKS_PER_ROW = 4  # with no more tasks than this for each row, their slopes are about as small as x itself


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Coefficients:
    """W, the intercept and the effects, with no claim that they are optimal.

    W is the sum of `parts`, and 0 if there are none. `effects` holds the coefficients of each block in
    `effect_blocks`. `n_bases` counts the further columns that only effects use.
    """

    shape: Shape
    task_shape: Shape
    parts: tuple[Part, ...] = ()
    intercept: float = 0.0
    effect_blocks: tuple[Effect, ...] = ()
    effects: tuple[Floats, ...] = ()
    n_bases: int = 0

    @cached_property
    def weights(self) -> Floats:
        """W as a read-only array, built on first use."""
        weights = np.array(summed(self.parts or [Factored.zero(self.shape, 0)]), order="C")
        weights.flags.writeable = False
        return weights

    def predict(
        self,
        x: ArrayLike | None,
        tasks: ArrayLike,
        *,
        bases: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        unseen: bool = False,
    ) -> Floats:
        """z for each row. With `unseen=True`, level −1 marks a new level, and terms that involve it are 0."""
        levels = as_levels(tasks, self.task_shape, "tasks", least=-1 if unseen else 0)
        n_rows, shift = len(levels), len(self.shape) - len(self.task_shape)
        if (x is None) == bool(shift):
            raise ValueError(
                "a regression needs features: use predict(x, tasks)"
                if shift
                else "a completion problem has no features: use entries(indices)"
            )
        features = _as_columns(x, "x", n_rows, self.shape[0] * shift)
        further = _as_columns(bases, "bases", n_rows, self.n_bases)
        parts = [part for part in self.parts if isinstance(part, Dense) or len(part.singular_values)]
        if parts and math.prod(self.task_shape) <= _TASKS_PER_ROW * n_rows:
            parts = [Dense(summed(parts))]
        rank = max((len(part.singular_values) for part in parts if isinstance(part, Factored)), default=1)
        z = as_offset(offset, n_rows) + self.intercept
        step = 1 + _BLOCK // (max(features.shape[1], 1) * rank + self.n_bases)
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            columns = np.hstack((features[rows], further[rows])) if self.n_bases else features[rows]
            for part in parts:
                z[rows] += _term(part, features[rows] if shift else None, levels[rows])
            for block, beta in zip(self.effect_blocks, self.effects, strict=True):
                u = None if block.columns is None else columns.take(block.columns, axis=1)
                z[rows] += _term(Dense(beta), u, levels[rows, [mode - shift for mode in block.modes]])
        return z

    def entries(
        self, indices: ArrayLike, *, bases: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> Floats:
        """z at the given entries of a completion problem, intercept and effects included."""
        return self.predict(None, indices, bases=bases, offset=offset)

    def __repr__(self) -> str:
        return f"Coefficients(W of shape {self.shape}, {len(self.effects)} effects)"


def _as_columns(values: ArrayLike | None, name: str, n_rows: int, width: int) -> Floats:
    if values is None and width:
        raise ValueError(f"the problem had {width} columns of {name}, so predicting needs {name}= too")
    array = np.empty((n_rows, 0)) if values is None else as_floats(values, name, 2)
    if array.shape != (n_rows, width):
        raise ValueError(f"{name} must have shape ({n_rows}, {width}), not {array.shape}")
    return array


def _term(tensor: Part, x: Floats | None, levels: Ints) -> Floats:
    """tensor[t_i], or x_i · tensor[:, t_i]; 0 where a level is −1."""
    known = levels.min(initial=0) >= 0 or (levels >= 0).all(axis=1)
    index = list(np.maximum(levels, 0).T)
    return np.asarray(known * (tensor.at(index) if x is None else tensor.contract(x, index)))
