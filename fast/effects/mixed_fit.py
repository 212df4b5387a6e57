"""A fitted mixed model. What costs more than the fit itself is computed when it is first read."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, as_column
from convexmtl.core.covariance import Covariance
from convexmtl.core.errors import ConvergenceWarning, warn
from convexmtl.fast.effects import posterior
from convexmtl.fast.effects.arrangement import Arrangement
from convexmtl.fast.effects.equations import MAX_CG_STEPS
from convexmtl.fast.effects.likelihood import Evaluation, Response
from convexmtl.fast.effects.model_matrix import ModelMatrix, side_by_side

SOLVED = 1e-12  # the relative excess of the misfit at which a solve stops, where it iterates
_FAINT = 1e-6  # of the mean weight: a lighter row counts as part of an observation, so 0 is no special case


@dataclass(frozen=True, eq=False)
class MixedFit:
    point: Evaluation = field(repr=False)
    noise: float
    residual_count: float  # the observations, less the unpenalised columns
    n_steps: int = 0
    short: float = 0.0  # what more steps of REML were expected to add to the log evidence

    def __post_init__(self) -> None:
        if self.short:
            message = f"REML stopped after {self.n_steps} steps, {self.short:.2g} short in log likelihood"
            warn(message, ConvergenceWarning)
        if not self.point.solved:
            message = f"conjugate gradients for the effects had not converged after {MAX_CG_STEPS} steps"
            warn(message, ConvergenceWarning)

    def refitted(self, y: ArrayLike) -> MixedFit:
        """The posterior for another target, at these variances and weights. Nothing is factorised again."""
        point, before = self.point, self.point.target
        target = Response(point.equations, before.blocks, before.root, as_column(y, "y", len(before.root)))
        solved = Evaluation(target, point.determinant, SOLVED, point.coefficients)
        return replace(self, point=solved, short=0.0)

    @cached_property
    def variances(self) -> Floats:
        return self._of_kept(self.noise * self.point.ratios)

    @property
    def converged(self) -> bool:
        return self.point.solved and not self.short

    @cached_property
    def log_evidence(self) -> float:
        """The restricted log likelihood, without the prior on the variances."""
        root = self.point.target.root
        jacobian = observations(root**2) @ np.log(root + (root == 0))
        return self.point.log_likelihood(self.noise, self.residual_count) + float(jacobian)

    @property
    def unpenalised(self) -> Floats:
        return self.point.coefficients[: self._arrangement.n_flat]

    @cached_property
    def coefficients(self) -> list[Floats]:
        """For each block, (levels, columns)."""
        arrangement, u = self._arrangement, self.point.coefficients
        blocks = [np.zeros((block.n_levels, block.width)) for block in self.point.target.blocks[:-1]]
        for b in arrangement.chosen:
            blocks[b][arrangement.structure.groupings[b].seen] = u[arrangement.positions(b)]
        return blocks

    @cached_property
    def fitted(self) -> Floats:
        root = self.point.target.root
        if root.all():
            return self.point.equations.matrix.times(self.point.coefficients) / root
        columns = side_by_side(self.point.target.blocks, np.ones(len(root)))
        return ModelMatrix(self._arrangement, columns).times(self.point.coefficients)

    @property
    def freedom(self) -> Floats:
        """Each block's effective degrees of freedom."""
        return self._of_kept(self.point.ratios * self.point.derivatives.traces.clip(0))

    @cached_property
    def covariance(self) -> Covariance:
        blocks = self.point.target.blocks[:-1]
        return posterior.covariance(self.point.system, blocks, self.variances, self.noise)

    @cached_property
    def leverages(self) -> Floats:
        """h, such that leaving row i out turns its residual into (y_i − fitted_i) / (1 − h_i)."""
        return posterior.leverages(self.point.system)

    @property
    def _arrangement(self) -> Arrangement:
        return self.point.equations.arrangement

    def _of_kept(self, values: Floats) -> Floats:
        every = np.zeros(len(self._arrangement.structure.widths))
        every[self._arrangement.chosen] = values * (self.point.ratios > 0)
        return every


def observations(weights: Floats) -> Floats:
    """How much of an observation each row is."""
    return np.minimum(weights / (_FAINT * weights.mean()), 1.0)
