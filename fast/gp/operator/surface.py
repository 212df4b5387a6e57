"""Functions on the grid, held as the cores of a covariance's terms."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.gp import Points
from convexmtl.fast.gp.operator.entries import Cells, Entries
from convexmtl.fast.gp.operator.faces import Face
from convexmtl.fast.gp.operator.fibres import Fibres
from convexmtl.fast.linalg.sparse_products import frozen, gather_each

_BLOCK = 2**16  # entries evaluated at a time, which bounds the memory of their fibres


@dataclass(frozen=True, eq=False)
class FaceProduct:
    """left rightᵀ, on the face's unfolding. `left` and `cores` have a first axis that runs over a batch."""

    face: Face
    cores: list[Reals]
    right: Reals

    @cached_property
    def left(self) -> Reals:
        return self.left_at(self.face.unfolding.rows)

    @property
    def modes(self) -> set[int]:
        """Those along which the functions vary."""
        return {*self.face.unfolding.rows.modes, *self.face.unfolding.cols.modes}

    def left_at(self, fibres: Fibres) -> Reals:
        chains = zip(self.face.chains.values(), self.cores, strict=True)
        return reduce(np.add, (chain.expand(cores, fibres) for chain, cores in chains))

    def halves(self, pair: tuple[int, int]) -> tuple[Reals, Reals]:
        """(L, R), a row for each level of the two modes, with L Rᵀ the first function. No other mode may vary."""
        unfolding, shape = self.face.unfolding, self.face.shape
        found = {unfolding.rows.modes: self.left[0], unfolding.cols.modes: self.right}
        first, second = (
            found[mode,] if (mode,) in found else found[()].repeat(shape[mode], axis=0) for mode in pair
        )
        return first, second

    def add_at(self, points: Points, wanted: Cells, out: Floats) -> None:
        rows, cols = self.face.unfolding.rows, self.face.unfolding.cols
        if rows.complete:
            left, first = self.left, rows.find(wanted.levels, len(wanted))
        else:
            left, first = self.left_at(wanted.fibres(rows.modes)), wanted.fibres(rows.modes).codes
        right, second, factor = self.right, cols.find(wanted.levels, len(wanted)), self.face.right
        if factor.project and points[0].ndim == 2:
            right = np.zeros((len(wanted), factor.width), left.dtype)
            right[:, : len(factor.units)] = factor.project(points[0]) / factor.units
        out += gather_each(first, second, frozen(left), frozen(right))


@dataclass(frozen=True, eq=False)
class Surfaces:
    """A batch of functions: a sum of `products`, plus `cells`, which is 0 wherever nothing is observed."""

    entries: Entries
    size: int
    products: list[FaceProduct]
    cells: Reals | None

    def add_observed(self, out: Reals) -> Reals:
        """Add the whitened values at the observations to `out`, and return it."""
        shape = (self.size, len(self.entries.cells))
        values = np.zeros(shape, out.dtype) if self.cells is None else self.cells.copy()
        for product in self.products:
            unfolding = product.face.unfolding
            unfolding.add_product(product.left_at(unfolding.rows), product.right, values)
        out += self.entries.repeat(values)
        return out

    def at(self, points: Points) -> Floats:
        """The (batch, points) values. Each is summed in the same order, whatever the other points."""
        out = np.zeros((self.size, len(points[0])))
        for start in range(0, out.shape[1], _BLOCK):
            run = slice(start, start + _BLOCK)
            some = [each[run] for each in points]
            levels = [each if each.ndim == 1 else np.arange(len(each)) for each in some]
            wanted = Cells(levels, self.entries.shape, fill=False)
            for product in self.products:
                product.add_at(some, wanted, out[:, run])
            if self.cells is not None:
                cell = self.entries.find(levels)
                out[:, run] += np.where(cell >= 0, self.cells[:, cell], 0)
        return out
