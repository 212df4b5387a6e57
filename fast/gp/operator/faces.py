"""The vec trick over any number of modes: (A ⊗ … ⊗ Z) v is a chain of mode products with S.

A term is Σ over groups of Φ diag(variances) Φᵀ. Its diagonal kernels make the groups, and Φ is the
Khatri-Rao product of its low-rank factors. Φᵀ v is a small *core* for each group. The first product, with the
`right` factor, and the last are the only passes over the cells: terms that share them make one *face*.
A dense kernel is applied whole, in one direction, and its axis of the core runs over its levels.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Reals
from convexmtl.fast.gp.kernel_algebra import root
from convexmtl.fast.gp.operator.fibres import Fibres
from convexmtl.fast.gp.operator.unfolding import Unfolding
from convexmtl.fast.linalg.sparse_products import padded
from convexmtl.fast.linalg.threads import each

_STRIP = 128  # columns of a dense kernel that stay in the cache


@dataclass(eq=False)
class Factor:
    """A low-rank kernel's factor or a `dense` kernel, divided by `units` so that float32 can hold it."""

    matrix: Reals
    units: Reals
    dense: bool
    project: Callable[[Reals], Reals] | None = None  # from new rows of features to the factor's rows

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def root(self) -> Reals:
        return root(self.matrix.astype(np.float64)).astype(self.matrix.dtype) if self.dense else self.matrix

    @cached_property
    def strips(self) -> list[Reals]:
        return [padded(self.matrix[:, start : start + _STRIP]) for start in range(0, self.width, _STRIP)]


@dataclass(eq=False)
class Chain:
    """The terms of a face that differ only in their weights. Cores have the shape (batch, *`shape`).

    `groups` are the tuples along the diagonal modes, and `factors` belong to the face's remaining modes.
    """

    groups: Fibres
    factors: list[Factor]
    shape: tuple[int, ...]  # groups, each factor's width, the right factor's width
    variances: Reals

    def contract(self, half: Reals, fibres: Fibres) -> Reals:
        """From S right to the cores Φᵀ v."""
        for factor in reversed(self.factors):
            half, fibres = fibres.contract(half, factor.matrix), fibres.parent
        return half.reshape(-1, *self.shape)

    def expand(self, cores: Reals, fibres: Fibres) -> Reals:
        """From cores to a row for each of `fibres`, which may be those of other cells."""
        depth = len(self.groups.modes)
        values, groups = cores.reshape(len(cores), self.groups.size, -1), fibres.ancestor(depth)
        if depth and groups is not self.groups:
            found = self.groups.find(groups.levels(), groups.size)
            values = values.take(found, axis=1) * (found >= 0)[:, None]
        for below, factor in enumerate(self.factors, depth + 1):
            values = fibres.ancestor(below).expand(values, None if factor.dense else factor.matrix)
        return values

    def draw(self, rng: np.random.Generator) -> Reals:
        """One core from the prior."""
        core = rng.standard_normal((1, *self.shape), np.float32).astype(self.variances.dtype, copy=False)
        core *= np.sqrt(self.variances)
        for axis, factor in enumerate(self.factors, 2):
            if factor.dense:
                core = np.moveaxis(np.tensordot(factor.root, core, (1, axis)), 0, axis)
        return np.ascontiguousarray(core)


@dataclass(eq=False)
class Face:
    shape: tuple[int, ...]  # of the grid
    unfolding: Unfolding
    right: Factor
    chains: dict[tuple[Factor, ...], Chain] = field(default_factory=dict)

    def project(self, values: Reals) -> list[Reals]:
        """Φᵀ v for each chain."""
        unfolding, (first, *others) = self.unfolding, self.chains.values()
        if not self.right.dense:
            half = unfolding.times(values, self.right.matrix)
        elif (
            not (others or unfolding.dense)
            and len(unfolding.rows.modes) == sum(f.dense for f in first.factors) == 1
        ):
            return [self._dense_times_sparse(first.factors[0], values)]
        else:
            half = unfolding.to_array(values)
        return [chain.contract(half, unfolding.rows) for chain in self.chains.values()]

    def _dense_times_sparse(self, kernel: Factor, values: Reals) -> Reals:
        """A S as (Sᵀ A)ᵀ, in which S can stay sparse."""
        out = np.empty((len(values), kernel.width, self.right.width), values.dtype)

        def strip(k: int) -> None:
            part = out[:, k * _STRIP : (k + 1) * _STRIP]
            turned = self.unfolding.transposed.times(values, kernel.strips[k])
            part[:] = turned[:, :, : part.shape[1]].swapaxes(1, 2)

        each(strip, range(len(kernel.strips)))
        return out[:, None]
