"""Z, the design matrix of some blocks, with its columns in the order of elimination: the border, then each family."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.effects.ordering import Grouping, Plan, Structure
from convexmtl.fast.linalg.block_diagonal import Blocks, starts
from convexmtl.fast.linalg.jit import compiled


@dataclass(frozen=True, eq=False)
class Family:
    """`span` of Z's columns, which are the block-diagonal `matrix` once the rows are in this `order`."""

    span: slice
    order: Ints
    matrix: Blocks


class Design:
    """The border is `dense`, which holds the unpenalised columns and the shared blocks, and then `sparse`.

    `firsts[b]` is where each level of block b begins in a vector of coefficients. `block_of` gives each
    coefficient's place in `chosen`, and len(chosen) for the unpenalised ones.
    """

    def __init__(self, structure: Structure, plan: Plan, flat: Floats) -> None:
        self.structure, self.n_flat, self.size = structure, flat.shape[1], flat.shape[1]
        self.firsts: dict[int, Ints] = {}
        shared = [b for b in plan.border if structure.groupings[b] is structure.whole]
        grouped = [b for b in plan.border if b not in shared]
        for b in (*shared, *grouped):
            n_levels, width = len(structure.groupings[b].seen), structure.blocks[b].width
            self.firsts[b] = self.size + width * np.arange(n_levels)
            self.size += n_levels * width
        self.dense, self.n_border = np.hstack([flat, *map(self._columns, shared)]), self.size
        self.sparse = self._sparse(grouped) if grouped else None
        self.families = [self._family(head, members) for head, members in plan.families]
        self.chosen = sorted(self.firsts)
        self.block_of = np.full(self.size, len(self.chosen))
        for k, b in enumerate(self.chosen):
            self.block_of[self.positions(b)] = k

    def positions(self, block: int) -> Ints:
        """Of a block's coefficients: (levels with rows, columns)."""
        return self.firsts[block][:, None] + np.arange(self.structure.blocks[block].width)

    def border_times(self, coefficients: Floats) -> Floats:
        n_dense = self.dense.shape[1]
        z = self.dense @ coefficients[:n_dense]
        if self.sparse is not None:
            z += self.sparse @ coefficients[n_dense : self.n_border]
        return z

    def times(self, coefficients: Floats) -> Floats:
        z = self.border_times(coefficients)
        for family in self.families:
            z[family.order] += family.matrix.times(coefficients[family.span])
        return z

    def border_transposed_times(self, v: Floats) -> Floats:
        dense = self.dense.T @ v
        return dense if self.sparse is None else np.concatenate([dense, self.sparse.T @ v])

    def transposed_times(self, v: Floats) -> Floats:
        local = (family.matrix.transposed_times(v[family.order]) for family in self.families)
        return np.concatenate([self.border_transposed_times(v), *local])

    def _columns(self, block: int) -> Floats:
        columns = self.structure.blocks[block].columns
        return np.ones((self.structure.n_rows, 1)) if columns is None else columns

    def _sparse(self, blocks: list[int]) -> csr_array:
        values, n_dense = np.hstack([self._columns(b) for b in blocks]), self.dense.shape[1]
        at = np.hstack([(self.positions(b) - n_dense)[self.structure.groupings[b].levels] for b in blocks])
        rows = np.arange(len(values) + 1) * values.shape[1]
        return csr_array((values.ravel(), at.ravel(), rows), (len(values), self.n_border - n_dense))

    def _family(self, head: Grouping, members: tuple[int, ...]) -> Family:
        """Offsets come first: they are the likeliest to dwarf the noise, and then touch one row of R."""
        structure, widths, slots = self.structure, np.zeros(len(head.seen), np.int64), {}
        for b in sorted(members, key=lambda b: structure.blocks[b].columns is not None):
            parents = structure.parents(structure.groupings[b], head)
            assert parents is not None
            slots[b] = parents, _allot(parents, structure.blocks[b].width, widths)
        matrix = Blocks(np.zeros(widths @ head.counts), starts(head.counts), starts(widths))
        for b, (parents, slot) in slots.items():
            self.firsts[b] = self.size + matrix.columns[parents] + slot
            rows = head.order, structure.groupings[b].levels, self._columns(b)
            _pack(*rows, slot, matrix.rows, widths, matrix.values)
        first, self.size = self.size, self.size + int(matrix.columns[-1])
        return Family(slice(first, self.size), head.order, matrix)


@compiled
def _allot(parents: Ints, width: int, used: Ints) -> Ints:
    """Give each level the next `width` columns of its parent."""
    slots = np.empty(len(parents), np.int64)
    for level, parent in enumerate(parents):
        slots[level] = used[parent]
        used[parent] += width
    return slots


@compiled
def _pack(
    order: Ints, levels: Ints, columns: Floats, slots: Ints, rows: Ints, widths: Ints, out: Floats
) -> None:
    at = 0
    for t in range(len(widths)):
        for i in order[rows[t] : rows[t + 1]]:
            target = out[at + slots[levels[i]] :]
            for j in range(columns.shape[1]):
                target[j] = columns[i, j]
            at += widths[t]
