"""One round of self-measuring, and the tuning of its weights on held-out observations.

Features measured from y fit y too well, so the marginal likelihood cannot weigh them. Their weights are a
few *gains*, found by Gauss-Newton steps on the held-out error.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.gp import Covariance, Subspace, Surfaces
from convexmtl.gp.evidence import MIN_NOISE
from convexmtl.gp.features import SIDE_BLOCKS
from convexmtl.gp.measuring import measure
from convexmtl.gp.mixture import Mixture
from convexmtl.gp.observations import Observations

TOL = 0.01  # the residual of a solve, in deviations of the noise
N_GAINS = 9
_MAX_GAIN = 8.0
# Among a mixture's weights: features with features, a slope per row, and a slope per column.
_INTERACTIONS: list[tuple[int | slice, int | slice]] = [np.s_[1:-1, 1:-1], np.s_[-1, 1:-1], np.s_[1:-1, -1]]


@dataclass(frozen=True)
class Gains:
    """Multiples of `Round.parts`, as logarithms, and a multiple of what the first model leaves unexplained."""

    logs: Floats = field(default_factory=lambda: np.zeros(N_GAINS))
    noise: float = 1.0

    def stepped(self, slopes: Floats, errors: Floats) -> Gains:
        """After the step of `logs` that best removes the errors, under a standard normal prior on it."""
        step = np.linalg.solve(slopes @ slopes.T + np.mean(errors**2) * np.eye(N_GAINS), slopes @ errors)
        return replace(self, logs=np.minimum(self.logs + step.clip(-1.5, 1.5), np.log(_MAX_GAIN)))


class Fit:
    """A mixture solved on `data`, as closely as tuning needs."""

    def __init__(
        self,
        data: Observations,
        mixture: Mixture,
        start: Floats | None = None,
        subspace: Subspace | None = None,
    ) -> None:
        self.data, self.mixture = data, mixture
        self.system = mixture.system(data, subspace)
        self.x = self.system.estimate(data.y[None], TOL * np.sqrt(mixture.noise), start)  # y − f

    @cached_property
    def surface(self) -> Surfaces:
        return self.system.covariance.surfaces(self.x)

    def errors(self, test: Observations) -> Floats:
        return np.asarray(test.y - self.surface.at((test.rows, test.cols))[0])


class Round:
    """The first model's blocks, with two more on each axis that are measured from the last fit.

    The weights are `fixed` + Σ_g gain_g `parts`[g]. Each measured part is in proportion to the
    variance of what it measures, so that a gain means the same on any data.
    """

    def __init__(self, first: Mixture, last: Fit) -> None:
        found = measure(last.data, last.surface, last.x[0])
        self.data, self.first = last.data, first
        rows, cols = first.rows.extended(found.blocks[0]), first.cols.extended(found.blocks[1])
        added = len(rows.names) - len(first.rows.names), len(cols.names) - len(first.cols.names)
        self.fixed = np.insert(np.insert(first.weights, [-1] * added[0], 0, 0), [-1] * added[1], 0, 1)
        self._mixture = Mixture(rows, cols, self.fixed, first.noise)

        # The measured blocks explain the first model's interactions again, so those start at half.
        self.parts = np.zeros((N_GAINS, *self.fixed.shape))
        for part, where in zip(self.parts, _INTERACTIONS, strict=False):
            part[where] = self.fixed[where] / 2
        # Terms on side tables keep their weights: unrated labels need them, and validation has none.
        row_names, col_names = self._mixture.names
        self.parts[:, np.isin(row_names, SIDE_BLOCKS)] = self.parts[:, :, np.isin(col_names, SIDE_BLOCKS)] = 0
        self.fixed[self.parts.any(axis=0)] = self.fixed[-1, -1] = 0
        measured = [
            ("identity", "fitted factors", found.interaction_variance / 4),
            ("fitted factors", "identity", found.interaction_variance / 4),
            ("fitted factors", "fitted factors", found.interaction_variance / 100),
            ("identity", "fitted bias", found.col_variance / 20),
            ("fitted bias", "identity", found.row_variance / 20),
            ("fitted bias", "fitted bias", found.row_variance * found.col_variance / 20),
        ]
        for part, (row, col, variance) in zip(self.parts[len(_INTERACTIONS) :], measured, strict=True):
            if row in row_names and col in col_names:
                part[row_names.index(row), col_names.index(col)] = variance

    def fit(self, gains: Gains, start: Floats, subspace: Subspace | None = None) -> Fit:
        weights = self.fixed + np.tensordot(np.exp(gains.logs), self.parts, 1)
        unexplained = max(gains.noise * (self.first.noise + self.first.weights[-1, -1]), MIN_NOISE)
        mixture = replace(self._mixture, weights=weights, noise=unexplained)
        # Repeats pin the noise down, so what a round explains comes out of the cells' own term first.
        return Fit(self.data, mixture.with_noise(min(unexplained, self.first.noise)), start, subspace)

    def slopes(self, fit: Fit, gains: Gains, test: Observations) -> Floats:
        """∂ prediction / ∂ log gain_g = k_g α − k C⁻¹ K_g α, as a (gains, test) array."""
        entries, dtype = self.data.entries, fit.system.covariance.dtype
        direct, pushed = np.zeros((N_GAINS, len(test))), np.zeros((N_GAINS, len(entries)), dtype)
        for g, part in enumerate(self.parts):
            terms = replace(fit.mixture, weights=np.exp(gains.logs[g]) * part).terms()
            surface = Covariance(entries, terms, fit.mixture.noise, dtype).surfaces(fit.x)
            direct[g] = surface.at((test.rows, test.cols))[0]
            surface.add_observed(pushed[g : g + 1])
        for g, x in enumerate(fit.system.estimate(pushed, TOL * np.sqrt(fit.mixture.noise))):
            direct[g] -= fit.system.covariance.surfaces(x[None]).at((test.rows, test.cols))[0]
        return direct
