"""log |V| + log |XᵀV⁻¹X|, and the products with P that its derivatives need. `likelihood` defines them.

For one nest they are exact. Several nests are taken as independent given the border, less their `overlap`.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.effects.equations import Equations, Factorisation, inverse_root, lower_times
from convexmtl.fast.effects.overlap import overlap

_STRONG = 1e-4  # θ times a column's information from which Θ⁻¹ − Θ⁻¹C⁻¹Θ⁻¹ gives ZᵀPZ with digits to spare
_FLAT = 1e-9  # of ZᵀZ's diagonal: the ridge that stands for none, with digits to spare after an inversion


class Determinant(ABC):
    def __init__(self, system: Factorisation) -> None:
        self.system, self.log_det = system, sum(factor.local_log_det for factor in system.factors)

    @staticmethod
    def of(equations: Equations, ratios: Floats) -> Determinant:
        return (_OneNest if equations.direct else _SeveralNests)(Factorisation(equations, ratios))

    @cached_property
    def traces(self) -> Floats:
        """The diagonal of ZᵀPZ."""
        return np.concatenate(self._traces())

    @abstractmethod
    def _traces(self) -> list[Floats]:
        """Of the border, and of each nest."""

    @abstractmethod
    def information(self, spread: Floats, images: list[Floats]) -> Floats:
        """(ZA)ᵀP(ZA), given the border's rows of A, and for each nest L⁻¹R times its rows of A."""


class _OneNest(Determinant):
    def __init__(self, system: Factorisation) -> None:
        super().__init__(system)
        (self._factor,) = (factor,) = system.factors
        self.log_det += factor.border_log_det - float(np.log(factor.ridges[factor.ridges > 0]).sum())
        self._weak = (factor.ridges == 0) | (factor.gram.diagonal() < _STRONG * factor.ridges)

    def _traces(self) -> list[Floats]:
        factor, root, weak = self._factor, self._factor.root, self._weak
        traces = factor.ridges - factor.ridges**2 * np.einsum("ij,ij->j", root, root)
        explained = np.square(lower_times(root, factor.gram[weak].T)).sum(axis=0)
        traces[weak] = factor.gram.diagonal()[weak] - explained
        return [traces, factor.white.squares(lower_times(root, factor.coupling.T).T)]

    def information(self, spread: Floats, images: list[Floats]) -> Floats:
        factor, (image,), in_data = self._factor, images, spread * self._weak[:, None]
        in_prior = spread - in_data
        mixed, pushed = factor.coupling.T @ image, factor.gram @ in_data
        pulled = factor.ridges[:, None] * in_prior
        fitted = factor.root @ (mixed + pushed - pulled)
        whole = image.T @ image + in_data.T @ (pushed + mixed) + mixed.T @ in_data + in_prior.T @ pulled
        return np.asarray(whole - fitted.T @ fitted)


class _SeveralNests(Determinant):
    """Under a flat prior, each nest adds to the covariance of the border: Σ = Σ_f Σ_f − (nests − 1) Σ_0.

    The border's true prior then enters as observations of it, through T = (Θ + Σ)⁻¹.
    """

    def __init__(self, system: Factorisation) -> None:
        super().__init__(system)
        scales = system.equations.gram.diagonal()
        ratios, scales = system.ratios[: len(scales)], np.where(scales > 0, scales, 1.0)
        self._roots, total = [], np.zeros((len(scales),) * 2)
        for factor in system.factors:
            root, log_det = inverse_root(factor.gram, _FLAT * scales, scales)
            self._roots.append(root)
            self.log_det += factor.part.sign * log_det
            total += factor.part.sign * (root.T @ root)
        kept = np.flatnonzero(ratios < np.inf)
        self._prior = np.zeros((len(kept), len(scales)))  # T = priorᵀ prior
        total = total[kept][:, kept]
        self._prior[:, kept], log_det = inverse_root(total, ratios[kept], total.diagonal())
        inverses = [factor.inverse for factor in system.factors[:-1]]
        ranks = np.array([each.rows[-1] for each in inverses], float).clip(1)
        lefts = np.array([each.values @ each.values + (not each.rows[-1]) for each in inverses]) / ranks
        shared, self._slopes = overlap(ranks, lefts, system.equations.rooms)
        self.log_det += log_det + shared

    def _traces(self) -> list[Floats]:
        traces = [np.square(self._prior).sum(axis=0)]
        for factor, root, slope in zip(self.system.factors, self._roots, self._slopes, strict=False):
            known = root @ self._prior.T
            shares, axes = np.linalg.eigh(known @ known.T)  # that the prior removes of the border's variance
            alone = factor.white.squares(factor.coupling @ (root.T @ axes * np.sqrt((1 - shares).clip(0))))
            traces.append(alone + slope * factor.inverse.transposed().compose(factor.white).squares())
        return traces

    def information(self, spread: Floats, images: list[Floats]) -> Floats:
        information = np.zeros((spread.shape[1],) * 2)
        for factor, root, image in zip(self.system.factors, self._roots, images, strict=True):
            fitted = root @ (factor.coupling.T @ image)
            information += image.T @ image - fitted.T @ fitted
            spread = spread + root.T @ fitted
        observed = self._prior @ spread
        return information + observed.T @ observed
