"""One latent component, held as a thin SVD of its sparse unfolding."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.tensors import Factored
from convexmtl.fast.factored.sparse_unfolding import SparseUnfolding
from convexmtl.fast.grouped_rows import GroupedRows


@dataclass(frozen=True)
class Component:
    """left diag(values) rightᵀ, whose trace norm counts `weight` times. The short side is the left."""

    unfolding: SparseUnfolding
    weight: float
    left: Floats
    values: Floats
    right: Floats

    @classmethod
    def zero(cls, unfolding: SparseUnfolding, weight: float) -> Component:
        short, long = unfolding.shape
        return cls(unfolding, weight, np.zeros((short, 0)), np.zeros(0), np.zeros((long, 0)))

    def balanced(self, precision: type = np.float64) -> tuple[Reals, Reals]:
        """L and R with product this matrix and (‖L‖² + ‖R‖²) / 2 its trace norm."""
        root = np.sqrt(self.values)
        return np.multiply(self.left, root, dtype=precision), np.multiply(self.right, root, dtype=precision)

    def with_product(self, left: Reals, right: Reals) -> Component:
        basis, triangle = np.linalg.qr(left.astype(float))
        long, values, rotation = thin_svd(right @ triangle.T)
        return replace(self, left=basis @ rotation, values=values, right=long)

    def with_core(self, u: Floats, values: Floats, v: Floats) -> Component:
        """The matrix left (u diag(values) vᵀ) rightᵀ."""
        keep = values > 0
        return replace(self, left=self.left @ u[:, keep], values=values[keep], right=self.right @ v[:, keep])

    def part(self) -> Factored:
        return self.unfolding.factored(self.left, self.values, self.right)


def norm_of(components: Iterable[Component]) -> float:
    return sum(each.weight * float(each.values.sum()) for each in components)


def sample(
    rows: GroupedRows, components: Iterable[Component], factors: Iterable[tuple[Reals, Reals]]
) -> Floats:
    """The fibres of Σ_k L_k R_kᵀ, each product laid out as its component is."""
    fibres = rows.zeros()
    for component, (left, right) in zip(components, factors, strict=True):
        if left.shape[1]:
            fibres += component.unfolding.sample(left, right).reshape(fibres.shape)
    return fibres


def thin_svd(tall: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s and V through the Gram matrix, with a second pass if U needs it. Values lost in rounding are dropped."""
    squares, rotation = np.linalg.eigh(tall.T @ tall)
    keep = squares > 1e-14 * squares.max(initial=0.0)
    values, rotation = np.sqrt(squares[keep])[::-1], rotation[:, keep][:, ::-1]
    vectors = tall @ (rotation / values)
    if len(values) == 0 or values[-1] > 1e-3 * values[0]:
        return vectors, values, rotation
    triangle = np.linalg.cholesky(vectors.T @ vectors).T
    inner, values, back = np.linalg.svd(triangle * values)
    return vectors @ np.linalg.solve(triangle, inner), values, rotation @ back.T
