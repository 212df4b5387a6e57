"""y = effects + Σ components + noise, fitted in turn, each to what the others leave."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.refinement.components import Joint, OneMode

Component = Joint | OneMode
Mask = NDArray[np.bool_]

MAX_SWEEPS = 40
_SETTLED = 0.03  # deviations of the noise; a sweep that moves the fit by less is the last
_WORTH = 0.001  # of the held-out loss, for a fit to displace an earlier and simpler one
_LEAST_NOISE = 1e-12  # of the variance of y
_WARMING = 1.5  # the growth of the noise in a sweep, while it is held down
_WARM = 0.6  # the share of the whole noise at which it is let go


class Effects(Protocol):
    """A mixed model, fitted to one response under one set of weights."""

    @property
    def fitted(self) -> Floats: ...

    @property
    def freedom(self) -> float:
        """The effective number of its coefficients."""

    def refit(self, response: Floats, weights: Floats) -> Self:
        """With the variances estimated again."""

    def solve(self, response: Floats, weights: Floats) -> Self:
        """At the same variances."""


@dataclass(frozen=True, eq=False)
class Target:
    """y_i ~ N(z_i, noise / weights_i), where a `noise` of None is to be estimated. Row i stands for `counts`_i.

    For another likelihood, these are its working response and weights at the start, and the methods are overridden.
    """

    y: Floats
    weights: Floats
    counts: Floats
    noise: float | None = None

    def working(self, z: Floats) -> tuple[Floats, Floats]:
        """The response and weights of the least-squares problem that matches the likelihood near z."""
        return self.y, self.weights

    def losses(self, z: Floats) -> Floats:
        return self.weights * (self.y - z) ** 2


class Backfit:
    """A fit to the rows that are `kept`; the others are only predicted. `base` is the effects' part of it."""

    def __init__(self, target: Target, kept: Mask, effects: Effects, *, effects_first: bool) -> None:
        """Whichever goes first keeps what both the effects and the components could explain."""
        self.target, self.kept, self.effects = target, kept, effects
        self.y, self.weights = target.y, target.weights * kept
        self.components: list[Component] = []
        self.base = np.full(len(kept), np.average(self.y, weights=self.weights))
        self.sweeps, self._freedom = 0, 1.0
        self._floor = _LEAST_NOISE * float(np.mean(self.weights * self.residuals**2))
        if effects_first:
            self._fit_effects(self.effects.solve(self.y, self.weights))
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

    def loss(self, z: Floats) -> float:
        """On the rows that are held out."""
        return float(self.target.losses(z)[~self.kept].sum())

    def better(self, z: Floats, than: Floats) -> bool:
        return self.loss(z) < (1 - _WORTH) * self.loss(than)

    def anneal(self, components: list[Component], cold: float) -> None:
        """Bring in new components, by deterministic annealing from `cold` times the noise.

        A direction that dies never returns. So while the noise is held down, which lets the weak directions find
        their place, nothing is dropped and no prior is learnt.
        """
        self.components += components
        for ceiling in self.noise * cold * _WARMING ** np.arange(np.log(_WARM / cold) / np.log(_WARMING)):
            self.noise = min(self._estimate_noise(), ceiling)
            self._sweep(components, learn=False)

    def settle(self, head_start: int) -> None:
        """Sweep until the fit stops moving. The effects join in after the components' `head_start`."""
        for _ in range(head_start):
            self.noise = self._estimate_noise()
            self._sweep(self.components, learn=True)
        self._fit_effects(self.effects.refit(self.y - self.low_rank, self.weights))
        if not self.components:
            return
        for _ in range(MAX_SWEEPS):
            before = self.fitted
            self._linearise()
            self._sweep(self.components, learn=True)
            self.base = self.effects.solve(self.y - self.low_rank, self.weights).fitted
            # Held-out rows count too: they are the slowest to settle.
            if np.mean(self.target.weights * (self.fitted - before) ** 2) <= _SETTLED**2 * self.noise:
                break
        self._fit_effects(self.effects.refit(self.y - self.low_rank, self.weights))
        self._linearise()

    def keep_all(self) -> None:
        """Go on from this fit, with the rows that were held out."""
        self.kept = np.ones_like(self.kept)
        self._linearise()
        self.settle(head_start=1)

    def _linearise(self) -> None:
        self.y, weights = self.target.working(self.fitted)
        if not np.array_equal(weights := weights * self.kept, self.weights):
            self.weights = weights
            for each in self.components:
                each.weigh(weights)
        self.noise = self.target.noise or self._estimate_noise()

    def _fit_effects(self, effects: Effects) -> None:
        self.effects, self.base, self._freedom = effects, effects.fitted, effects.freedom

    def _sweep(self, components: list[Component], *, learn: bool) -> None:
        for each in components:
            each.sweep(self.residuals + each.fitted, self.noise, learn=learn)
        self.components = [each for each in self.components if each.core.size]
        self.sweeps += 1

    def _estimate_noise(self) -> float:
        squares = self.weights @ self.residuals**2 + self.weights.sum() * sum(
            each.doubt for each in self.components
        )
        return max(float(squares / max(self.target.counts @ self.kept - self._freedom, 1)), self._floor)
