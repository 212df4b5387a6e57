"""A trace-norm problem: the rows, their loss and weights, and the terms beside the tensor."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import (
    Floats,
    Ints,
    Shape,
    as_floats,
    as_integers,
    as_levels,
    as_positive,
    describe,
    flat_index,
)
from convexmtl.core.errors import TooLargeError
from convexmtl.core.losses import Loss, as_loss

MAX_ENTRIES = 2**62  # every entry of W needs an int64 position
MAX_EFFECT_SIZE = 100_000_000


@dataclass(frozen=True)
class Effect:
    """Coefficients β that vary only along `modes`, with penalty ridge ‖β‖² / 2.

    `modes` are modes of W, so in regression the first task mode is 1. With `columns=None` the block is
    an offset, of shape (levels of each mode). Otherwise it multiplies those columns of x, and has shape
    (len(columns), levels of each mode).
    """

    modes: Sequence[int]
    ridge: float
    columns: Sequence[int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "modes", _distinct(self.modes, "an effect's modes"))
        object.__setattr__(self, "ridge", as_positive(self.ridge, "an effect's ridge"))
        if self.columns is not None:
            object.__setattr__(self, "columns", _distinct(self.columns, "an effect's columns"))
            if not self.columns:
                raise ValueError("an effect's columns are empty; use columns=None for an offset")

    def shape(self, weights_shape: Shape) -> Shape:
        """The shape of this block's coefficients, beside a W of `weights_shape`."""
        levels = tuple(weights_shape[mode] for mode in self.modes)
        return levels if self.columns is None else (len(self.columns), *levels)


class ProblemOptions(TypedDict, total=False):
    loss: str | Loss
    weighting: str
    sample_weight: ArrayLike | None
    intercept: bool
    effects: Iterable[Effect]


class Problem:
    """F = Σ_i ω_i ℓ(z_i, y_i) + Σ_b ridge_b ‖β_b‖² / 2, where

        z_i = x_i · W[:, t_i] + intercept + Σ_b u_ib · β_b[t_i]

    `x` is (rows, features), `tasks` is (rows, task modes) and zero-based, and W has shape
    (features, *task_shape). With `x=None` the job is completion: z_i starts from W[t_i], and W has
    shape `task_shape`. The problem keeps read-only copies of the arrays.
    """

    x: Floats | None
    y: Floats
    tasks: Ints
    task_shape: Shape
    shape: Shape  # of W
    loss: Loss
    row_weights: Floats  # ω, summing to 1
    intercept: bool
    effects: tuple[Effect, ...]

    def __init__(
        self,
        x: ArrayLike | None,
        y: ArrayLike,
        tasks: ArrayLike,
        task_shape: Iterable[int],
        *,
        loss: str | Loss = "squared",
        weighting: str = "samples",
        sample_weight: ArrayLike | None = None,
        intercept: bool = False,
        effects: Iterable[Effect] = (),
    ) -> None:
        self.task_shape = as_integers(task_shape, "task_shape", least=1)
        if not self.task_shape:
            raise ValueError("task_shape needs at least one task mode")
        self.x = None if x is None else as_floats(x, "x", 2)
        self.y = as_floats(y, "y", 1)
        self.tasks = as_levels(tasks, self.task_shape, "tasks")
        self.shape = self.task_shape if self.x is None else (self.x.shape[1], *self.task_shape)
        self.loss = as_loss(loss)
        if not isinstance(intercept, bool | np.bool_):
            raise TypeError(f"intercept must be True or False, not {intercept!r}")
        self.intercept = bool(intercept)
        self.effects = tuple(effects)
        self._check_rows()
        self._check_effects()
        self.row_weights = self._weigh(weighting, sample_weight)

    @classmethod
    def from_entries(
        cls, indices: ArrayLike, values: ArrayLike, shape: Iterable[int], **options: Unpack[ProblemOptions]
    ) -> Self:
        """Completion from `values` at `indices` (entries, modes). The tensor is never built."""
        return cls(None, values, indices, shape, **options)

    @classmethod
    def from_tensor(cls, array: ArrayLike, **options: Unpack[ProblemOptions]) -> Self:
        """Completion of the NaN entries of `array`; with none, denoising.

        `sample_weight` has the array's shape, or one number per observed entry in C order.
        """
        tensor = as_floats(array, "array", allow_nan=True)
        if tensor.ndim == 0:
            raise ValueError("array needs at least one mode, but it is a single number")
        observed = ~np.isnan(tensor)
        weight = options.get("sample_weight")
        if weight is not None and np.shape(weight) == tensor.shape:
            options["sample_weight"] = np.asarray(weight)[observed]
        return cls(None, tensor[observed], np.argwhere(observed), tensor.shape, **options)

    @property
    def first_task_mode(self) -> int:
        """The mode of W that column 0 of `tasks` indexes."""
        return len(self.shape) - len(self.task_shape)

    def __repr__(self) -> str:
        return (
            f"Problem({len(self.y):,} rows, W of shape {self.shape}, {self.loss.name} loss, "
            f"intercept={self.intercept}, {len(self.effects)} effects)"
        )

    def _check_rows(self) -> None:
        if len(self.y) == 0:
            raise ValueError("the problem has no rows: nothing is observed")
        for name, array in (("x", self.x), ("tasks", self.tasks)):
            if array is not None and len(array) != len(self.y):
                raise ValueError(f"{name} has {len(array)} rows, but y has {len(self.y)}")
        if self.shape[0] == 0:
            raise ValueError("x has no columns; for data without features use Problem.from_entries")
        if math.prod(self.shape) > MAX_ENTRIES:
            raise TooLargeError(f"W would be {describe(self.shape)}, past the limit of 2^62 entries")
        if self.loss.binary and (np.abs(self.y) != 1).any():
            row = np.argmax(np.abs(self.y) != 1)
            raise ValueError(f"the {self.loss.name} loss needs y = ±1, but y[{row}] is {self.y[row]}")

    def _check_effects(self) -> None:
        first, last = self.first_task_mode, len(self.shape) - 1
        for effect in self.effects:
            if not isinstance(effect, Effect):
                raise TypeError(f"effects must hold Effect objects, not {effect!r}")
            if not all(first <= mode <= last for mode in effect.modes):
                raise ValueError(
                    f"an effect has modes {effect.modes}, but the task modes are {first} to {last}"
                )
            if effect.columns is not None and self.x is None:
                raise ValueError("an effect names columns of x, but a completion problem has no features")
            if effect.columns is not None and max(effect.columns) >= self.shape[0]:
                raise ValueError(
                    f"an effect names column {max(effect.columns)}, but x has {self.shape[0]} columns"
                )
            if math.prod(effect.shape(self.shape)) > MAX_EFFECT_SIZE:
                size = describe(effect.shape(self.shape))
                raise TooLargeError(
                    f"an effect has {size} coefficients, past the limit of {MAX_EFFECT_SIZE:,}"
                )

    def _weigh(self, weighting: str, sample_weight: ArrayLike | None) -> Floats:
        if weighting == "samples":
            weights = np.ones(len(self.y))
        elif weighting == "tasks":
            _, task, counts = np.unique(
                flat_index(self.tasks, self.task_shape), return_inverse=True, return_counts=True
            )
            weights = 1 / counts[task]
        else:
            raise ValueError(f"weighting must be 'samples' or 'tasks', not {weighting!r}")
        if sample_weight is not None:
            given = as_floats(sample_weight, "sample_weight", 1)
            if len(given) != len(self.y):
                raise ValueError(f"sample_weight has {len(given)} entries, but y has {len(self.y)}")
            if given.min() < 0:
                raise ValueError(f"sample_weight[{given.argmin()}] is negative")
            if given.max() == 0:
                raise ValueError("every sample_weight is zero")
            weights *= given / given.max()
        weights /= weights.sum()
        weights.flags.writeable = False
        return weights


def as_problem(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise TypeError(f"the first argument must be a Problem, not {type(problem).__name__}")
    return problem


def _distinct(values: Iterable[int], name: str) -> tuple[int, ...]:
    integers = as_integers(values, name, least=0)
    if len(set(integers)) < len(integers):
        raise ValueError(f"{name} repeat: {integers}")
    return integers
