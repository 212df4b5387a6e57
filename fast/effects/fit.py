"""A fitted mixed model. What costs more than the fit itself is computed when it is first read."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.covariance import Covariance
from convexmtl.fast.effects import posterior
from convexmtl.fast.effects.likelihood import Point
from convexmtl.fast.effects.matrix import Design


@dataclass(frozen=True, eq=False)
class MixedFit:
    variances: Floats
    noise: float
    log_evidence: float  # the restricted log likelihood, without the prior on the variances
    converged: bool
    n_steps: int
    point: Point = field(repr=False)
    refused: Floats = field(repr=False)  # see `WorkingSet`

    @property
    def unpenalised(self) -> Floats:
        return self.point.coefficients[: self._design.n_flat]

    @cached_property
    def coefficients(self) -> list[Floats]:
        """For each block, (levels, columns)."""
        design = self._design
        blocks = [np.zeros((block.n_levels, block.width)) for block in design.structure.blocks]
        for b in design.chosen:
            blocks[b][design.structure.groupings[b].seen] = self.point.coefficients[design.positions(b)]
        return blocks

    @cached_property
    def fitted(self) -> Floats:
        return self._design.times(self.point.coefficients)

    @property
    def freedom(self) -> Floats:
        """Each block's effective degrees of freedom."""
        return self._of_kept(self.point.ratios * self.point.derivatives.traces.clip(0))

    @property
    def gains(self) -> Floats:
        """About what each block adds to the log evidence."""
        return self._of_kept(self.point.gains(self.noise))

    @cached_property
    def covariance(self) -> Covariance:
        return posterior.covariance(self.point.system, self.variances, self.noise)

    @cached_property
    def leverages(self) -> Floats:
        """h, such that leaving row i out turns its residual into (y_i − fitted_i) / (1 − h_i)."""
        return posterior.leverages(self.point.system)

    @property
    def _design(self) -> Design:
        return self.point.equations.design

    def _of_kept(self, values: Floats) -> Floats:
        every = np.zeros(len(self.variances))
        every[self._design.chosen] = values
        return every * (self.variances > 0)
