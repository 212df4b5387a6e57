"""An answer to a trace-norm problem, with its proof."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from convexmtl.core.arrays import Floats
from convexmtl.core.coefficients import Coefficients
from convexmtl.core.norms import Constraint, Form, Latent, Norm, Penalty
from convexmtl.core.tensors import Factored, Factors

RANK_TOLERANCE = 1e-4  # singular values below this share of the largest do not count towards a rank
GAP_FLOOR = 1e-6  # of F₀: an optimum near 0 is met only so closely
_OBJECTIVE_ROUNDING, _TERM_ROUNDING = 1e-8, 1e-13  # shares that long sums and SVDs may be out by


def relative_gap(objective: float, lower_bound: float, null_objective: float) -> float:
    """(objective − lower_bound) / max(objective, 1e-6 F₀), where F₀ is the least F with W = 0; 0 if F₀ is.

    All three are measured from the least value of the loss, which is 0 for every loss of this package.
    """
    if null_objective == 0:
        return 0.0
    return max(objective - lower_bound, 0.0) / max(objective, GAP_FLOOR * null_objective)


def check_weak_duality(objective: float, lower_bound: float, terms: float) -> None:
    """Raise if the bound is above the objective by more than rounding. `terms` is the size of what cancels in them."""
    if lower_bound - objective > _OBJECTIVE_ROUNDING * abs(objective) + _TERM_ROUNDING * terms:
        raise ArithmeticError(
            f"the lower bound {lower_bound:.12g} is above the objective {objective:.12g}, so one of them is "
            "wrong: check the conjugate of the loss, and the dual norm"
        )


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
class Solution(Coefficients):
    """Feasible coefficients, and their proof: a dual point that bounds how far from optimal they are.

    A latent norm has one `Factored` part per mode in use; any other has one part. `failure_probability` is 0
    unless the dual norm was bounded from a random start, and then bounds the chance that `lower_bound` is wrong.
    """

    norm: Norm
    form: Form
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

    @property
    def coefficients(self) -> Coefficients:
        """The point without its proof. Whatever is refitted or edited starts from this."""
        return Coefficients(**{field.name: getattr(self, field.name) for field in fields(Coefficients)})

    @property
    def components(self) -> tuple[Floats, ...] | None:
        """For a latent norm, one tensor per mode, summing to W. None for the other norms."""
        if not isinstance(self.norm, Latent):
            return None
        return tuple(part.to_array() for part in self._by_mode())

    @cached_property
    def factors(self) -> tuple[Factors, ...]:
        """Per mode, the leading factors of its component if the norm is latent, else of W."""
        parts = self._by_mode() if isinstance(self.norm, Latent) else self.parts[:1] * len(self.shape)
        found = [part.factors(mode) for mode, part in enumerate(parts)]
        floor = RANK_TOLERANCE * max(each.singular_values.max(initial=0.0) for each in found)
        return tuple(each.above(floor) for each in found)

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(len(each.singular_values) for each in self.factors)

    def __repr__(self) -> str:
        return (
            f"Solution(objective={self.objective:.9g}, gap={self.gap:.2g}, converged={self.converged}, "
            f"n_iter={self.n_iter}, method={self.method!r})"
        )

    def _by_mode(self) -> list[Factored]:
        parts = {part.mode: part for part in self.parts if isinstance(part, Factored)}
        return [parts.get(mode) or Factored.zero(self.shape, mode) for mode in range(len(self.shape))]
