"""Variational Bayes for f_i = G ×_0 e_0i ×_1 e_1i …, with a standard normal core G and factors as in `factor`.

The posterior is a product over the core's entries and the factors. With M_k = E[e_k e_kᵀ], N_k = E[e_k] E[e_k]ᵀ,
each a mean over the rows, and τ the rows' total precision, a sweep is:

1. Parameter expansion. In each mode, change basis so that the core is white and M_k is diagonal. The fit stays,
   and the priors of core and factors move at once to where EM would crawl. Directions that died are dropped.
2. The core: a ridge regression on ⊗_k E[e_k], with the precision I + τ (⊗ M_k − ⊗ N_k) as its ridge.
3. Each factor, and its prior.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats, Ints, Shape, unfold
from convexmtl.multilinear.refinement.factor import ModeFactor, Regression, newton_step
from convexmtl.multilinear.refinement.products import (
    Selection,
    blocks,
    khatri_rao,
    mode_product,
    mode_products,
    outer,
)

# The share of each prior that is spread evenly over its directions. Mean-field posteriors are too sure that a weak
# direction is absent, and tasks with no rows suffer more from one too few than from one too many.
_EVEN = 0.4
_DEAD = 0.01  # a direction's χ², per parameter, below which it is dropped
_CHANCE, _CLEAR = 2.0, 20.0  # the χ² per parameter that noise alone reaches, and ten times that
_KEPT_NUMBERS = 2**23  # of Khatri-Rao products, kept between the steps of CG


class Tucker:
    """`fitted` is E[f] on every row, and `doubt` the mean of Var f. Rows of weight 0 are only predicted."""

    def __init__(self, factors: Sequence[ModeFactor], weights: Floats, variance: float) -> None:
        """Start from the spans of the factors' means, with a prior that gives f this `variance`."""
        self.factors, self.weights = factors, weights
        for factor in factors:
            values, vectors = np.linalg.eigh(factor.gram)
            alive = values > 1e-10 * values[-1]
            factor.transform(vectors[:, alive] / np.sqrt(values[alive]))
        self.core, self.variances = np.zeros(self.ranks), np.ones(self.ranks)
        factors[0].transform(np.sqrt(variance / max(self.core.size, 1)) * np.eye(factors[0].rank))
        self.fitted, self.doubt = np.zeros(len(weights)), 0.0

    @property
    def ranks(self) -> Shape:
        return tuple(factor.rank for factor in self.factors)

    def weigh(self, weights: Floats) -> None:
        self.weights = weights
        for factor in self.factors:
            factor.weigh(weights)

    def sweep(self, y: Floats, noise: float, *, learn: bool) -> None:
        """Without `learn`, the priors stay as they are and no direction is dropped."""
        if self.core.any():
            self._expand()
            if learn:
                self._keep([each > _DEAD for each in self._strengths(noise)])
        if not self.core.size:
            self.fitted, self.doubt = np.zeros(len(y)), 0.0
            return
        sizes = outer([np.diag(each.second) for each in self.factors])
        self.variances = 1 / (1 + self.weights.sum() / noise * sizes)
        if self.core.ndim > 2 or not self.core.any():  # a matrix's factors can make any step of its core
            self._update_core(y, noise)
        for mode, factor in enumerate(self.factors):
            second, first = self.moments(mode)
            partners = partial(self._partners, mode)
            factor.update(Regression(y, self.weights, noise, partners, second, second - first), learn=learn)
        self.fitted = np.concatenate(
            [np.einsum("an,na->n", h, factor.at(rows)) for rows, h in partners(np.eye(factor.rank), None)]
        )
        self.doubt = float(np.sum(second * factor.second) - np.sum(first * factor.gram))

    def trim(self, noise: float) -> bool:
        """Drop the directions that noise could explain, in each mode whose others all stand far above them.

        Where the strengths tail off smoothly, as in ratings, the weak ones are real, and stay. True if any went.
        """
        self._expand()
        size, strengths = self.core.size, self._strengths(noise)
        gaps = [
            (each > _CLEAR).any() and not ((each > _CHANCE) & (each <= _CLEAR)).any() for each in strengths
        ]
        self._keep([each > _CHANCE * gap for each, gap in zip(strengths, gaps, strict=True)])
        return self.core.size < size

    def firm_ranks(self, noise: float) -> Shape:
        """Counting only the directions that noise could not explain."""
        return tuple(int(np.count_nonzero(each > _CHANCE)) for each in self._strengths(noise))

    def moments(self, mode: int) -> tuple[Floats, Floats]:
        """E[h hᵀ] and E[h] E[h]ᵀ, as means over the rows, for the partner h of this mode's factor."""
        seconds, grams = [each.second for each in self.factors], [each.gram for each in self.factors]
        second, first = (
            unfold(mode_products(self.core, each, mode), mode) @ unfold(self.core, mode).T
            for each in (seconds, grams)
        )
        sizes = outer([np.diag(each) for k, each in enumerate(seconds) if k != mode]).ravel()
        return second + np.diag(unfold(self.variances, mode) @ sizes), first

    def ridge(self, cores: Floats, noise: float) -> Floats:
        """(I + τ (⊗ M_k − ⊗ N_k)) core. Axes after the core's own hold further cores."""
        seconds, grams = [each.second for each in self.factors], [each.gram for each in self.factors]
        doubt = mode_products(cores, seconds) - mode_products(cores, grams)
        return np.asarray(cores + self.weights.sum() / noise * doubt)

    def _others(self, mode: int, rows: Ints | None = None) -> Iterator[tuple[Selection, Floats]]:
        """The Kronecker product of the embeddings of all other modes, for blocks of `rows`, or of all in order."""
        rank = self.core.shape[mode]
        for block in blocks(len(self.weights), rank + self.core.size // rank):
            chosen = block if rows is None else rows[block]
            yield chosen, khatri_rao([each.at(chosen) for k, each in enumerate(self.factors) if k != mode])

    def _partners(self, mode: int, basis: Floats, rows: Ints | None) -> Iterator[tuple[Selection, Floats]]:
        core = basis.T @ unfold(self.core, mode)
        return ((chosen, core @ others.T) for chosen, others in self._others(mode, rows))

    def _update_core(self, y: Floats, noise: float) -> None:
        def embeddings() -> Iterator[tuple[Selection, Floats, Floats]]:
            return ((rows, self.factors[0].at(rows), others) for rows, others in self._others(0))

        precisions = self.weights / noise
        kept = list(embeddings()) if len(y) * self.core[0].size <= _KEPT_NUMBERS else None

        def gradient(core: Floats, y: Floats | None = None) -> Floats:
            total, unfolded = self.ridge(core, noise), unfold(core, 0)
            for rows, first, others in kept or embeddings():
                errors = np.vecdot(others @ unfolded.T, first) - (0.0 if y is None else y[rows])
                total += ((first.T * (precisions[rows] * errors)) @ others).reshape(core.shape)
            return total

        self.core = self.core - newton_step(gradient, gradient(self.core, y), self.variances)

    def _expand(self) -> None:
        for mode, factor in enumerate(self.factors):
            core = unfold(self.core, mode)
            scatter = core @ core.T + np.diag(unfold(self.variances, mode).sum(axis=1))
            root = np.linalg.cholesky(scatter / core.shape[1])
            basis = root @ np.linalg.eigh(root.T @ factor.second @ root)[1][:, ::-1]
            inverse = np.linalg.inv(basis)
            factor.transform(basis)
            factor.prior += _EVEN * (
                np.trace(factor.prior) / factor.rank * np.eye(factor.rank) - factor.prior
            )
            self.core = mode_product(self.core, inverse, mode)
            self.variances = mode_product(self.variances, inverse**2, mode)

    def _strengths(self, noise: float) -> list[Floats]:
        """For each mode and direction, its χ² per parameter."""
        sizes = outer([np.diag(each.gram) for each in self.factors])
        energies = self.core**2 * sizes * self.weights.sum() / noise
        parameters = [np.count_nonzero(each.shares) + self.core.size // each.rank for each in self.factors]
        return [unfold(energies, mode).sum(axis=1) / count for mode, count in enumerate(parameters)]

    def _keep(self, alive: list[NDArray[np.bool_]]) -> None:
        for factor, kept in zip(self.factors, alive, strict=True):
            if not kept.all():
                factor.transform(np.eye(factor.rank)[:, kept])
        self.core, self.variances = self.core[np.ix_(*alive)], self.variances[np.ix_(*alive)]
