"""Functions on the grid, held in factors."""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Reals
from convexmtl.fast.gp import loops
from convexmtl.fast.gp.entries import Entries


@dataclass(frozen=True)
class Product:
    """left rightᵀ, whose rows are the levels of `axis`. `left` has a first axis that runs over a batch."""

    axis: int
    left: Reals
    right: Reals

    def to_array(self) -> Reals:
        """The (batch, rows, columns) values on the whole grid."""
        return (self.left @ self.right.T).swapaxes(1, 1 + self.axis)


@dataclass(frozen=True)
class Surfaces:
    """A batch of functions: a sum of `products`, plus `cells`, which is 0 wherever nothing is observed."""

    entries: Entries
    size: int
    products: list[Product]
    cells: Reals | None

    def add_observed(self, out: Reals) -> Reals:
        """Add the values at the observed entries to `out`, and return it."""
        distinct = self.entries.distinct
        values = np.zeros((self.size, len(distinct)), out.dtype) if self.cells is None else self.cells.copy()
        for product in self.products:
            distinct.add_product(product.left, product.right, product.axis, values)
        out += self.entries.repeat(values)
        return out

    def at(self, rows: Ints, cols: Ints) -> Floats:
        out = np.zeros((self.size, len(rows)))
        levels = np.array([rows, cols])  # one layout, so that the loop is compiled once
        for product in self.products:
            loops.gather_each(
                levels[product.axis], levels[1 - product.axis], product.left, product.right, out
            )
        if self.cells is not None:
            cell = self.entries.find(rows, cols)
            out += np.where(cell >= 0, self.cells[:, cell], 0)
        return out
