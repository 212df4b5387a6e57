"""An answer to a trace-norm problem, with its proof."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from convexmtl.core.arrays import Floats, Ints, Shape, as_floats, as_levels
from convexmtl.core.norms import Constraint, Form, Latent, Norm, Penalty
from convexmtl.core.problem import Effect
from convexmtl.core.tensors import Dense, Factored, Factors, Part

RANK_TOLERANCE = 1e-4  # singular values below this share of the largest do not count towards a rank
_DENSE_PREDICTION = 4_000_000  # a W with more entries predicts from its factors
_BLOCK = 2**17  # entries gathered at a time, to stay in cache


def relative_gap(objective: float, lower_bound: float, null_objective: float) -> float:
    """(objective − lower_bound) / max(objective, 1e-6 F₀), where F₀ is the least F with W = 0; 0 if F₀ is."""
    if null_objective == 0:
        return 0.0
    return max(objective - lower_bound, 0.0) / max(objective, 1e-6 * null_objective)


@dataclass(frozen=True, eq=False)
class Dual:
    """A feasible dual point; as an array it is `rows`.

    `rows` holds θ_i, which is −ℓ′(z_i, y_i) at the optimum: the residual y − z for the squared loss.
    It defines the tensor G = Σ_i ω_i θ_i ∂z_i/∂W. For the overlapped norm, `split` maps each mode to a
    tensor, and these sum to G. Where it is None, mode k takes the share c_k / Σ c of G.
    """

    rows: Floats
    split: dict[int, Floats] | None = None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.rows, dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution:
    """A feasible point, and a dual point that bounds how far from optimal it is.

    W is the sum of `parts`. A latent norm has one `Factored` part per mode in use; any other has one part.
    `effects` holds the coefficients of each block in `effect_blocks`. `failure_probability` is 0 unless
    the dual norm was bounded from a random start, and then bounds the chance that `lower_bound` is wrong.
    """

    norm: Norm
    form: Form
    shape: Shape
    task_shape: Shape
    parts: tuple[Part, ...]
    intercept: float
    effect_blocks: tuple[Effect, ...]
    effects: tuple[Floats, ...]
    dual: Dual
    objective: float
    lower_bound: float
    gap: float
    converged: bool
    n_iter: int
    method: str
    failure_probability: float = 0.0

    @property
    def alpha(self) -> float | None:
        return self.form.alpha if isinstance(self.form, Penalty) else None

    @property
    def radius(self) -> float | None:
        return self.form.radius if isinstance(self.form, Constraint) else None

    @cached_property
    def weights(self) -> Floats:
        """W as a read-only array, built on first use."""
        first, *others = (part.to_array() for part in self.parts)
        weights = np.array(sum(others, first), order="C")
        weights.flags.writeable = False
        return weights

    @property
    def components(self) -> tuple[Floats, ...] | None:
        """For a latent norm, one tensor per mode, summing to W. None for the other norms."""
        if not isinstance(self.norm, Latent):
            return None
        parts = self._latent_parts()
        return tuple(
            parts[k].to_array() if k in parts else np.zeros(self.shape) for k in range(len(self.shape))
        )

    @cached_property
    def factors(self) -> tuple[Factors, ...]:
        """Per mode, the leading factors of its component if the norm is latent, else of W."""
        if isinstance(self.norm, Latent):
            parts = self._latent_parts()
            found = [
                parts[mode].factors(mode) if mode in parts else Factors(np.zeros((size, 0)), np.zeros(0))
                for mode, size in enumerate(self.shape)
            ]
        else:
            found = [self.parts[0].factors(mode) for mode in range(len(self.shape))]
        floor = RANK_TOLERANCE * max(each.singular_values.max(initial=0.0) for each in found)
        return tuple(
            Factors(
                each.vectors[:, each.singular_values > floor],
                each.singular_values[each.singular_values > floor],
            )
            for each in found
        )

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(len(each.singular_values) for each in self.factors)

    def predict(self, x: ArrayLike | None, tasks: ArrayLike, *, unseen: bool = False) -> Floats:
        """z for each row. With `unseen=True`, level −1 marks a new level, and terms that involve it are 0."""
        levels = as_levels(tasks, self.task_shape, "tasks", least=-1 if unseen else 0)
        features = self._check_features(x, len(levels))
        z = np.empty(len(levels))
        step = max(1, _BLOCK // (1 if features is None else self.shape[0]))
        for start in range(0, len(levels), step):
            rows = slice(start, start + step)
            z[rows] = self._predict(None if features is None else features[rows], levels[rows])
        return z

    def entries(self, indices: ArrayLike) -> Floats:
        """z at the given entries of a completion problem, intercept and effects included."""
        return self.predict(None, indices)

    def __repr__(self) -> str:
        return (
            f"Solution(objective={self.objective:.9g}, gap={self.gap:.2g}, converged={self.converged}, "
            f"n_iter={self.n_iter}, method={self.method!r})"
        )

    def _latent_parts(self) -> dict[int, Factored]:
        return {part.mode: part for part in self.parts if isinstance(part, Factored)}

    def _check_features(self, x: ArrayLike | None, n_rows: int) -> Floats | None:
        if self.shape == self.task_shape:
            if x is not None:
                raise ValueError("a completion problem has no features: use entries(indices)")
            return None
        if x is None:
            raise ValueError("a regression needs features: use predict(x, tasks)")
        features = as_floats(x, "x", 2)
        if features.shape != (n_rows, self.shape[0]):
            raise ValueError(f"x must have shape ({n_rows}, {self.shape[0]}), not {features.shape}")
        return features

    def _predict(self, x: Floats | None, levels: Ints) -> Floats:
        known, levels = levels >= 0, np.maximum(levels, 0)
        parts = (Dense(self.weights),) if math.prod(self.shape) <= _DENSE_PREDICTION else self.parts
        z = np.full(len(levels), self.intercept)
        for part in parts:
            z += known.all(axis=1) * _term(part, x, levels)
        for block, coefficients in zip(self.effect_blocks, self.effects, strict=True):
            columns = [mode - (x is not None) for mode in block.modes]
            u = None if x is None or block.columns is None else x.take(block.columns, axis=1)
            z += known[:, columns].all(axis=1) * _term(Dense(coefficients), u, levels[:, columns])
        return z


def _term(tensor: Part, x: Floats | None, levels: Ints) -> Floats:
    """tensor[t_i], or x_i · tensor[:, t_i]."""
    if x is None:
        return tensor.at(list(levels.T))
    fibres = tensor.at([np.arange(x.shape[1]), *levels.T[:, :, None]])
    return np.asarray((x * fibres).sum(axis=1))
