"""A term of the model's covariance: a Kronecker product of one measured kernel for each mode."""

from dataclasses import dataclass, field

import numpy as np

from convexmtl.core.arrays import Floats, Ints, unfold
from convexmtl.multilinear.refinement.products import blocks, khatri_rao


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """What the uncertainty of the factors adds to Var f, where f has the mean square `size` per unit of ‖x F‖².

    A level leaves the share ρ = `shares`[mode][level] of that in doubt, and every row the share `common`. Then

        Var f = size (1 − Π (1 − ρ))

    Where the mean `core` and each level's `covariances` C are kept, the part of this that is of first order in C is
    the exact Σ hᵀ C h, for the core h contracted with the other modes. That is greater for a task with no rows.
    """

    size: float
    common: float
    shares: dict[int, Floats]
    core: Floats | None = None
    covariances: dict[int, Floats] = field(default_factory=dict)

    def by_shares(self, tasks: Ints) -> Floats:
        none, one = np.full(len(tasks), 1 - self.common), np.zeros(len(tasks))
        for mode, shares in self.shares.items():
            share = shares[tasks[:, mode]]
            none, one = none * (1 - share), one * (1 - share) + none * share
        return np.asarray(self.size * (1 - none - (self.core is not None) * one).clip(0))

    def first_order(self, embeddings: list[Floats], tasks: Ints) -> Floats:
        assert self.core is not None
        total, first = np.zeros(len(tasks)), len(embeddings) - len(self.covariances)
        for axis, (mode, covariances) in enumerate(self.covariances.items(), first):
            h = khatri_rao(embeddings[:axis] + embeddings[axis + 1 :]) @ unfold(self.core, axis).T
            total += np.vecdot(np.matvec(covariances[tasks[:, mode]], h), h)
        return total


@dataclass(frozen=True, eq=False)
class Kronecker:
    """f(x, t) = (x F ⊗ U_k[t_k] for k in `factors`) C · b[t_k for k in `per`], with b standard normal.

    The kernel is the identity along the task modes in `per`, U_k U_kᵀ along those in `factors`, and constant
    along the others. `features` is F, of shape (columns of x, r); with None the term ignores x. `core` is C,
    and None for the identity. Each U_k ends with a row for a new label, which level −1 picks.

    The factors are themselves estimates, with this `uncertainty`. In `name`, {k} stands for task mode k.
    """

    name: str
    per: tuple[int, ...] = ()
    features: Floats | None = None
    factors: dict[int, Floats] = field(default_factory=dict)
    core: Floats | None = None
    uncertainty: Uncertainty | None = None

    def columns(self, x: Floats | None, tasks: Ints) -> Floats:
        """What multiplies b in each row: (rows, entries of b)."""
        if self.core is None:
            return khatri_rao(self._embed(x, tasks))
        columns = np.empty((len(tasks), self.core.shape[1]))
        for rows in blocks(len(tasks), len(self.core)):
            first, *others = self._embed(x, tasks, rows)
            if others and columns.shape[1] < first.shape[1]:  # the narrower way round
                halfway = first @ self.core.reshape(first.shape[1], -1)
                rest = khatri_rao(others)
                columns[rows] = np.einsum("na,nam->nm", rest, halfway.reshape(*rest.shape, -1))
            else:
                columns[rows] = khatri_rao([first, *others]) @ self.core
        return columns

    def doubt(self, x: Floats | None, tasks: Ints) -> Floats:
        """The variance to add to that which the posterior of b gives."""
        if self.uncertainty is None:
            return np.zeros(len(tasks))
        doubts = self.uncertainty.by_shares(tasks)
        if x is not None and self.features is not None:
            doubts *= np.square(x @ self.features).sum(axis=1)
        if self.uncertainty.core is not None:
            for rows in blocks(len(tasks), self.uncertainty.core.size):
                doubts[rows] += self.uncertainty.first_order(self._embed(x, tasks, rows), tasks[rows])
        return doubts

    def _embed(self, x: Floats | None, tasks: Ints, rows: slice = slice(None)) -> list[Floats]:
        levels = [factor[tasks[rows, mode]] for mode, factor in self.factors.items()]
        return levels if x is None or self.features is None else [x[rows] @ self.features, *levels]
