"""One round of self-measuring, and the tuning of its weights on held-out observations.

Features measured from y fit y too well, so the evidence cannot weigh them. Their weights are a few *gains*,
found by Gauss-Newton steps on the held-out error.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.gp import KroneckerSum, Subspace, Surfaces
from convexmtl.gp.auto.evidence import MIN_NOISE, draw_targets
from convexmtl.gp.auto.level_noise import NoiseFactors, estimate_factors
from convexmtl.gp.auto.measuring import BIAS, FACTORS, PROFILE, measure, with_measured
from convexmtl.gp.auto.mixture import IDENTITY, Mixture, TermModes, Weights, term_name
from convexmtl.gp.auto.parafac import COMPONENTS, measure_components
from convexmtl.gp.blocks.relevance import CONSTANT
from convexmtl.gp.blocks.side_features import SIDE_BLOCKS
from convexmtl.gp.observations import Observations
from convexmtl.gp.predictive import factor_at

TOL = 0.02  # the residual of a solve, in deviations of the noise
ROUGH_TOL = 0.05  # the same, for slopes and leverages, which only steer
_MOST_GAIN = 8.0  # past this a prior is flat in effect, and only slows the solves
_MOST_STEP = 1.5  # in the logarithm of a gain: as far as the prediction stays near linear in it

# Where the gains start, as shares of the variance that a part measures. They are held-out ratings' optima.
_OLD = 1 / 2  # the first model's interactions, which the measured blocks explain again
_SLOPES = 1 / 4  # on the other mode's factors. Both modes have them, and the old interactions remain
_PRODUCTS = 1 / 100  # of two factors. The rank² products share few degrees of freedom
_ON_BIASES = 1 / 20  # a level that uses a wider or narrower scale than the others
# Where one mode's levels have far fewer rows than the other's, their features are largely their own noise, and a
# product of features would fit that at any gain. From this ratio of the sizes, the products start ever smaller.
_LOPSIDED = 4.0

type Part = tuple[str | int, ...]


@dataclass(frozen=True)
class Gains:
    """Multiples of `MeasuringRound.parts`, as logarithms, and a multiple of what the first model leaves unexplained."""

    logs: dict[Part, float] = field(default_factory=dict)
    noise: float = 1.0
    equal_noise: bool = False  # whether to drop the levels' noise factors

    def of(self, part: Part) -> float:
        return float(np.exp(self.logs.get(part, 0.0)))

    def for_noise(self, noise: float) -> Gains:
        """With less noise. The old interactions were fitted to it, and gains above 1 made up for it: both fall too."""
        fall = np.log(self.noise / noise)
        logs = {
            part: max(log - fall, -np.inf if part[0] == "old" else min(log, 0))
            for part, log in self.logs.items()
        }
        return replace(self, logs=logs, noise=noise)

    def stepped(self, slopes: dict[Part, Floats], errors: Floats) -> Gains:
        """After the step of `logs` that best removes the errors, under a standard normal prior on it."""
        matrix = np.array([*slopes.values()])
        steps = np.linalg.solve(matrix @ matrix.T + np.mean(errors**2) * np.eye(len(slopes)), matrix @ errors)
        moved = zip(slopes, steps.clip(-_MOST_STEP, _MOST_STEP), strict=True)
        logs = {part: min(self.logs.get(part, 0.0) + step, np.log(_MOST_GAIN)) for part, step in moved}
        return replace(self, logs=self.logs | logs)


class RoughFit:
    """A mixture solved on `data`, as closely as tuning needs. `start` is a guess at its residuals."""

    def __init__(
        self,
        data: Observations,
        mixture: Mixture,
        start: Floats | None = None,
        subspace: Subspace | None = None,
    ) -> None:
        self.data, self.mixture = data, mixture
        self.system = mixture.system(data, subspace)
        whiten = self.system.entries.whiten
        guess = None if start is None else whiten(start[None])
        self.x = self.system.estimate(whiten(data.y[None]), TOL * np.sqrt(mixture.noise), guess)

    @property
    def residuals(self) -> Floats:
        return np.asarray(self.system.entries.unwhiten(self.x[0]))

    @cached_property
    def surface(self) -> Surfaces:
        return self.system.covariance.surfaces(self.x)

    def errors(self, test: Observations) -> Floats:
        return np.asarray(test.y - self.surface.at(test.levels)[0])

    def share(self, weights: Weights) -> Surfaces:
        """K_g α: what the terms with these weights add to the fit."""
        terms, whole = replace(self.mixture, weights=weights).terms(), self.system.covariance
        return KroneckerSum(whole.entries, terms, whole.noise, whole.dtype, like=whole).surfaces(self.x)

    def noise_factors(self, seed: int) -> NoiseFactors:
        """The levels' noise, estimated afresh from these residuals."""
        targets, noises = draw_targets(self.system, seed)
        drawn = self.system.estimate(targets, ROUGH_TOL)
        residuals = self.x[0] / np.sqrt(self.mixture.noise)
        return estimate_factors(self.data, self.mixture.factors, residuals, drawn, noises)[0]


class MeasuringRound:
    """The first model's terms, and more whose features are measured from the last fit.

    The weights are `fixed` + Σ_g gain_g `parts`[g]. Each measured part is in proportion to the variance of
    what it measures, so that a gain means the same on any data.
    """

    def __init__(self, first: Mixture, last: RoughFit, seed: int) -> None:
        data = self.data = last.data
        self.first, self.fixed, self.parts = first, {}, defaultdict[Part, Weights](dict)
        for name, weight in first.weights.items():
            varying, own = [k for k, each in enumerate(name) if each != CONSTANT], TermModes.of(name).own
            # Terms on side tables keep their weights: labels without rows need them, and validation has none.
            if (
                name == first.cell
                or len(varying) < 2
                or varying[-1] >= data.n_tasks
                or {*name} & {*SIDE_BLOCKS}
            ):
                self.fixed[name] = weight
            else:
                self.parts["old", *(own if len(own) < 2 else ["groups"])][name] = _OLD * weight
        self._mixture = replace(first, factors=last.noise_factors(seed) if last.mixture.factors else {})
        precisions = data.influence / factor_at(self._mixture.factors, data.levels)
        (self._measure_matrix if data.n_tasks == 2 else self._measure_tensor)(last, precisions)

    def fit(self, gains: Gains, start: Floats | None, subspace: Subspace | None = None) -> RoughFit:
        weights = self.fixed | {self.first.cell: 0.0}
        for part in self.parts:
            weights |= self._weights(part, gains)
        unexplained = max(gains.noise * self.first.unexplained, MIN_NOISE)
        factors = {} if gains.equal_noise else self._mixture.factors
        mixture = replace(self._mixture, weights=weights, noise=unexplained, factors=factors)
        # Repeats pin the noise down, so what a round explains comes out of the cells' own term first.
        return RoughFit(self.data, mixture.with_noise(min(unexplained, self.first.noise)), start, subspace)

    def slopes(self, fit: RoughFit, gains: Gains, test: Observations) -> dict[Part, Floats]:
        """∂ prediction / ∂ log gain_g = k_g α − k C⁻¹ K_g α, at the held-out rows."""
        if not self.parts:
            return {}
        system, direct = fit.system, np.zeros((len(self.parts), len(test)))
        pushed = np.zeros((len(self.parts), len(self.data)), system.covariance.dtype)
        for g, part in enumerate(self.parts):
            surface = fit.share(self._weights(part, gains))
            direct[g] = surface.at(test.levels)[0]
            surface.add_observed(pushed[g : g + 1])
        for g, x in enumerate(system.estimate(pushed, ROUGH_TOL * np.sqrt(fit.mixture.noise))):
            direct[g] -= system.covariance.surfaces(x[None]).at(test.levels)[0]
        return dict(zip(self.parts, direct, strict=True))

    def _weights(self, part: Part, gains: Gains) -> Weights:
        return {name: gains.of(part) * weight for name, weight in self.parts[part].items()}

    def _measure_matrix(self, last: RoughFit, precisions: Floats) -> None:
        found, old = measure(self.data, last.surface, last.residuals, precisions), self.first.features
        rows, cols = (with_measured(old[mode], found.blocks[mode]) for mode in (0, 1))
        self._mixture = replace(self._mixture, features=(rows, cols, *old[2:]))
        row_variance, col_variance = found.bias_variances
        sizes = [float(shares @ shares) for shares in self.data.shares[:2]]  # of a typical row's level
        balance = min(_LOPSIDED * min(sizes) / max(sizes), 1) ** 2
        measured = {
            (IDENTITY, FACTORS): _SLOPES * found.interaction_variance,
            (FACTORS, IDENTITY): _SLOPES * found.interaction_variance,
            (FACTORS, FACTORS): balance * _PRODUCTS * found.interaction_variance,
            (IDENTITY, BIAS): _ON_BIASES * col_variance,
            (BIAS, IDENTITY): _ON_BIASES * row_variance,
            (BIAS, BIAS): balance * _ON_BIASES * row_variance * col_variance,
        }
        for (row, col), variance in measured.items():
            if row in (*rows.names, IDENTITY) and col in (*cols.names, IDENTITY):
                self.parts[row, col] = {term_name(len(old), {0: row, 1: col}): variance}
        # The slopes on a mode's factors share their variance, and their gain, with those on its profile.
        for mode, part in enumerate([(FACTORS, IDENTITY), (IDENTITY, FACTORS)]):
            if part in self.parts and PROFILE in self._mixture.features[mode].names:
                names = (
                    term_name(len(old), {mode: block, 1 - mode: IDENTITY}) for block in (FACTORS, PROFILE)
                )
                self.parts[part] = dict.fromkeys(names, measured[part] / 2)

    def _measure_tensor(self, last: RoughFit, precisions: Floats) -> None:
        """Backfitting: the components are refitted to what the last fit's other terms leave."""
        # Until there are components, what looks like a level's noise is mostly they.
        data, targets, weights = self.data, self.data.y, self.data.influence
        if last.mixture.parafac:
            own = last.share({name: w for name, w in last.mixture.weights.items() if COMPONENTS in name})
            targets, weights = last.residuals + own.at(data.levels)[0], precisions
        if parafac := measure_components(data, targets, weights):
            self._mixture, tasks = replace(self._mixture, parafac=parafac), range(data.n_tasks)
            for mode in tasks:
                name = term_name(len(data.shape), dict.fromkeys(tasks, COMPONENTS) | {mode: IDENTITY})
                self.parts[COMPONENTS, mode] = {name: float(parafac.variances.sum()) / len(tasks)}
