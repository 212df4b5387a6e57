"""One mode's kernels, Σ_t = A diag(spectra[t]) Aᵀ for each term t, and how its basis A is measured.

At first A holds the cosines, and the kernels are stationary if the levels are ordered, or else exchangeable. Once A
is measured, that form is only the centre of an inverse-Wishart prior:

    Ψ_t = D_t V diag(ψ_t) Vᵀ D_t,    for the cosines V and a scale D_t for each level

It weighs ν_t = shrinkage × the fibres that term t accounts for. Ψ_t and the shrinkage follow the evidence.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.gp import Cosines, DenseBasis

_BAND, _WIDEST_BAND = 0.15, 16  # frequencies within this share, and so many at most, have one variance
_FIRST_SHRINKAGE, _SHRINKAGES = 0.3, (1e-3, 1e3)
_CAUTION = 2.0  # times the evidence's shrinkage: the noise of the draws would pass for structure
_DAMPING = 0.05  # Marquardt's, for pairs of directions that no term tells apart
_LONGEST_STEP = 0.8  # in spectral norm, which keeps I − E invertible


class Slopes(NamedTuple):
    """The log-likelihood's derivatives in E, for A⁻¹ ← (I − E) A⁻¹. Each is a matrix over pairs of directions.

    `information` is Fisher's. `curvature` is that of EM over the share observed: larger, so safer to step by.
    `counts` are the fibres observed, for each direction.
    """

    gradient: Floats
    curvature: Floats
    information: Floats
    counts: Floats


@dataclass(frozen=True, eq=False)
class Prior:
    """With C_t = A⁻¹ Ψ_t A⁻ᵀ: `variances` are the diagonals of C_t, and `pull` is Σ_t ν_t diag(1 / spectra[t]) C_t."""

    scales: Floats
    strengths: Floats
    variances: Floats
    pull: Floats
    divergence: float  # Σ_t ν_t times Stein's loss between Σ_t and Ψ_t


@dataclass(frozen=True, eq=False)
class Mode:
    """`scales` holds D_t, a row for each term, once the basis is measured."""

    basis: DenseBasis | Cosines
    spectra: Floats
    ordered: bool
    scales: Floats | None = None
    shrinkage: float = _FIRST_SHRINKAGE

    @property
    def size(self) -> int:
        return int(self.spectra.shape[1])

    def pooled(self, values: Floats) -> Floats:
        """Sums over the cosines that share a variance, for each row of `values`."""
        return np.repeat(np.add.reduceat(values, self._bands[:-1], axis=-1), np.diff(self._bands), axis=-1)

    def unordered(self) -> Mode:
        """The exchangeable kernels of the same variance."""
        mode = replace(self, ordered=False)
        return replace(mode, spectra=mode.pooled(self.spectra) / mode.pooled(np.ones(self.size)))

    def prior(self, fibres: Floats) -> Prior:
        """One step towards the likeliest Ψ_t. Matching the precisions leaves the strong directions to the data."""
        assert isinstance(self.basis, DenseBasis) and self.scales is not None
        inverse, cosines, precisions = (
            self.basis.inverse,
            Cosines(self.size).matrix,
            1 / self.spectra[:, :, None],
        )

        def centre(scales: Floats) -> tuple[Floats, Floats]:
            seen = inverse * scales[:, None, :] @ cosines
            return seen, self.pooled(np.ones(self.size)) / self.pooled((seen**2 * precisions).sum(axis=1))

        seen, psi = centre(self.scales)
        excess = self.scales * ((seen * psi[:, None, :] * precisions) @ cosines.T * inverse).sum(axis=1)
        scales = self.scales / np.sqrt(excess.clip(0.1, 10))
        seen, psi = centre(scales)
        strengths = self.shrinkage * fibres + 1e-3
        weighted = seen * psi[:, None, :]
        logs = np.log(psi * scales**2 / self.spectra).sum(axis=1) + 2 * np.linalg.slogdet(inverse)[1]
        pull = (strengths[:, None, None] * precisions * weighted @ seen.mT).sum(axis=0)
        return Prior(scales, strengths, np.vecdot(weighted, seen), pull, float(-strengths @ logs))

    def direction(self, slopes: Slopes, prior: Prior) -> tuple[Floats, Floats]:
        """Pham's quasi-Newton step for joint diagonalisation, which solves for each pair E_ab, E_ba on its own.

        Also the prior's share of the curvature.
        """
        stiffness = (prior.strengths[:, None] / self.spectra).T @ prior.variances
        gradient, curvature = slopes.gradient + prior.pull, slopes.curvature + stiffness
        counts = slopes.counts + prior.strengths.sum()
        coupling = np.sqrt(np.minimum(np.outer(counts, counts), curvature * curvature.T))
        damped = (1 + _DAMPING) * curvature
        step = (damped.T * gradient - coupling * gradient.T) / (damped * damped.T - coupling**2)
        np.fill_diagonal(step, 0)
        return step, stiffness

    def moved(self, step: Floats, slopes: Slopes, prior: Prior, stiffness: Floats, n_fibres: int) -> Mode:
        """After the `step`, and MacKay's update of the shrinkage: the parameters determined, over the divergence."""
        assert isinstance(self.basis, DenseBasis)
        curvature = slopes.curvature + stiffness
        length = np.linalg.norm(step * (curvature / curvature.T) ** 0.25, 2)
        basis = DenseBasis(
            self.basis.matrix @ np.linalg.inv(np.eye(self.size) - step / max(1, length / _LONGEST_STEP))
        )

        data, total = slopes.information, 1.001 * (slopes.information + stiffness)
        coupling = np.minimum(np.outer(slopes.counts, slopes.counts) / n_fibres, np.sqrt(data * data.T))
        both = coupling + np.minimum(prior.strengths.sum(), np.sqrt(stiffness * stiffness.T))
        determined = ((total.T * data - both * coupling) / (total * total.T - both**2)).sum()
        shrinkage = self.shrinkage * np.sqrt(_CAUTION * max(determined, 0) / max(prior.divergence, 1e-9))
        return replace(
            self, basis=basis, scales=prior.scales, shrinkage=float(np.clip(shrinkage, *_SHRINKAGES))
        )

    @cached_property
    def _bands(self) -> Ints:
        """The edges of the runs of cosines that share a variance. The constant is always alone."""
        edges = [0, 1]
        while edges[-1] < self.size:
            edges.append(
                edges[-1] + (min(1 + int(_BAND * edges[-1]), _WIDEST_BAND) if self.ordered else self.size)
            )
        return np.minimum(edges, self.size)
