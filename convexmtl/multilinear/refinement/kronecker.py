"""A term of the model's covariance: a Kronecker product of one measured kernel for each mode."""

from dataclasses import dataclass, field

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.refinement.products import blocks, khatri_rao


@dataclass(frozen=True, eq=False)
class Kronecker:
    """f(x, t) = (x F ⊗ U_k[t_k] for k in `factors`) C · b[t_k for k in `per`], with b standard normal.

    The kernel is the identity along the task modes in `per`, U_k U_kᵀ along those in `factors`, and constant
    along the others. `features` is F, of shape (columns of x, r); with None the term ignores x. `core` is C,
    and None for the identity. Each U_k ends with a row for a new label, which level −1 picks.

    The factors are themselves estimates. `doubts` holds what that adds to the variance of f, for each mode and
    level, per unit of ‖x F‖².
    """

    name: str
    per: tuple[int, ...] = ()
    features: Floats | None = None
    factors: dict[int, Floats] = field(default_factory=dict)
    core: Floats | None = None
    doubts: dict[int, Floats] = field(default_factory=dict)

    def columns(self, x: Floats | None, tasks: Ints) -> Floats:
        """What multiplies b in each row: (rows, entries of b)."""
        if self.core is None:
            return khatri_rao(self._embed(x, tasks))
        columns = np.empty((len(tasks), self.core.shape[1]))
        for rows in blocks(len(tasks), len(self.core)):
            first, *others = self._embed(None if x is None else x[rows], tasks[rows])
            if others and columns.shape[1] < first.shape[1]:  # the narrower way round
                halfway = first @ self.core.reshape(first.shape[1], -1)
                rest = khatri_rao(others)
                columns[rows] = np.einsum("na,nam->nm", rest, halfway.reshape(*rest.shape, -1))
            else:
                columns[rows] = khatri_rao([first, *others]) @ self.core
        return columns

    def doubt(self, x: Floats | None, tasks: Ints) -> Floats:
        """The variance to add to that which the posterior of b gives."""
        total = sum((each[tasks[:, mode]] for mode, each in self.doubts.items()), np.zeros(len(tasks)))
        return total if self.features is None else total * np.square(x @ self.features).sum(axis=1)

    def _embed(self, x: Floats | None, tasks: Ints) -> list[Floats]:
        levels = [factor[tasks[:, mode]] for mode, factor in self.factors.items()]
        return levels if self.features is None else [x @ self.features, *levels]
