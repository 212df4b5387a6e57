"""One mode's copy of the tensor in ADMM, with its own step size τ.

It holds u = X/√τ + √τ Y, where X is its tensor and Y its share of the subgradient. Thresholding u leaves x = X/√τ.
Both are laid out so that the mode's unfolding is a view. `flat` names a tensor in the layout of the Grid.
"""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Reals
from convexmtl.core.tensors import Factored
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.admm.thresholding import Thresholding
from convexmtl.fast.linalg import singular_values
from convexmtl.fast.linalg.jit import in_place
from convexmtl.fast.linalg.subspace_iteration import orthonormal


class Copy:
    """`mode=None` unfolds to one row, whose trace norm is the Frobenius norm."""

    def __init__(self, grid: Grid, mode: int | None, weight: float) -> None:
        self.grid, self.mode, self.weight = grid, mode, weight
        self.height = 1 if mode is None else grid.shape[mode]
        before = math.prod(grid.inner_shape[: 0 if mode is None else grid.axis(mode)])
        after = grid.size // (before * self.height)
        self._is_last = after == 1
        self.swap = (1, 1, grid.size) if 1 in (before, after) else (before, self.height, after)
        self.thresholding = Thresholding(min(self.height, grid.size // self.height))
        self.root = 1.0  # √τ
        self.revived = False

    def load(self, tensor: Floats, subgradient: Floats) -> None:
        self.root = 1.0
        self.x: Reals = self._own(tensor)
        self.u: Reals = self.x + self._own(subgradient)

    def move(self, step: float, u: Reals, x: Reals) -> None:
        """Keep X and Y, but under a new step size and in new memory. x is stale until the next thresholding."""
        ratio = self.root / math.sqrt(step)
        np.add((ratio - 1 / ratio) * self.x, self.u / ratio, out=u)
        self.u, self.x, self.root = u, x, math.sqrt(step)
        self.wide_u, self.wide_x = singular_values.wide(self._view(u)), singular_values.wide(self._view(x))

    def sizes(self) -> tuple[float, float]:
        """‖X‖_F and ‖Y‖_F"""
        y = self.u - self.x
        return math.sqrt(self.x @ self.x) * self.root, math.sqrt(y @ y) / self.root

    def subgradient(self) -> Floats:
        return self._flat(np.subtract(self.u, self.x, dtype=float) / self.root)

    def svd(self) -> tuple[Floats, Floats, Floats]:
        """The unfolding of X."""
        short, values, long = self.thresholding.svd(self.wide_u)
        left, right = (short, long) if len(short) == self.height else (long, short)
        return left, self.root * values, right

    def basis(self) -> Floats:
        """The left singular vectors of X."""
        basis = self.thresholding.basis
        return basis if len(basis) == self.height else orthonormal(self.wide_u.T @ basis)

    def unfold(self, flat: Reals) -> Reals:
        return self._view(self._own(flat))

    def fold(self, left: Reals, right: Reals) -> Reals:
        """The flat tensor with the unfolding `left @ right`."""
        own = np.empty(self.grid.size, left.dtype)
        np.matmul(left, right, self._view(own))
        return self._flat(own)

    def dual_norm(self, flat: Reals, least: float = 0.0) -> float:
        """That of this mode alone, or `least` if that is more."""
        return singular_values.operator_norm(self.unfold(flat), least * self.weight) / self.weight

    def norm(self, flat: Floats) -> float:
        return self.weight * singular_values.trace_norm(self.unfold(flat))

    def factored(self, left: Floats, values: Floats, right: Floats) -> Factored:
        assert self.mode is not None
        if self.grid.shift and self.mode:  # bring the features to the front of the columns
            right = right.reshape(len(right) // self.grid.shape[0], self.grid.shape[0], len(values))
            right = right.transpose(1, 0, 2).reshape(len(right) * self.grid.shape[0], len(values))
        return Factored(self.grid.shape, self.mode, left, values, right)

    def _view(self, own: Reals) -> Reals:
        return own.reshape(-1, self.height).T if self._is_last else own.reshape(self.height, -1)

    def _own(self, flat: Reals) -> Reals:
        return flat.reshape(self.swap).transpose(1, 0, 2).ravel()

    def _flat(self, own: Reals) -> Reals:
        before, height, after = self.swap
        return own.reshape(height, before, after).transpose(1, 0, 2).ravel()


# These loops take all copies at once: row k of x, u and `swaps` is copy k's, and so is entry k of each factor.


@in_place
def gather(a: Reals, x: Reals, b: Reals, u: Reals, swaps: Ints, flat: Reals) -> None:
    """flat += Σ_k a_k x_k + b_k u_k"""
    for k in range(len(swaps)):
        before, height, after, p, q = swaps[k, 0], swaps[k, 1], swaps[k, 2], a[k], b[k]
        for i in range(before):
            for j in range(height):
                at, total = (j * before + i) * after, flat[(i * height + j) * after :]
                first, second = x[k, at:], u[k, at:]
                for m in range(after):
                    total[m] += p * first[m] + q * second[m]


@in_place
def scatter(factors: Reals, x: Reals, u: Reals, flat: Reals, swaps: Ints, out: Reals) -> None:
    """out_k = a_k x_k + b_k u_k + c_k flat, for the rows a, b and c of `factors`."""
    a, b, c = factors[0], factors[1], factors[2]
    for k in range(len(swaps)):
        before, height, after, p, q, r = swaps[k, 0], swaps[k, 1], swaps[k, 2], a[k], b[k], c[k]
        for j in range(height):
            for i in range(before):
                at, third = (j * before + i) * after, flat[(i * height + j) * after :]
                first, second, total = x[k, at:], u[k, at:], out[k, at:]
                for m in range(after):
                    total[m] = p * first[m] + q * second[m] + r * third[m]
