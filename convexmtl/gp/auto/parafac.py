"""Self-measured features of three or more task columns: a CP (PARAFAC) model, t ≈ biases + Σ_r u_r ⊗ v_r ⊗ ….

Components are added one at a time, by the tensor power method on the residuals. Alternating least squares (ALS)
refits them all, with ridges from EM, and generalised cross-validation (GCV) picks the rank. The Gaussian process
gets the model's tangent space: each level has its own slope on each product of the other modes' factors.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term
from convexmtl.fast import leading_span
from convexmtl.gp.auto.measuring import level_scales
from convexmtl.gp.observations import Observations

COMPONENTS = "fitted components"
_RANK = 16  # a sweep of ALS costs rows × rank²
_SWEEPS = 4  # of ALS after each new component; the next one goes on from there
_LAST_SWEEPS = 20
_STARTS = 6  # of the power method, of each of two kinds
_POWER_STEPS = (4, 8)  # for all starts, and then for the best
_PATIENCE = 3  # components in a row that may fail: beside several that are missing, one explains little
_SEARCHED = (
    1.5  # degrees of freedom per parameter: on pure noise, the best component gains about so much more
)
_FAINT = 1e-3  # of the noise: the least variance of a component
_TINY = 1e-100  # keeps a component of zeros from dividing by 0
_CORE = 128  # numbers per level in the core of components that share their factors


@dataclass(frozen=True)
class Parafac:
    """`factors[mode]` is (levels, components), at mean square 1; `variances` has each component's."""

    factors: list[Floats]
    variances: Floats

    def tangent(self, mode: int, weight: float, constants: Sequence[LowRank]) -> list[Term]:
        """The terms in which `mode` has the identity. Their variances add up to `weight`."""
        terms: list[Term] = []
        for share, component in zip(self.variances / self.variances.sum(), self._kernels, strict=True):
            kernels: list[Kernel] = [*component, *constants[len(component) :]]
            kernels[mode] = Diagonal.identity(len(constants[mode]), weight * share)
            terms.append(tuple(kernels))
        return terms

    @cached_property
    def _kernels(self) -> list[list[LowRank]]:
        """Each component's rank-one kernels. Neighbours share a factor, and so their passes over the rows."""
        width, found = int(_CORE ** (1 / (len(self.factors) - 1))), []
        for first in range(0, len(self.variances), width):
            shared = [LowRank(each[:, first : first + width]) for each in self.factors]
            found += [[each.reweighted(one) for each in shared] for one in np.eye(len(shared[0].weights))]
        return found


def measure_components(data: Observations, targets: Floats, precisions: Floats) -> Parafac | None:
    """The CP model of the targets; None if it has no component."""
    model, rng = _AlternatingFit(data, targets, precisions), np.random.default_rng(0)
    model.sweep(_SWEEPS)
    best, misses = copy.copy(model), 0
    for _ in range(_RANK + _PATIENCE):
        if misses == _PATIENCE or len(model.variances) == _RANK:
            break
        model.add(model.rank_one(rng))
        model.sweep(_SWEEPS)
        best, misses = (copy.copy(model), 0) if model.score < best.score else (best, misses + 1)
    model = best
    model.sweep(_LAST_SWEEPS)
    sizes = [np.sqrt(shares @ each**2) for shares, each in zip(data.shares, model.factors, strict=False)]
    factors = [each / size for each, size in zip(model.factors, sizes, strict=True)]
    return Parafac(factors, np.prod(sizes, axis=0) ** 2) if len(model.variances) else None


class _AlternatingFit:
    """The state of ALS. Between sweeps, the last mode's factor holds the components' sizes."""

    def __init__(self, data: Observations, targets: Floats, precisions: Floats) -> None:
        self.data, self.targets, self.precisions = data, targets, precisions
        self.modes, self.levels = range(data.n_tasks), data.levels[: data.n_tasks]
        self.sums = [  # Σ precision × value, for each level
            csr_array((precisions, (self.levels[mode], np.arange(len(data)))), (data.shape[mode], len(data)))
            for mode in self.modes
        ]
        self.factors, self.variances = [np.zeros((data.shape[mode], 0)) for mode in self.modes], np.zeros(0)
        self.biases = [np.zeros(data.shape[mode]) for mode in self.modes]
        self.residuals = targets
        self.noise = float(np.mean(precisions * self.residuals**2))
        self.bias_variances = dict.fromkeys(self.modes, self.noise)
        self.score = np.inf
        self._scales = level_scales(data, precisions)
        self._fibres = [data.codes(k for k in self.modes if k != mode) for mode in self.modes]

    def add(self, vectors: list[Floats]) -> None:
        self.factors = [np.hstack(pair) for pair in zip(self.factors, vectors, strict=True)]
        self.variances = np.append(
            self.variances, self.data.mean_square(self._product(vectors)[:, 0]) + _TINY
        )

    def sweep(self, count: int) -> None:
        self.factors, self.biases = [*self.factors], [*self.biases]  # a copy of this state keeps its own
        for _ in range(count):
            degrees = sum(self._refit(mode) for mode in self.modes)
            squares, n = float(self.precisions @ self.residuals**2), len(self.data)
            self.noise = squares / max(n - degrees, 1) or self.noise
            self.score = squares / max(n - _SEARCHED * degrees, 1) ** 2
            sizes = math.prod(self.data.shares[mode] @ self.factors[mode] ** 2 for mode in self.modes)
            kept = sizes > _FAINT * self.noise
            self.factors, self.variances = [each[:, kept] for each in self.factors], self.variances[kept]

    def rank_one(self, rng: np.random.Generator) -> list[Floats]:
        """The one component that most lowers the sum of squares."""
        residuals = self.residuals
        starts = [self._starts(residuals, mode, rng) for mode in self.modes]
        for steps in _POWER_STEPS:
            for mode in [*self.modes] * steps:
                z = self._product(self._normalised(starts, mode), mode)
                sizes = (self.sums[mode] @ z**2 + self._scales[mode][:, None] ** -2) / 2
                starts[mode] = self.sums[mode] @ (z * residuals[:, None]) / sizes
            fitted = self._product(starts)
            overlaps, squares = (self.precisions * residuals) @ fitted, self.precisions @ fitted**2 + _TINY
            best = int(np.argmax(overlaps**2 / squares))
            starts = [each[:, [best]] for each in starts]
        starts[-1] = starts[-1] * overlaps[best] / squares[best]
        return starts

    def _starts(self, residuals: Floats, mode: int, rng: np.random.Generator) -> Floats:
        """Leading eigenvectors of the unfolding's Gram matrix without its diagonal, and some nearly constant."""
        scale, levels = self._scales[mode][:, None], self.levels[mode]
        values = self.precisions * residuals * scale[levels, 0]
        unfolding = csr_array((values, (levels, self._fibres[mode])), (len(scale), len(levels)))
        diagonal = (unfolding * unfolding).sum(axis=1)[:, None]

        def times(vectors: Floats) -> Floats:
            return np.asarray(unfolding @ (unfolding.T @ vectors) - diagonal * vectors)

        basis = leading_span(times, len(scale), 2 * _STARTS, steps=_POWER_STEPS[0])
        values, turn = np.linalg.eigh(basis.T @ times(basis))
        mixes = np.maximum(values, 0)[:, None] ** 2 * rng.standard_normal((len(values), _STARTS))
        return np.hstack([scale * (basis @ turn @ mixes), 1 + rng.standard_normal((len(scale), _STARTS))])

    def _refit(self, mode: int) -> float:
        """Ridge regression for each level's bias and row of the factor. Returns its degrees of freedom."""
        others = sum(self.biases[k][self.levels[k]] for k in self.modes if k != mode)
        z = self._product(self._normalised(self.factors, mode), mode)
        z = np.column_stack([z, np.ones(len(z))])
        gram = np.stack([self.sums[mode] @ (z * column[:, None]) for column in z.T], axis=1)
        ridges = self.noise / np.append(self.variances, self.bias_variances[mode])
        inverse = np.linalg.inv(gram + np.diag(ridges))
        rows = np.matvec(inverse, self.sums[mode] @ (z * (self.targets - others)[:, None]))
        unsure, shares = np.linalg.diagonal(inverse), self.data.shares[mode]
        moments = shares @ (rows**2 + self.noise * unsure)
        self.factors[mode], self.biases[mode] = rows[:, :-1], rows[:, -1]
        self.variances = moments[:-1]
        self.bias_variances = self.bias_variances | {mode: moments[-1]}
        self.residuals = self.targets - others - np.vecdot(z, rows[self.levels[mode]])
        return float((1 - unsure * ridges).sum())

    def _normalised(self, factors: list[Floats], but: int) -> list[Floats]:
        """`factors`, with those of the other modes brought to mean square 1 in place."""
        for mode in self.modes:
            if mode != but:
                factors[mode] = factors[mode] / np.sqrt(self.data.shares[mode] @ factors[mode] ** 2 + _TINY)
        return factors

    def _product(self, factors: list[Floats], but: int | None = None) -> Floats:
        """(rows, components): the product of each row's factors, over every mode `but` one."""
        return np.asarray(math.prod(factors[k].take(self.levels[k], axis=0) for k in self.modes if k != but))
