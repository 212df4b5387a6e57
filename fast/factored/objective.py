"""F + h as a smooth function of β and the factors, using ‖LRᵀ‖_tr ≤ (‖L‖² + ‖R‖²) / 2."""

from collections.abc import Callable, Sequence

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.factored.component import Component, sample
from convexmtl.fast.factored.lbfgs import dot
from convexmtl.fast.grouped_rows import GroupedRows


class FactorObjective:
    """A point is one flat vector: L_1, R_1, L_2, R_2, …, β. `penalty` maps the norm to h and its slope."""

    def __init__(
        self,
        rows: GroupedRows,
        components: Sequence[Component],
        penalty: Callable[[float], tuple[float, float]],
    ) -> None:
        self._rows, self._components, self._penalty = rows, components, penalty
        self._shapes = [factor.shape for each in components for factor in (each.left, each.right)]
        self._edges = np.cumsum([height * rank for height, rank in self._shapes])

    def pack(self, beta: Floats, precision: type) -> Reals:
        factors = (factor.ravel() for each in self._components for factor in each.balanced(precision))
        return np.asarray(np.concatenate([*factors, beta], dtype=precision))

    def unpack(self, point: Reals) -> tuple[list[tuple[Reals, Reals]], Reals]:
        *pieces, beta = np.split(point, self._edges)
        factors = [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
        return list(zip(factors[::2], factors[1::2], strict=True)), beta

    def __call__(self, point: Reals) -> tuple[float, Reals]:
        """The value and the gradient."""
        rows, (pairs, single) = self._rows, self.unpack(point)
        beta = single.astype(float)
        z = rows.predict(sample(rows, self._components, pairs), beta)
        descent, on_beta = rows.adjoint(rows.loss.negative_gradient(z))
        sizes = [sum(dot(factor.ravel(), factor.ravel()) for factor in pair) / 2 for pair in pairs]
        norm = sum(c.weight * size for c, size in zip(self._components, sizes, strict=True))
        value, slope = self._penalty(norm)
        gradient = self._assemble(-descent, pairs, rows.effects.ridges * beta - on_beta, point, slope)
        return rows.fit(z, beta) + value, gradient

    def diagonal(self, point: Reals, level: float) -> Reals:
        """An upper bound on the Hessian's diagonal, where h has slope `level`."""
        rows = self._rows
        bends = rows.loss.curvature * rows.curvatures
        own = rows.loss.curvature * rows.effect_curvatures() + rows.effects.ridges
        diagonal = self._assemble(bends, self.unpack(point**2)[0], own, np.ones_like(point), level)
        factors = diagonal[: self._edges[-1]]  # β is in other units, and its diagonal is never 0
        factors.clip(1e-12 * factors.max(initial=0.0) or 1.0, out=factors)
        return diagonal

    def _assemble(
        self, fibres: Floats, pairs: list[tuple[Reals, Reals]], beta: Floats, base: Reals, slope: float
    ) -> Reals:
        """(A R, Aᵀ L) + slope c_k `base` for each component, where A has these fibres; then `beta`."""
        out, entries = base.copy(), fibres.ravel().astype(base.dtype, copy=False)
        targets, own = self.unpack(out)
        own[:] = beta
        for component, pair, target in zip(self._components, pairs, targets, strict=True):
            if pair[0].shape[1]:
                unfolding, (left, right) = component.unfolding, pair
                products = unfolding.times(entries, right), unfolding.transposed_times(entries, left)
                for factor, product in zip(target, products, strict=True):
                    factor *= slope * component.weight
                    factor += product
        return out
