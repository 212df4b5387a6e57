"""Norms and dual norms of a given tensor. Those that are an infimum come back as a tight upper bound."""

import math

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, Shape, as_floats
from convexmtl.core.norms import Latent, Norm, Overlapped, as_norm
from convexmtl.core.tensors import Dense
from convexmtl.reference.conic import MAX_SIZE, Program, attempts, check_program
from convexmtl.reference.dual import dual_norm_at
from convexmtl.reference.formulation import trace_norms, unfolding
from convexmtl.reference.primal import norm_at

_TOLERANCE = 1e-7  # on the relative distance between the two bounds


def norm_value(tensor: ArrayLike, norm: str | Norm = "scaled_latent", *, max_size: float = MAX_SIZE) -> float:
    """‖W‖; for ridge, ‖W‖_F."""
    array = as_floats(tensor, "tensor")
    norm = as_norm(norm, array.shape)
    if not isinstance(norm, Latent):
        return norm_at([Dense(array)], norm)
    return _least(array, norm, max_size)


def dual_norm(tensor: ArrayLike, norm: str | Norm = "scaled_latent", *, max_size: float = MAX_SIZE) -> float:
    """The greatest ⟨X, W⟩ over ‖W‖ ≤ 1."""
    array = as_floats(tensor, "tensor")
    norm = as_norm(norm, array.shape)
    if isinstance(norm, Overlapped) and len(norm.mode_weights) > 1:
        return _least(array, norm, max_size)
    return _dual_at(array, norm)


def dual_expression(
    flat: cp.Expression, shape: Shape, norm: Latent | Overlapped
) -> tuple[cp.Expression, dict[int, cp.Expression]]:
    """max_k ‖X^k_(k)‖_op / c_k and the X^k: each is X if the norm is latent, else any that sum to X."""
    pieces = dict.fromkeys(norm.mode_weights, flat) if isinstance(norm, Latent) else _pieces(flat, norm)
    sizes = [cp.sigma_max(unfolding(pieces[k], shape, k)) / c for k, c in norm.mode_weights.items()]
    return cp.max(cp.hstack(sizes)), pieces


def _least(array: Floats, norm: Latent | Overlapped, max_size: float) -> float:
    """The latent norm, or the overlapped dual norm: an infimum over tensors that sum to `array`."""
    check_program(array.shape, norm, max_size)
    shape, unit = array.shape, float(np.abs(array).max())
    if unit == 0:
        return 0.0
    flat = cp.Variable(array.size)
    if isinstance(norm, Latent):
        pieces = _pieces(flat, norm)
        size = trace_norms(pieces, shape, norm)
    else:
        size, pieces = dual_expression(flat, shape, norm)
    tie = array.ravel() / unit == flat
    least = math.inf
    for _ in Program(cp.Minimize(size), [tie], attempts("auto", shape, norm, max_size)).answers():
        flat.value = array.ravel() / unit  # so that the pieces sum to it exactly
        witness = np.reshape(tie.dual_value, shape)
        other = _dual_at(witness, norm) if isinstance(norm, Latent) else norm_at([Dense(witness)], norm)
        least = min(least, unit * float(size.value))
        if least * (1 - _TOLERANCE) * other <= abs(np.vdot(witness, array)):  # Hölder's inequality is tight
            break
    return least


def _pieces(flat: cp.Expression, norm: Latent | Overlapped) -> dict[int, cp.Expression]:
    """One tensor per mode of the norm, free but for their sum."""
    first, *others = norm.mode_weights
    free: dict[int, cp.Expression] = {mode: cp.Variable(flat.size) for mode in others}
    return {first: flat - sum(free.values()), **free}


def _dual_at(array: Floats, norm: Norm) -> float:
    return dual_norm_at(np.arange(array.size), array.ravel(), array.shape, norm)[0]
