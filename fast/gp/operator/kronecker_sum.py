"""K / noise as an operator: a sum of Kronecker products, restricted to the observed entries."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.gp import Points
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Cells, Entries
from convexmtl.fast.gp.operator.faces import Chain, Face, Factor
from convexmtl.fast.gp.operator.plan import ContractionOrder, check_workspace, is_independent, plan
from convexmtl.fast.gp.operator.surface import FaceProduct, Surfaces
from convexmtl.fast.linalg.sparse_products import padded


class KroneckerSum:
    """The covariance between the grid and the whitened observations, divided by `noise`, in `dtype`.

    It borrows the rounded factors that it has in common with `like`, which has the same `dtype`.
    """

    def __init__(
        self,
        entries: Entries,
        terms: Sequence[Term],
        noise: float,
        dtype: DTypeLike,
        like: KroneckerSum | None = None,
    ) -> None:
        self.entries, self.terms, self.noise, self.dtype = entries, terms, noise, np.dtype(dtype)
        self._orders = plan(entries.cells, terms)
        check_workspace(entries.cells, [*self._orders.values()])
        self._factors: dict[int, Factor] = dict(like._factors) if like else {}
        self._faces: dict[object, Face] = {}
        self._chains = {t: self._add(order) for t, order in self._orders.items()}
        self.faces = list(self._faces.values())
        own = cell_variances(entries.cells, terms) / noise
        self._cell_variances: Reals | None = own.astype(dtype) if own.any() else None

    def surfaces(self, values: Reals) -> Surfaces:
        """Σ_e values[b, e] √w_e cov(·, entry e) / noise, for each b."""
        sums = self.entries.merge(np.require(values, self.dtype, ["C", "W"]))
        products = []
        for face in self.faces:
            chains = zip(face.project(sums), face.chains.values(), strict=True)
            products.append(
                FaceProduct(face, [core * chain.variances for core, chain in chains], face.right.matrix)
            )
        cells = None if self._cell_variances is None else sums * self._cell_variances
        return Surfaces(self.entries, len(values), products, cells)

    def system_times(self, values: Reals) -> Reals:
        """(K / noise + I) v, for each row v of `values`."""
        return self.surfaces(values).add_observed(np.array(values, self.dtype, order="C"))

    def squared_projections(self, values: Reals) -> list[Floats]:
        """For each term without dense kernels, (Φᵀ v)² summed over its groups: ∂ vᵀ K v / ∂ its weights.

        Each has an axis over the batch, and then one over each low-rank factor that is not constant.
        """
        sums = self.entries.merge(np.require(values, self.dtype, ["C", "W"]))
        squares = {
            chain: np.einsum("bg...,bg...->b...", core, core, dtype=np.float64)
            for face in self.faces
            for chain, core in zip(face.chains.values(), face.project(sums), strict=True)
        }
        found = [np.vecdot(sums, sums).astype(np.float64)] * len(self.terms)
        for t, order in self._orders.items():
            modes = order.middle + order.right
            units = [self._rounded(order.term[mode]).units ** 2 for mode in modes]
            unpadded = squares[self._chains[t]][:, *(slice(len(each)) for each in units)]
            scaled = unpadded.reshape(len(sums), *map(len, units)) * reduce(
                np.multiply.outer, units, np.ones(())
            )
            found[t] = scaled.transpose(0, *np.argsort(modes) + 1)
        return found

    def draw(self, rng: np.random.Generator) -> Surfaces:
        """One sample of f / √noise from the prior, less the part whose variance is `undrawn`."""
        cells = None
        if self._cell_variances is not None:
            white = rng.standard_normal((1, len(self._cell_variances)))
            cells = (np.sqrt(self._cell_variances) * white).astype(self.dtype)
        products = [
            FaceProduct(face, [chain.draw(rng) for chain in face.chains.values()], face.right.root)
            for face in self.faces
        ]
        return Surfaces(self.entries, 1, products, cells)

    def draw_observed(self, rng: np.random.Generator) -> Reals:
        """One sample of whitened y / √noise: the same f as `draw` would give, plus noise."""
        surface = self.draw(rng)
        return np.asarray(
            surface.add_observed(rng.standard_normal((1, len(self.entries))).astype(self.dtype))[0]
        )

    def undrawn(self, points: Points) -> Floats:
        """The prior variance of the terms in which a point's group has no core, and so is independent of y."""
        variance = np.zeros(len(points[0]))
        for t, term in enumerate(self.terms):
            if is_independent(term):
                variance += (self.entries.find(points) < 0) * kernels.prior_variance([term], points)
            elif t in self._chains and not (groups := self._chains[t].groups).complete:
                variance += (groups.find(points, len(variance)) < 0) * kernels.prior_variance([term], points)
        return variance

    def _add(self, order: ContractionOrder) -> Chain:
        """Put a term in its face and its chain, and add its weights to the chain's."""
        term, cells = order.term, self.entries.cells
        *middle, right = [self._rounded(term[mode]) for mode in order.middle + order.right] + (
            [] if order.right else [Factor(np.ones((1, 1), self.dtype), np.ones(1), dense=False)]
        )
        face = self._faces.setdefault(
            order.face, Face(cells.shape, cells.unfolding(order.rows, order.right), right)
        )
        groups = cells.fibres(order.own)
        shape = (groups.size, *(factor.width for factor in [*middle, right]))
        chain = face.chains.setdefault(tuple(middle), Chain(groups, middle, shape, np.zeros(1, self.dtype)))

        varying = {m: k.values for m, k in enumerate(term) if isinstance(k, Diagonal) and np.ptp(k.values)}
        levels = groups.levels() if varying else {}
        scales = [
            kernels.diagonal_at(k, 0)
            for m, k in enumerate(term)
            if m not in (*varying, *order.middle, *order.right)
        ]
        weights = [
            math.prod([values[levels[mode]] for mode, values in varying.items()], start=np.ones(1)),
            *(self._weights(term[mode]) for mode in order.middle + order.right),
            *([] if order.right else [np.ones(1)]),
        ]
        weights[0] *= math.prod(scales) / self.noise
        chain.variances = chain.variances + reduce(np.multiply.outer, weights).astype(self.dtype)
        return chain

    def _rounded(self, kernel: Kernel) -> Factor:
        """Made once for all the terms that share it, with columns of unit size."""
        if (key := kernels.identity(kernel)) not in self._factors:
            assert not isinstance(kernel, Diagonal)
            project = kernel.projection if isinstance(kernel, kernels.LinearKernel) else None
            matrix, dense = (kernel.factor, False) if isinstance(kernel, LowRank) else (kernel, True)
            if project and self.dtype == np.float64:  # the features may be too large to copy
                self._factors[key] = Factor(matrix, np.ones(matrix.shape[1]), dense, project)
            else:
                axis = None if dense else 0
                units = np.atleast_1d(np.maximum(matrix.max(axis), -matrix.min(axis)))
                units[units == 0] = 1
                unit = np.divide(matrix, units, out=np.empty(matrix.shape, self.dtype))
                self._factors[key] = Factor(unit if dense else padded(unit), units, dense, project)
        return self._factors[key]

    def _weights(self, kernel: Kernel) -> Floats:
        """The weights that go with the rounded factor."""
        factor = self._rounded(kernel)
        if not isinstance(kernel, LowRank):
            return factor.units
        weights = np.zeros(factor.width)
        weights[: len(factor.units)] = kernel.weights * factor.units**2
        return weights


def cell_variances(cells: Cells, terms: Sequence[Term]) -> Floats:
    """What the independent terms give to each cell."""
    return kernels.prior_variance(filter(is_independent, terms), cells.levels)
