"""An array as the rounds see it, and its errors on the held-out entries."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexmtl.completion.arrays.process import Process, SolvedRound
from convexmtl.completion.result import Mask, rms
from convexmtl.completion.scale import Scale
from convexmtl.core.arrays import Floats
from convexmtl.fast.gp import Holes

_LARGE = 2**18  # entries, from which the draws add little noise, and the held-out entries little news
_DITHER = 1e-3  # deviations of noise, added while measuring, so that no variance is driven to 0
_FAR = 10.0  # deviations: a mean further from 0 is an origin, and no size
_FIRST_ROUNDS, _FIRST_RATE = 4, 0.8  # the spectra have settled by then


@dataclass(frozen=True, eq=False)
class Task:
    """An array on one scale, with its `held` entries hidden. Errors count in the units of `axis`."""

    values: Floats
    held: Mask
    axis: int | None
    power: float
    rng: np.random.Generator
    spikes: Mask | bool = False  # observed, but so far off that they are taken for holes

    @property
    def is_large(self) -> bool:
        return self.values.size > _LARGE

    @cached_property
    def scale(self) -> Scale:
        scale = Scale.for_trial(self.values, self.held | self.spikes, self.axis, self.power, self.rng)
        crossed = self.values.ndim > 1 + (self.axis is not None)
        if self.power == 0 or np.nanmin(self.values) < 0 or not (crossed and self.held.any()):
            return scale
        # Amounts are products of their levels' sizes, which taking off a mean would hide.
        return replace(scale, centre=np.where(scale.centre < _FAR * scale.unit, 0, scale.centre))

    @cached_property
    def z(self) -> Floats:
        return self.scale.forward(self.values) + _DITHER * self.rng.standard_normal(self.values.shape)

    @cached_property
    def holes(self) -> Holes:
        return Holes(np.isnan(self.values) | self.held | self.spikes)

    @cached_property
    def _hidden(self) -> tuple[Scale, Floats, Floats]:
        unit = Scale.of(self.values, self.axis).at(self.held).deviation
        return self.scale.at(self.held), self.values[self.held], unit

    def errors(self, mean: Floats, variance: Floats | float = 0.0) -> Floats:
        """Of the median, unless a variance is given."""
        scale, truth, unit = self._hidden
        return (scale.restore(mean[self.held], variance)[0] - truth) / unit

    def loss(self, mean: Floats) -> float:
        """The geometric mean of RMSE and MAE. The first alone would leave each choice to a few outliers."""
        errors = self.errors(mean)
        return math.sqrt(rms(errors) * np.abs(errors).mean())

    def misfit(self, mean: Floats) -> float:
        """Like `loss`, but the MAE is a Laplace likelihood, with the spread that this scale expects of each value."""
        scale, _, unit = self._hidden
        errors, spread = self.errors(mean), scale.restore(mean[self.held], 0.1)[1] / unit
        return math.sqrt(rms(errors) * np.abs(errors / spread).mean() * np.exp(np.log(spread).mean()))

    def stationary(self, ordered: list[bool], start: Process | None = None) -> list[SolvedRound]:
        """The last two rounds in the cosines' basis. A `start` has the same holes, and spares half of them."""
        rounds = [(start or Process.start(self.z, self.holes, ordered)).solved(self.rng)]
        for _ in range(_FIRST_ROUNDS if start is None else _FIRST_ROUNDS // 2):
            rounds = [rounds[-1], rounds[-1].improved(_FIRST_RATE).solved(self.rng)]
        return rounds

    def translated(self, last: SolvedRound, other: Task) -> Process:
        """The kernels and the filling of a round on the `other` task's scale, as a start on this one's."""
        filled = self.scale.forward(other.scale.restore(last.mean, 0.0)[0].clip(np.nanmin(self.values)))
        return replace(last.process, filled=np.where(self.holes.missing, filled, self.z).astype(np.float32))
