"""Compressed sparse fibres (CSF): the observed tuples of levels as a tree, with one depth for each mode.

An array of shape (batch, fibres, width) holds a vector at each node of one depth. `contract` takes it a
depth up, by a mode product with a factor, and `expand` is its adjoint.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array

from convexmtl.core.arrays import Ints, Reals
from convexmtl.fast.linalg.jit import compiled
from convexmtl.fast.linalg.sparse_products import frozen

_COUNTED = 8  # possible tuples per cell up to which counting them is quicker than sorting


@dataclass(frozen=True, eq=False)
class Fibres:
    """The tuples along `modes`. `codes` gives each cell's, and `keys` each one's parent × `n_levels` + level.

    With `keys` None every parent has every level, observed or not, so that mode products are dense.
    """

    codes: Ints
    size: int = 1
    modes: tuple[int, ...] = ()
    n_levels: int = 1
    keys: Ints | None = None
    above: Fibres | None = None

    @classmethod
    def root(cls, n_cells: int) -> Fibres:
        return cls(np.zeros(n_cells, np.int64))

    def child(self, mode: int, levels: Ints, n_levels: int, *, fill: bool = True) -> Fibres:
        """One mode further down. `fill` adds the unobserved tuples of a first mode, or if they are under half."""
        flat, possible, modes = self.codes * n_levels + levels, self.size * n_levels, (*self.modes, mode)
        if fill and not self.modes:
            return Fibres(flat, possible, modes, n_levels, None, self)
        if possible <= _COUNTED * len(flat):
            present = np.bincount(flat, minlength=possible) > 0
            keys, codes = np.flatnonzero(present), (present.cumsum() - 1)[flat]
        else:
            keys, codes = np.unique(flat, return_inverse=True)
        if fill and possible <= 2 * len(keys):
            return Fibres(flat, possible, modes, n_levels, None, self)
        return Fibres(codes, len(keys), modes, n_levels, keys, self)

    @property
    def parent(self) -> Fibres:
        return self.above or self

    def ancestor(self, depth: int) -> Fibres:
        return self if len(self.modes) <= depth else self.parent.ancestor(depth)

    @property
    def complete(self) -> bool:
        """Whether every tuple of the grid is here."""
        return not self.modes or (self.keys is None and self.parent.complete)

    def levels(self) -> dict[int, Ints]:
        """Each tuple's level in each of the modes."""
        if not self.modes:
            return {}
        parents, own = self._edges
        return {mode: each[parents] for mode, each in self.parent.levels().items()} | {self.modes[-1]: own}

    def find(self, levels: Sequence[Ints] | dict[int, Ints], n_wanted: int) -> Ints:
        """The position of each wanted tuple, or −1 if it is not here. `levels` is indexed by mode."""
        if not self.modes:
            return np.zeros(n_wanted, np.int64)
        parents = self.parent.find(levels, n_wanted)
        flat = parents * self.n_levels + levels[self.modes[-1]]
        if self.keys is None:
            return np.where(parents >= 0, flat, -1)
        position = np.searchsorted(self.keys, flat).clip(max=self.size - 1)
        return np.where(self.keys[position] == flat, position, -1)

    @cached_property
    def runs(self) -> tuple[Ints, Ints]:
        """(starts, order): the cells of tuple i are order[starts[i] : starts[i + 1]]. A counting sort."""
        n_cells = len(self.codes)
        table = coo_array((np.ones(n_cells, bool), (self.codes, np.arange(n_cells))), (self.size, n_cells))
        by_tuple = table.tocsr()
        return by_tuple.indptr.astype(np.int64), by_tuple.indices.astype(np.int64)

    def contract(self, values: Reals, factor: Reals) -> Reals:
        """out[parent] = Σ factor[level] ⊗ values[tuple], over the parent's tuples."""
        shape = (len(values), self.parent.size, factor.shape[1] * values.shape[2])
        if self.keys is None:
            return (factor.T @ values.reshape(*shape[:2], self.n_levels, -1)).reshape(shape)
        out = np.zeros(shape, values.dtype)
        _contract(*self._edges, frozen(factor), np.ascontiguousarray(values), out)
        return out

    def expand(self, values: Reals, factor: Reals | None) -> Reals:
        """out[tuple] = factor[level] · values[parent]. A factor of None is the identity."""
        blocks = values.reshape(*values.shape[:2], self.n_levels if factor is None else factor.shape[1], -1)
        if factor is not None and self.keys is not None:
            out = np.zeros((len(values), self.size, blocks.shape[3]), values.dtype)
            _expand(*self._edges, frozen(factor), np.ascontiguousarray(values), out)
            return out
        everywhere = (blocks if factor is None else factor @ blocks).reshape(len(values), -1, blocks.shape[3])
        return everywhere if self.keys is None else everywhere.take(self.keys, axis=1)

    @cached_property
    def _edges(self) -> tuple[Ints, Ints]:
        """Each tuple's parent, and its last level."""
        return np.divmod(np.arange(self.size) if self.keys is None else self.keys, self.n_levels)


@compiled
def _contract(parents: Ints, levels: Ints, factor: Reals, values: Reals, out: Reals) -> None:
    """out[b, parents[k]] += factor[levels[k]] ⊗ values[b, k]."""
    width = values.shape[2]
    for b in range(len(values)):
        for k in range(len(parents)):
            row, given = factor[levels[k]], values[b, k]
            for a in range(len(row)):
                scale, total = row[a], out[b, parents[k], a * width : (a + 1) * width]
                for j in range(width):
                    total[j] += scale * given[j]


@compiled
def _expand(parents: Ints, levels: Ints, factor: Reals, values: Reals, out: Reals) -> None:
    """out[b, k] += Σ_a factor[levels[k], a] × block a of values[b, parents[k]]."""
    width = out.shape[2]
    for b in range(len(values)):
        for k in range(len(parents)):
            row, total = factor[levels[k]], out[b, k]
            for a in range(len(row)):
                scale, given = row[a], values[b, parents[k], a * width : (a + 1) * width]
                for j in range(width):
                    total[j] += scale * given[j]
