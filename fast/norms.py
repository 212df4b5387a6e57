"""Norm values and dual norms.

The latent norm and the overlapped dual norm are themselves optimisations. ADMM solves them until a primal and a
dual bound meet, and the upper one is returned.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, Reals, as_positive, as_tensor
from convexmtl.core.errors import ConvergenceWarning, warn
from convexmtl.core.norms import Norm, Overlapped, Ridge, as_norm
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.admm.iteration import Admm, DataProx
from convexmtl.fast.admm.proposals import splitting_for
from convexmtl.fast.method_choice import simplest
from convexmtl.fast.penalties import Ball, LinearPenalty

_MAX_ITER = 20_000
_NO_EFFECTS = np.zeros(0)


def norm_value(tensor: ArrayLike, norm: str | Norm = "scaled_latent", *, tol: float = 1e-7) -> float:
    """‖tensor‖; for a latent norm, an upper bound within a share `tol` of it. For ridge, ‖tensor‖_F."""
    grid, flat, norm, size = _unit(tensor, norm)
    split = splitting_for(grid, norm)
    if size == 0 or isinstance(norm, Ridge):
        return size
    if isinstance(norm, Overlapped) or len(split.active) == 1:
        return size * sum(copy.norm(flat) for copy in split.active)
    for copy in split.active:
        copy.load(flat / len(split.active), flat)
    least = min(copy.weight for copy in split.active)
    admm = Admm(_Pinned(flat), split, LinearPenalty(0.1 / least), flat)

    def bounds() -> tuple[float, float]:
        point = split.point(admm.reflection, admm.descent, _NO_EFFECTS)
        descent = np.asarray(admm.descent, float)
        upper = point.norm + min(copy.norm(flat - point.fibres.ravel()) for copy in split.every)
        return float(flat @ descent) / (split.dual_norm(descent).value or np.inf), upper

    return size * _squeeze(admm, bounds, tol)


def dual_norm(tensor: ArrayLike, norm: str | Norm = "scaled_latent", *, tol: float = 1e-7) -> float:
    """The largest ⟨tensor, W⟩ with ‖W‖ ≤ 1; for the overlapped norm, an upper bound within a share `tol` of it."""
    grid, flat, norm, size = _unit(tensor, norm)
    split = splitting_for(grid, norm)
    if size == 0 or not isinstance(norm, Overlapped):
        return size * split.dual_norm(flat).value
    for copy in split.active:
        copy.load(0 * flat, flat / len(split.active))
    admm = Admm(_Linear(flat), split, Ball(0.1 * sum(norm.mode_weights.values())), flat)

    def bounds() -> tuple[float, float]:
        point = split.point(admm.reflection, admm.descent, _NO_EFFECTS)
        return float(flat @ point.fibres.ravel()) / (point.norm or np.inf), split.dual_norm(flat).value

    return size * _squeeze(admm, bounds, tol)


class _Linear(DataProx):
    """F = −⟨tensor, W⟩"""

    def __init__(self, flat: Floats) -> None:
        self.fibres = flat[:, None]

    def step(self, fibres: Reals) -> Reals:
        return self.fibres.astype(fibres.dtype, copy=False)


class _Pinned(_Linear):
    """F = 0 at W = tensor, and infinite elsewhere."""

    def step(self, fibres: Reals) -> Reals:
        return np.asarray((super().step(fibres) - fibres) / self.tau)


def _unit(tensor: ArrayLike, norm: str | Norm) -> tuple[Grid, Floats, Norm, float]:
    """The tensor as a flat unit vector, and its length."""
    array = as_tensor(tensor)
    size = float(np.linalg.norm(array))
    grid = Grid(array.shape, array.shape, np.arange(array.size))
    return grid, array.ravel() / (size or 1.0), simplest(as_norm(norm, array.shape), array.shape), size


def _squeeze(admm: Admm, bounds: Callable[[], tuple[float, float]], tol: float) -> float:
    tol, low, high, due = as_positive(tol, "tol"), 0.0, np.inf, 5
    for count, _ in zip(range(1, _MAX_ITER), admm, strict=False):
        if count == due:
            lower, upper = bounds()
            low, high, due = max(low, lower), min(high, upper), count + 5 + count // 20
            if high - low <= tol * high:
                return high
    message = f"this is an upper bound, known only to within a share {1 - low / high:.1e}, not tol {tol:g}"
    warn(message, ConvergenceWarning)
    return high
