"""z = effects + Σ components, fitted in turn, each to what the others leave of the working response."""

from dataclasses import replace

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.refinement.components import Joint, OneMode
from convexmtl.multilinear.tuning.folds import Mask

type Component = Joint | OneMode

MAX_SWEEPS = 40
_SETTLED = 0.03  # deviations of the noise; a sweep that moves the fit by less is the last
_HEAD_START = 3  # sweeps in which new components learn their priors before the effects answer them
_LEAST_NOISE = 1e-12  # of the variance of y
_WARMING = 1.5  # the growth of the noise in a sweep, while it is held down
_WARM = 0.6  # the share of the whole noise at which it is let go
_FARTHEST = 8.0  # from the effects' log mean or log odds, where a Newton step may have overshot


class Backfit:
    """A fit to the rows that are `kept`; the others are only predicted. `base` is the effects' part of it.

    y_i ~ N(z_i, noise / weights_i) are the working rows of the effects' family, renewed in each sweep.
    """

    def __init__(self, effects: Effects, kept: Mask, first: Effects | None) -> None:
        """The effects that go `first` keep what the components could explain too. The others take what is left."""
        self.alone, self.effects, self.kept = effects, effects, kept
        self.y, self.weights = effects.response, effects.weights * kept
        self.components: list[Component] = []
        self.base = np.full(len(kept), np.average(self.y, weights=self.weights))
        self.sweeps, self._freedom = 0, 1.0
        self._floor = _LEAST_NOISE * float(np.mean(self.weights * self.residuals**2))
        if first is not None:
            self._fit_effects(first.solve(self.y, self.weights))
        self.noise = self._estimate_noise()

    @property
    def low_rank(self) -> Floats:
        return sum((each.fitted for each in self.components), np.zeros(len(self.y)))

    @property
    def fitted(self) -> Floats:
        return self.base + self.low_rank

    @property
    def residuals(self) -> Floats:
        return self.y - self.fitted

    def anneal(self, components: list[Component], cold: float) -> None:
        """Bring in new components, by deterministic annealing from `cold` times the noise.

        A direction that dies never returns. So while the noise is held down, which lets the weak directions find
        their place, nothing is dropped and no prior is learnt.
        """
        self.components += components
        for ceiling in self.noise * cold * _WARMING ** np.arange(np.log(_WARM / cold) / np.log(_WARMING)):
            self.noise = min(self._estimate_noise(), ceiling)
            self._sweep(components, learn=False)

    def settle(self) -> None:
        """Sweep until the fit stops moving, with the effects' variances estimated before and after."""
        for _ in range(_HEAD_START):
            self.noise = self._estimate_noise()
            self._sweep(self.components, learn=True)
        self._fit_effects(self.effects.refit(self.y - self.low_rank, self.weights))
        if self.components:
            self._converge()
            self._fit_effects(self.effects.refit(self.y - self.low_rank, self.weights))
            self._linearise()

    def keep_all(self) -> None:
        """Go on from this fit, with the rows that were held out and the same variances."""
        self.kept = np.ones_like(self.kept)
        self._converge()
        self._linearise()

    def _converge(self) -> None:
        for _ in range(MAX_SWEEPS):
            before = self.fitted
            self._linearise()
            self._sweep(self.components, learn=True)
            # Held-out rows count too: they are the slowest to settle.
            moved = self.alone.weights @ (self.fitted - before) ** 2
            if moved <= _SETTLED**2 * self.noise * self.alone.rows.counts.sum():
                break
        if trimmed := [each for each in self.components if each.trim(self.noise)]:
            self._sweep(trimmed, learn=True)

    def _linearise(self) -> None:
        family, z = self.alone.family, self.fitted
        if not family.gaussian:
            z = z.clip(self.alone.fitted - _FARTHEST, self.alone.fitted + _FARTHEST)
        self.y, weights = family.working(self.alone.rows, z)
        if not np.array_equal(weights := weights * self.kept, self.weights):
            self.weights = weights
            for each in self.components:
                each.weigh(weights)
        self.noise = 1.0 if family.loss.binary else self._estimate_noise()

    def _follow(self) -> None:
        """The effects at the same variances, from the same factorisation if the weights are the same too."""
        effects, left = self.effects, self.y - self.low_rank
        if effects.weights is self.weights:
            self.effects = replace(effects, fit=effects.fit.refitted(left), response=left)
        else:
            self.effects = effects.solve(left, self.weights)
        self.base = self.effects.fitted

    def _fit_effects(self, effects: Effects) -> None:
        self.effects, self.base, self._freedom = effects, effects.fitted, effects.freedom

    def _sweep(self, components: list[Component], *, learn: bool) -> None:
        for each in components:
            each.sweep(self.residuals + each.fitted, self.noise, learn=learn)
        self.components = [each for each in self.components if each.core.size]
        self.sweeps += 1
        if self.effects is not self.alone:  # they have joined in
            self._follow()

    def _estimate_noise(self) -> float:
        doubt = sum(each.doubt for each in self.components)
        squares = self.weights @ self.residuals**2 + self.weights.sum() * doubt
        count = float(self.alone.rows.counts @ self.kept)
        return max(float(squares) / max(count - self._freedom, 1), self._floor)
