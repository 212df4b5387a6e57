"""Where the observations are, and how precise."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Reals, Shape
from convexmtl.fast.gp.operator.fibres import Fibres
from convexmtl.fast.gp.operator.unfolding import Unfolding

type Modes = tuple[int, ...]


class Cells:
    """Cells of a grid, by their level in each mode. Their fibres and unfoldings are built once."""

    def __init__(self, levels: Sequence[Ints], shape: Shape, *, fill: bool = True) -> None:
        self.levels, self.shape, self._fill = [np.ascontiguousarray(each) for each in levels], shape, fill
        self.modes = tuple(range(len(shape)))
        self._fibres: dict[Modes, Fibres] = {(): Fibres.root(len(self))}
        self._unfoldings: dict[tuple[Modes, Modes], Unfolding] = {}

    def __len__(self) -> int:
        return len(self.levels[0])

    def fibres(self, modes: Modes) -> Fibres:
        if modes not in self._fibres:
            last, parent = modes[-1], self.fibres(modes[:-1])
            self._fibres[modes] = parent.child(last, self.levels[last], self.shape[last], fill=self._fill)
        return self._fibres[modes]

    def unfolding(self, rows: Modes, cols: Modes) -> Unfolding:
        if (rows, cols) not in self._unfoldings:
            self._unfoldings[rows, cols] = Unfolding(self.fibres(rows), self.fibres(cols))
        return self._unfoldings[rows, cols]

    def others(self, mode: int) -> Modes:
        return self.modes[:mode] + self.modes[mode + 1 :]


class Entries:
    """Observations of the distinct `cells`. One of precision w has the variance noise / w.

    Vectors over the observations are whitened: they are in units of each one's own noise, so multiplied by
    `roots` = √w. Kernels then visit each cell once, however often it repeats.
    """

    def __init__(self, levels: Sequence[Ints], shape: Shape) -> None:
        self.cells = Cells(levels, shape)
        self.levels, self.shape = self.cells.levels, shape
        self.roots: Floats | None = None
        self.cell_of: Ints | None = None  # None if no cell repeats
        if all(np.bincount(each).max(initial=0) > 1 for each in self.levels) and self._tree.size < len(self):
            self.cells, self.cell_of = Cells([*self._tree.levels().values()], shape), self._tree.codes

    def __len__(self) -> int:
        return len(self.levels[0])

    def weighted(self, precisions: Floats) -> Self:
        other = copy.copy(self)
        other.roots = None if (precisions == 1).all() else np.sqrt(precisions)
        return other

    def whiten(self, values: Reals) -> Reals:
        return values if self.roots is None else np.multiply(values, self.roots, dtype=values.dtype)

    def unwhiten(self, values: Reals) -> Reals:
        return values if self.roots is None else values / self.roots

    def merge(self, values: Reals) -> Reals:
        """Σ √w values, over each cell's observations."""
        values = self.whiten(values)
        if self.cell_of is None:
            return values
        return np.array([np.bincount(self.cell_of, each) for each in values], values.dtype)

    def repeat(self, values: Reals) -> Reals:
        """The adjoint of `merge`: each observation's √w times its cell's value."""
        return self.whiten(values if self.cell_of is None else values.take(self.cell_of, axis=1))

    def totals(self) -> Floats:
        """Σ w for each cell."""
        return np.asarray(self.merge(self.whiten(np.ones((1, len(self)))))[0])

    def find(self, levels: Sequence[Ints]) -> Ints:
        """The position in `cells` of each given entry, or −1 if it is not observed."""
        found = self._tree.find(levels, len(levels[0]))
        if self.cell_of is None:
            return np.where(found >= 0, self._tree.runs[1][found], -1)
        return found

    @cached_property
    def _tree(self) -> Fibres:
        return Cells(self.levels, self.shape, fill=False).fibres(self.cells.modes)
