"""The norm and the dual norm of a given tensor. One that is an infimum comes back as a tight upper bound."""

import math
from collections.abc import Callable

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, as_tensor
from convexmtl.core.norms import Latent, Norm, Overlapped, as_norm
from convexmtl.core.tensors import Dense
from convexmtl.reference import norms
from convexmtl.reference.conic import MAX_SIZE, Program, attempts, check_program

_TOLERANCE = 1e-7  # on the relative distance between the two bounds


def norm_value(tensor: ArrayLike, norm: str | Norm = "scaled_latent", *, max_size: float = MAX_SIZE) -> float:
    """‖W‖; for ridge, ‖W‖_F."""
    array, norm = _checked(tensor, norm)
    own = norms.implement_norm(norm, array.shape)
    if isinstance(norm, Latent):
        return _least(array, own, own.expression, _dual_at, max_size)
    return _at(array, own)


def dual_norm(tensor: ArrayLike, norm: str | Norm = "scaled_latent", *, max_size: float = MAX_SIZE) -> float:
    """The greatest ⟨X, W⟩ over ‖W‖ ≤ 1."""
    array, norm = _checked(tensor, norm)
    own = norms.implement_norm(norm, array.shape)
    if isinstance(norm, Overlapped) and len(norm.mode_weights) > 1:
        return _least(array, own, own.dual_expression, _at, max_size)
    return _dual_at(array, own)


def _least(
    array: Floats,
    norm: norms.Norm,
    expression: Callable[[cp.Expression], cp.Expression],
    opposite: Callable[[Floats, norms.Norm], float],
    max_size: float,
) -> float:
    """The infimum of `expression` at `array`. Hölder's inequality with the `opposite` norm proves it."""
    check_program(norm, max_size)
    unit = float(np.abs(array).max())
    if unit == 0:
        return 0.0
    flat = cp.Variable(array.size)
    size, tie = expression(flat), array.ravel() / unit == flat
    least = math.inf
    for _ in Program(cp.Minimize(size), [tie], attempts("auto", norm.cone_sides(), max_size)).answers():
        flat.value = array.ravel() / unit  # so that the pieces sum to it exactly
        least, witness = min(least, unit * float(size.value)), np.reshape(tie.dual_value, array.shape)
        if least * (1 - _TOLERANCE) * opposite(witness, norm) <= abs(np.vdot(witness, array)):
            break
    return least


def _at(array: Floats, norm: norms.Norm) -> float:
    return norm.at([Dense(array)])


def _dual_at(array: Floats, norm: norms.Norm) -> float:
    return norm.dual_at(np.arange(array.size), array.ravel())[0]


def _checked(tensor: ArrayLike, norm: str | Norm) -> tuple[Floats, Norm]:
    array = as_tensor(tensor)
    return array, as_norm(norm, array.shape)
