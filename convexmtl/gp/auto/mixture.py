"""The default covariance: Σ weights[a, b, …] A_a ⊗ B_b ⊗ …, with one block or the identity for each mode."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term
from convexmtl.fast.gp import Subspace, System
from convexmtl.gp.auto.level_noise import NoiseFactors, precisions
from convexmtl.gp.auto.parafac import COMPONENTS, Parafac
from convexmtl.gp.blocks.relevance import CONSTANT, LevelFeatures
from convexmtl.gp.observations import Observations

IDENTITY = "identity"

type Name = tuple[str, ...]  # of a term: its kernel along each mode
type Weights = dict[Name, float]


class TermModes(NamedTuple):
    """The modes whose kernel is the identity, and the one or two with features. The rest are constant.

    Terms with the same roles are evaluated together, at about the cost of one.
    """

    own: tuple[int, ...]
    shared: tuple[int, ...]

    @classmethod
    def of(cls, name: Name) -> TermModes:
        """A main effect joins the terms of the first pair that has its mode, as the constant is a feature."""
        varying = [mode for mode, kernel in enumerate(name) if kernel != CONSTANT]
        spare = [mode for mode in range(len(name)) if mode not in varying][: max(2 - len(varying), 0)]
        own = tuple(mode for mode in varying if name[mode] == IDENTITY)
        return cls(own, tuple(sorted({*varying, *spare} - {*own})))


@dataclass(frozen=True)
class Mixture:
    """("identity", "constant") is a bias per row, and ("identity", "side") a slope per row on the columns' table.

    The identity along every task mode is an offset per cell, which only repeats tell from the noise. A row's
    noise is `noise` times the `factors` of its levels, over its weight.
    """

    features: tuple[LevelFeatures, ...]
    weights: Weights
    noise: float
    cell: Name
    factors: NoiseFactors = field(default_factory=dict)
    parafac: Parafac | None = None

    @property
    def unexplained(self) -> float:
        """The variance that a new cell has however well its levels are known."""
        return self.noise + self.weights.get(self.cell, 0.0)

    def without(self, blocks: Collection[str], mode: int) -> Mixture:
        """Less these blocks of one mode. The biases that they explained go to that mode's identity."""
        kept, variances = self.features[mode].without(blocks), self.variances()
        weights = {name: weight for name, weight in self.weights.items() if name[mode] not in blocks}
        explained = sum(variances.get(self.main_effect(mode, block), 0.0) for block in blocks)
        bias = self.main_effect(mode, IDENTITY)
        weights[bias] = weights.get(bias, 0.0) + explained
        return replace(
            self, features=(*self.features[:mode], kept, *self.features[mode + 1 :]), weights=weights
        )

    def main_effect(self, mode: int, kernel: str) -> Name:
        return term_name(len(self.features), {mode: kernel})

    def scaled(self, scale: float) -> Mixture:
        weights = {name: scale * weight for name, weight in self.weights.items()}
        return replace(self, weights=weights, noise=scale * self.noise)

    def with_noise(self, noise: float) -> Mixture:
        """With this noise, and the difference made up by the cells' own term as far as it can be."""
        return replace(
            self, weights=self.weights | {self.cell: max(self.unexplained - noise, 0)}, noise=noise
        )

    def system(self, data: Observations, subspace: Subspace | None = None) -> System:
        return System(
            data.entries.weighted(precisions(data, self.factors)), self.terms(), self.noise, subspace
        )

    def variances(self) -> Weights:
        """The prior variance that each term adds to a typical observation."""
        sizes = [dict(zip(each.names, each.shares @ each.variances(), strict=True)) for each in self.features]
        return {
            name: float(
                weight * math.prod(size.get(kernel, 1) for size, kernel in zip(sizes, name, strict=True))
            )
            for name, weight in self.weights.items()
            if weight
        }

    def slot(self, name: Name) -> tuple[TermModes, tuple[int, ...]]:
        """Where a term's weight stands in `tables`."""
        roles = TermModes.of(name)
        return roles, tuple(self.features[mode].names.index(name[mode]) for mode in roles.shared)

    @cached_property
    def tables(self) -> dict[TermModes, Floats]:
        """The weights, with an axis over the blocks of each shared mode."""
        tables: dict[TermModes, Floats] = {}
        for name, weight in self.weights.items():
            if weight and COMPONENTS not in name:
                roles, slot = self.slot(name)
                if roles not in tables:
                    tables[roles] = np.zeros([len(self.features[mode].names) for mode in roles.shared])
                tables[roles][slot] = weight
        return tables

    def terms(self) -> list[Term]:
        terms = [term for roles in self.tables for term in self.terms_of(roles)]
        for name, weight in self.weights.items():
            if self.parafac and weight and COMPONENTS in name:
                terms += self.parafac.tangent(name.index(IDENTITY), weight, self._constants)
        return terms

    def terms_of(self, roles: TermModes) -> Iterator[Term]:
        """One Kronecker product for each block of the second shared mode, or one in all if there is none."""
        table, kernels = self.tables[roles], list[Kernel](self._constants)
        for mode in roles.own:
            kernels[mode] = Diagonal.identity(len(kernels[mode]))
        if not roles.shared:
            kernels[roles.own[0]] = Diagonal.identity(len(kernels[roles.own[0]]), float(table))
            yield tuple(kernels)
        for block, weights in enumerate(table.reshape(len(table), -1).T if roles.shared else ()):
            if weights.any():
                for mode, by_block in zip(
                    roles.shared, (weights, np.eye(table.shape[-1])[block]), strict=False
                ):
                    each = self.features[mode]
                    kernels[mode] = each.kernel.reweighted(each.kernel.weights * by_block[each.blocks])
                yield tuple(kernels)

    @cached_property
    def _constants(self) -> Sequence[LowRank]:
        return [LowRank.constant(len(each.shares)) for each in self.features]


def term_name(n_modes: int, kernels: dict[int, str]) -> Name:
    """The term with these kernels, and the constant along the other modes."""
    return tuple(kernels.get(mode, CONSTANT) for mode in range(n_modes))
