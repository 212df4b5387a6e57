"""What the effects' residuals say of low rank, from a few passes over the rows and before any fit."""

from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.remainder import remainder
from convexmtl.multilinear.refinement.spectrum import Spectrum

# Shares of what the effects leave unexplained.
_PROMISING = 0.01  # a convex fit that gains less leaves little for a better fit of the same directions
_FAINT = 0.01  # a spike so small is not worth a fit
_STRONG = 0.05  # a spike or a gain so large may be hiding in the effects too

_FEW_ROWS = 5_000  # below which a fit is so quick that proportionally less counts as strong


class Symptoms:
    """`effects` are fitted to y alone. `promise` is the share of their held-out loss that the convex fit removes."""

    def __init__(self, grid: ObservedTensor, effects: Effects, promise: float, seed: int) -> None:
        self.grid, self.effects, self.promise = grid, effects, promise
        self.spectra = {mode: Spectrum(grid, mode) for mode in grid.modes}
        self._rng = np.random.default_rng(seed)

    @property
    def promising(self) -> bool:
        return len(self.grid.modes) > 1 and (self.promise > _PROMISING or self.strong)

    @property
    def strong(self) -> bool:
        least = _STRONG * min(len(self.effects.rows) / _FEW_ROWS, 1.0)
        return self.promise > least or max([*self.shown.values(), self.remainder]) > least

    @cached_property
    def shown(self) -> dict[int, float]:
        """The spikes that the effects leave. Offsets with about one row each leave nothing, and are set aside."""
        effects, design = self.effects, self.effects.rows.design
        residuals = effects.response - effects.fitted
        for term, coefficients in zip(effects.terms, effects.fit.coefficients, strict=True):
            if term.basis is None and 2 * len(coefficients) > len(design):
                residuals = residuals + coefficients[design.groups(term.per)[0], 0]
        return self.spikes(residuals, effects.weights)

    @cached_property
    def remainder(self) -> float:
        return remainder(self.effects)

    def spikes(self, residuals: Floats, weights: Floats) -> dict[int, float]:
        """For each mode that has one, the share of the residuals' variance that is in its leading direction."""
        # Effects per task leave its rows their noise, but shrink their sum.
        between = np.square(self.grid.sums(weights * residuals)).sum() / self.grid.energies.sum()
        between *= self.effects.rows.counts @ (weights > 0) / weights.sum()
        variance = min(weights @ residuals**2, between) / weights.sum()
        spikes = {k: self.spectra[k].spike(weights * residuals, self._rng) for k in self.grid.spectral_modes}
        return {mode: float(spike / variance) for mode, spike in spikes.items() if spike > _FAINT * variance}
