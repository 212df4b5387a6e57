"""A trace-norm problem: the rows, their loss and weights, and the terms beside the tensor."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import (
    Floats,
    Ints,
    Shape,
    as_column,
    as_floats,
    as_integers,
    as_levels,
    as_positive,
    as_weights,
    describe,
    flat_index,
    renumbered,
)
from convexmtl.core.errors import TooLargeError
from convexmtl.core.losses import Loss, as_loss

MAX_ENTRIES = 2**62  # every entry of W needs an int64 position
MAX_EFFECT_SIZE = 100_000_000


@dataclass(frozen=True)
class Effect:
    """Coefficients β that vary only along `modes`, with penalty ridge ‖β‖² / 2.

    `modes` are modes of W, so in regression the first task mode is 1. With `columns=None` the block is
    an offset, of shape (levels of each mode). Otherwise it multiplies those columns of [x bases], and has
    shape (len(columns), levels of each mode).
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
    offset: ArrayLike | None
    bases: ArrayLike | None


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Problem:
    """F = Σ_i ω_i ℓ(z_i, y_i) + Σ_b ridge_b ‖β_b‖² / 2, where

        z_i = x_i · W[:, t_i] + intercept + Σ_b u_ib · β_b[t_i] + offset_i

    `x` is (rows, features), `tasks` is (rows, task modes) and zero-based, and W has shape
    (features, *task_shape). With `x=None` the job is completion: z_i starts from W[t_i], and W has
    shape `task_shape`. `bases` is (rows, further columns), such as splines, that only effects use; they
    are numbered on from the columns of x. A problem never changes, and keeps read-only copies of the arrays.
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
    offset: Floats  # zeros if none was given
    bases: Floats | None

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
        offset: ArrayLike | None = None,
        bases: ArrayLike | None = None,
    ) -> None:
        grid = as_integers(task_shape, "task_shape", least=1)
        if not grid:
            raise ValueError("task_shape needs at least one task mode")
        if not isinstance(intercept, bool | np.bool_):
            raise TypeError(f"intercept must be True or False, not {intercept!r}")
        features, targets = None if x is None else as_floats(x, "x", 2), as_floats(y, "y", 1)
        state = {
            "x": features,
            "y": targets,
            "tasks": as_levels(tasks, grid, "tasks"),
            "task_shape": grid,
            "shape": grid if features is None else (features.shape[1], *grid),
            "loss": as_loss(loss),
            "intercept": bool(intercept),
            "effects": tuple(effects),
            "offset": as_offset(offset, len(targets)),
            "bases": None if bases is None else as_floats(bases, "bases", 2),
        }
        self.__setstate__(state | {"_derived": {}})
        self._check_rows()
        self._check_effects()
        self.__setstate__({"row_weights": self._weigh(weighting, sample_weight)})

    @classmethod
    def from_entries(
        cls, indices: ArrayLike, values: ArrayLike, shape: Iterable[int], **options: Unpack[ProblemOptions]
    ) -> Self:
        """Completion from `values` at `indices` (entries, modes). The tensor is never built."""
        return cls(None, values, indices, shape, **options)

    @classmethod
    def from_tensor(cls, array: ArrayLike, **options: Unpack[ProblemOptions]) -> Self:
        """Completion of the NaN entries of `array`; with none, denoising.

        `sample_weight` and `offset` have the array's shape, or one number per observed entry in C order.
        """
        tensor = as_floats(array, "array", allow_nan=True)
        if tensor.ndim == 0:
            raise ValueError("array needs at least one mode, but it is a single number")
        observed = ~np.isnan(tensor)
        for name in ("sample_weight", "offset"):
            given: Any = options.get(name)
            if given is not None and np.shape(given) == tensor.shape:
                options[name] = np.asarray(given)[observed]
        return cls(None, tensor[observed], np.argwhere(observed), tensor.shape, **options)

    @property
    def first_task_mode(self) -> int:
        """The mode of W that column 0 of `tasks` indexes."""
        return len(self.shape) - len(self.task_shape)

    @property
    def n_bases(self) -> int:
        return 0 if self.bases is None else self.bases.shape[1]

    def columns(self, effect: Effect) -> Floats | None:
        """u, the columns that an effect multiplies; None for an offset."""
        if effect.columns is None:
            return None
        return np.hstack([each for each in (self.x, self.bases) if each is not None])[:, list(effect.columns)]

    def perfect_intercept(self) -> float | None:
        """The intercept with which every row's loss is least while all else is 0, if there is one. F₀ is then 0."""
        used = self.row_weights > 0
        low, high = (end - self.offset[used] for end in self.loss.minimisers(self.y[used]))
        rounding = 4 * np.finfo(float).eps * np.abs(self.offset).max()
        found = float(np.clip(0.0, low.max(), high.min())) if self.intercept else 0.0
        return found if low.max() - rounding <= found <= high.min() + rounding else None

    def derived[T](self, build: Callable[[Problem], T]) -> T:
        """`build(self)`, computed once. It lives and dies with this problem, and is not pickled or copied."""
        known: dict[object, T] = vars(self)["_derived"]
        if build not in known:
            known[build] = build(self)
        return known[build]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
                value = value.view()  # whose flag, unlike its owner's, cannot be set again
            vars(self)[name] = value

    def __repr__(self) -> str:
        return (
            f"Problem({len(self.y):,} rows, W of shape {self.shape}, {self.loss.name} loss, "
            f"intercept={self.intercept}, {len(self.effects)} effects)"
        )

    def _check_rows(self) -> None:
        if len(self.y) == 0:
            raise ValueError("the problem has no rows: nothing is observed")
        for name, array in (("x", self.x), ("tasks", self.tasks), ("bases", self.bases)):
            if array is not None and len(array) != len(self.y):
                raise ValueError(f"{name} has {len(array)} rows, but y has {len(self.y)}")
        if self.shape[0] == 0:
            raise ValueError("x has no columns; for data without features use Problem.from_entries")
        if math.prod(self.shape) > MAX_ENTRIES:
            raise TooLargeError(f"W would be {describe(self.shape)}, past the limit of 2^62 entries")
        self.loss.check(self.y)

    def _check_effects(self) -> None:
        first, last = self.first_task_mode, len(self.shape) - 1
        for effect in self.effects:
            if not isinstance(effect, Effect):
                raise TypeError(f"effects must hold Effect objects, not {effect!r}")
            if not all(first <= mode <= last for mode in effect.modes):
                raise ValueError(
                    f"an effect has modes {effect.modes}, but the task modes are {first} to {last}"
                )
            if effect.columns is not None and max(effect.columns) >= first * self.shape[0] + self.n_bases:
                have = f"x has {self.shape[0]} columns" if first else "a completion problem has no features"
                raise ValueError(
                    f"an effect names column {max(effect.columns)}, but {have}, and there are {self.n_bases} bases"
                )
            if math.prod(shape := effect.shape(self.shape)) > MAX_EFFECT_SIZE:
                limit = f"past the limit of {MAX_EFFECT_SIZE:,}"
                raise TooLargeError(f"an effect has {describe(shape)} coefficients, {limit}")

    def _weigh(self, weighting: str, sample_weight: ArrayLike | None) -> Floats:
        if weighting not in ("samples", "tasks"):
            raise ValueError(f"weighting must be 'samples' or 'tasks', not {weighting!r}")
        weights = as_weights(sample_weight, len(self.y))
        if not weights.any():
            raise ValueError("every sample_weight is zero")
        weights = weights / weights.max()
        if weighting == "tasks":
            task = renumbered(flat_index(self.tasks, self.task_shape))[1]
            weights /= np.bincount(task)[task]
        return weights / weights.sum()


def as_offset(offset: ArrayLike | None, n_rows: int) -> Floats:
    return np.broadcast_to(0.0, n_rows) if offset is None else as_column(offset, "offset", n_rows)


def as_problem(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise TypeError(f"the first argument must be a Problem, not {type(problem).__name__}")
    return problem


def _distinct(values: Iterable[int], name: str) -> tuple[int, ...]:
    integers = as_integers(values, name, least=0)
    if len(set(integers)) < len(integers):
        raise ValueError(f"{name} repeat: {integers}")
    return integers
