"""Rank growth: the singular directions of G that a component lacks, by Chebyshev-filtered subspace iteration.

At the optimum no singular value of G passes alpha times the mode's weight. Any that does is a direction of descent.
"""

from dataclasses import replace

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.factored.component import Component, thin_svd
from convexmtl.fast.linalg.subspace_iteration import orthonormal

# A component's two factors hold at most so many numbers, as a solve takes some 150 bytes for each. This rank is
# always allowed.
MAX_FACTOR_ENTRIES, _ALWAYS_RANK = 16_000_000, 16
_LEAST_BLOCK = 8  # vectors searched at once; more where all of them were taken, so that the rank can double
_DEGREE = 10  # of the Chebyshev polynomial


class RankGrowth:
    """Subspace iteration outside the component, on a block of vectors that carries over from round to round."""

    def __init__(self, shape: tuple[int, int], rng: np.random.Generator) -> None:
        self._rng, self._most = rng, max(MAX_FACTOR_ENTRIES // sum(shape), _ALWAYS_RANK)
        self._spare = np.zeros((shape[0], 0))
        self._values = np.zeros(0)  # of G on the block, descending
        self._taken = 0

    @property
    def exhausted(self) -> bool:
        """Whether every direction found was taken, so that more are likely."""
        return self._taken >= max(1, len(self._values))

    def outgrown(self, component: Component, level: float) -> bool:
        """Whether the component has the largest rank allowed, and still lacks directions."""
        return len(component.values) >= self._most and bool((self._values > level * component.weight).any())

    def look(self, component: Component, descent: Floats, level: float, precision: type) -> float:
        """Improve the block. Return G's largest singular value on it and the component: a lower estimate."""
        left, (side, rank) = component.left, component.left.shape
        wanted = min(2 * self._taken, max(rank, 2 * _LEAST_BLOCK), self._most - rank)
        size = min(side - rank, max(_LEAST_BLOCK, wanted))
        fresh = self._rng.standard_normal((side, max(0, size - self._spare.shape[1])))
        block = _complement(left, np.hstack((self._spare[:, :size], fresh)))
        if size < side - rank and descent.any():
            floor = min(self._values[-1] if len(self._values) else 0.0, 0.95 * level * component.weight)
            block = _complement(left, _filtered(component, descent, block.astype(precision), floor))
        self._image = component.unfolding.transposed_times(descent, np.hstack((left, block)))
        gram = self._image.T @ self._image
        squares, rotation = np.linalg.eigh(gram[rank:, rank:])
        self._values, self._rotation = np.sqrt(squares[::-1].clip(0)), rotation[:, ::-1]
        self._spare = block @ self._rotation
        return float(np.sqrt(np.linalg.eigvalsh(gram)[-1].clip(0)))

    def widen(self, component: Component, level: float) -> tuple[Component, Floats]:
        """The component with the directions of descent at this `level` added to its bases; and UᵀGV."""
        rank, right = len(component.values), component.right
        descending = int((self._values > level * component.weight).sum())
        taken = self._taken = min(descending, max(self._most - rank, 0))
        old, new = self._image[:, :rank], self._image[:, rank:] @ self._rotation[:, :taken]
        del self._image
        outside, lengths, _ = thin_svd(new - right @ (right.T @ new))
        outside = outside[:, lengths > 1e-7 * self._values[:1].sum()]
        right = np.hstack((right, thin_svd(outside - right @ (right.T @ outside))[0]))
        left, self._spare = np.hstack((component.left, self._spare[:, :taken])), self._spare[:, taken:]
        return replace(component, left=left, right=right), np.vstack((old.T @ right, new.T @ right))


def _complement(basis: Floats, block: Reals) -> Floats:
    """As many orthonormal vectors as `block` has, orthogonal to `basis`, that span the rest of it."""
    return orthonormal(np.hstack((basis, block)))[:, basis.shape[1] :]


def _filtered(component: Component, descent: Floats, block: Reals, floor: float) -> Reals:
    """`block` times a Chebyshev polynomial in GGᵀ, which damps the singular values below `floor`."""
    largest = np.abs(descent).max()
    unit, left = (each.astype(block.dtype, copy=False) for each in (descent / largest, component.left))
    unfolding = component.unfolding

    def gram(vectors: Reals) -> Reals:
        image = unfolding.times(unit, unfolding.transposed_times(unit, vectors))
        return np.asarray(image - left @ (left.T @ image))

    image = gram(block)
    centre = max(float(np.einsum("ij,ij->j", block, image).min()), float(floor / largest) ** 2, 1e-12) / 2
    previous, block = block, image / centre - block
    for _ in range(_DEGREE - 1):
        if np.abs(block).max() > 1e3:  # any further, and the leading directions would drown the others
            break
        previous, block = block, 2 * (gram(block) / centre - block) - previous
    return block
