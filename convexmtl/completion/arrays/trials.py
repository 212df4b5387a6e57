"""The array's Gaussian process, chosen on held-out entries: its scale, its ordered axes, and its rounds."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from convexmtl import progress
from convexmtl.completion.arrays.rounds import Process, Round
from convexmtl.completion.holdout import hold_out
from convexmtl.completion.order import runs_in_order
from convexmtl.completion.result import Mask, Outcome, Prediction, Trial, rms, standard_error
from convexmtl.completion.scale import POWERS, Scale
from convexmtl.core.arrays import Floats, unfold
from convexmtl.fast import each
from convexmtl.fast.gp import Holes

TOL = 1e-4  # the last solve's relative residual: far less than the noise
_PILOT = 2**16  # entries, in the part of a larger array on which the scale and the order are chosen
_LARGE = 2**18  # entries, from which the draws add little noise, and the held-out entries little news
_DITHER = 1e-3  # deviations of noise, added while measuring, so that no variance is driven to 0
_FAR = 10.0  # deviations: a mean further from 0 is an origin, and no size
_LOG_GAIN = 0.05  # that logarithms must bring: they suit the stationary kernels better than the measured ones
_FIRST_ROUNDS, _LAST_RATES = 4, (0.6, 0.4, 0.25)  # a falling rate averages out the draws
_RATE, _MOST_ROUNDS = 0.7, 30
_PATIENCE, _PROGRESS = 4, 0.003  # rounds end when so many in a row take less than this share off the error
_POOLED, _DRAWS = 6, 16  # the draws behind a variance: of the last rounds, and more if error bars are wanted
_SPIKE = 15.0  # times the median surprise: ten deviations
_SPIKES_SHARE, _SPIKES_GAIN = (
    1 / 3,
    0.1,
)  # of all squared surprises, to be tried; of the error, to be left out
_FEWEST_TESTED = 30  # held-out entries, for a paired test
_SIGNIFICANT, _WORTH = 2.0, 0.003  # standard errors, and the share of the error, that an order must gain


@dataclass(frozen=True, eq=False)
class _Task:
    """An array on one scale, with its `held` entries hidden. Errors are counted in the deviations `unit`."""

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

    def loss(self, mean: Floats, variance: Floats | float = 0.0) -> float:
        """The geometric mean of RMSE and MAE. The first alone would leave each choice to a few outliers."""
        errors = self.errors(mean, variance)
        return math.sqrt(rms(errors) * np.abs(errors).mean())

    def misfit(self, mean: Floats) -> float:
        """Like `loss`, but the MAE is a Laplace likelihood, with the spread that this scale expects of each value."""
        scale, _, unit = self._hidden
        errors, spread = self.errors(mean), scale.restore(mean[self.held], 0.1)[1] / unit
        return math.sqrt(rms(errors) * np.abs(errors / spread).mean() * np.exp(np.log(spread).mean()))

    def stationary(self, ordered: list[bool], like: Process | None = None) -> list[Round]:
        """The rounds in the cosines' basis, from the kernels of `like` if there is one."""
        process = Process.start(self.z, self.holes, ordered)
        rounds = [replace(process, modes=(like or process).modes).solved(self.rng)]
        for _ in range(_FIRST_ROUNDS if like is None else _FIRST_ROUNDS // 2):
            rounds = [rounds[-1], rounds[-1].improved(0.8).solved(self.rng)]
        return rounds


def array_trials(
    values: Floats, held: Mask, axis: int | None, names: list[str], rng: np.random.Generator, *, draws: bool
) -> list[Trial]:
    """The process with measured bases, if it has any, and that with the cosines. `axis` is that of the units."""
    progress.report("choosing the scale and the ordered axes")
    part = _middle(values)
    pilot = _Task(part, held if part is values else hold_out(np.isnan(part), rng), axis, 1.0, rng)
    pilot, rounds = _choose_power(pilot)
    ordered = _choose_order(pilot, rounds[-1])
    task = pilot if part is values else _Task(values, held, axis, pilot.power, rng)
    if part is not values:
        task, rounds = _without_spikes(task, ordered)
    elif not all(ordered):
        rounds = task.stationary(ordered, _with_order(rounds[-1].process, ordered))
    choices = {
        "scale": POWERS[task.power],
        "ordered": ", ".join(sorted(name for name, used in zip(names, ordered, strict=True) if used))
        or "no axis",
    }
    fits = {"stationary kernels": (rounds[-1], [each.variance[task.holes.missing] for each in rounds])}
    if rounds[-1].process.measurable and held.any():
        fits = {"measured kernels": _measure(task, rounds[-1])} | fits
    return [replace(_trial(task, name, *fit, draws), choices=choices) for name, fit in fits.items()]


def _middle(values: Floats) -> Floats:
    """A block of about `_PILOT` entries, or the array itself if it is not much larger or the block is too empty."""
    shape = np.array(values.shape)
    while shape.prod() > _PILOT and values.size > 2 * _PILOT:
        shape[shape.argmax()] = int(0.9 * shape.max())
    part = values[
        *(slice((n - kept) // 2, (n + kept) // 2) for n, kept in zip(values.shape, shape, strict=True))
    ]
    typical = np.mean(~np.isnan(part)) > np.mean(~np.isnan(values)) / 2 and np.isnan(part).any()
    return part if part.size < values.size and typical else values


def _without_spikes(task: _Task, ordered: list[bool]) -> tuple[_Task, list[Round]]:
    """The stationary rounds. Entries that the others contradict are left out, if the held-out error then falls."""
    rounds = task.stationary(ordered)
    last, seen = rounds[-1], ~task.holes.missing
    surprises = np.abs(last.process.system.surprises(last.mean))
    spikes = surprises > _SPIKE * np.median(surprises[seen])
    if (
        not task.held.any()
        or (surprises[spikes & seen] ** 2).sum() <= _SPIKES_SHARE * (surprises[seen] ** 2).sum()
    ):
        return task, rounds
    # Held-out spikes are found likewise, or they would come back with the rest.
    whole = np.abs(last.process.system.surprises(np.where(task.held, task.z, last.mean)))
    spikes = (spikes & seen) | (task.held & (whole > _SPIKE * np.median(whole[task.held])))
    other = replace(task, spikes=spikes)
    tried = other.stationary(ordered)
    before, after = (
        np.abs(each.errors(r[-1].mean)[~spikes[task.held]]).mean()
        for each, r in ((task, rounds), (other, tried))
    )
    return (other, tried) if after < (1 - _SPIKES_GAIN) * before else (task, rounds)


def _choose_power(task: _Task) -> tuple[_Task, list[Round]]:
    """Down Tukey's ladder, while that helps."""
    ordered = [True] * task.values.ndim
    task, rounds = _without_spikes(task, ordered)
    for power in [*POWERS][1:] if task.held.any() and np.nanmin(task.values) >= 0 else []:
        other = replace(task, power=power)
        tried = other.stationary(ordered, rounds[-1].process)
        if other.misfit(tried[-1].mean) >= (1 - _LOG_GAIN * (power == 0)) * task.misfit(rounds[-1].mean):
            break
        task, rounds = other, tried
    return task, rounds


def _choose_order(task: _Task, last: Round) -> list[bool]:
    """An axis is ordered if forgetting its order raises the held-out error, by a paired test.

    That has no power along a missing fibre, whose order still steadies the measured kernels. So it is also enough
    that observed values foretell their neighbours, unless the held-out error speaks against it.
    """
    axes = range(task.values.ndim)
    smooth = [runs_in_order(unfold(task.z, axis)) for axis in axes]
    if task.held.sum() < _FEWEST_TESTED:
        return smooth
    errors = np.abs(task.errors(last.mean))

    def matters(axis: int) -> bool:
        without = _with_order(replace(last.process, filled=last.mean), [k != axis for k in axes])
        rise = np.abs(task.errors(without.mean())) - errors
        least = max(_SIGNIFICANT * standard_error(rise) / len(rise), _WORTH * errors.mean())
        return bool(rise.mean() > (-least if smooth[axis] else least))

    return each(matters, axes)


def _with_order(process: Process, ordered: list[bool]) -> Process:
    modes = (mode if kept else mode.unordered() for mode, kept in zip(process.modes, ordered, strict=True))
    return replace(process, modes=tuple(modes))


def _measure(task: _Task, start: Round) -> tuple[Round, list[Floats]]:
    """Rounds while the held-out error falls: the last of them, and the variances at the holes from the last few."""
    last, variances, least, idle = start.measured().solved(task.rng), list[Floats](), np.inf, 0
    stationary = task.loss(start.mean)
    for done in count(1):
        progress.report("measuring the kernels", done)
        last = last.improved(_RATE).solved(task.rng)
        variances = [*variances[1 - _POOLED :], last.variance[task.holes.missing]]
        loss = task.loss(last.mean)
        needed = max(_PROGRESS * loss, (loss - stationary) / 4)  # a model that is behind must be catching up
        least, idle = (loss, 0) if loss + needed < least else (least, idle + 1)
        if idle == (_PATIENCE // 2 if task.is_large else _PATIENCE) or done == _MOST_ROUNDS:
            break
    return last, variances


def _trial(task: _Task, name: str, last: Round, variances: list[Floats], draws: bool) -> Trial:
    variance = np.zeros(task.values.shape)
    variance[task.holes.missing] = np.mean(variances, axis=0)
    median = not task.held.any() or task.loss(last.mean) <= task.loss(last.mean, variance[task.held])

    def predict(mask: Mask, mean: Floats, process: Process | None = None) -> tuple[Floats, Floats]:
        """A `process` lends fresh draws to the deviation. They have generators of their own, and move no mean."""
        restore = partial(task.scale.at(mask).restore, mean[mask], median=median)
        filled, std = restore(variance[mask])
        generators = task.rng.spawn(_DRAWS)
        if process is not None and draws and mask.any():
            drawn = each(lambda rng: process.draw(process.signs(rng))[1][mask], generators)
            std = restore(np.mean(drawn, axis=0))[1]
        return filled, std

    def finish() -> Outcome:
        missing = np.isnan(task.values)
        process, mean, residual = _with_all_entries(task, last)
        held_out = Prediction(*predict(task.held, last.mean, last.process))
        return Outcome(held_out, Prediction(*predict(missing, mean, process), residual))

    return Trial(name, predict(task.held, last.mean)[0], finish)


def _with_all_entries(task: _Task, last: Round) -> tuple[Process, Floats, float]:
    """A few more rounds, and the last solve: its mean and its residual."""
    missing = np.isnan(task.values) | task.spikes
    process = Process(
        last.process.modes, Holes(missing), np.where(missing, last.mean, task.z).astype(np.float32)
    )
    rates = _LAST_RATES[:1] if task.is_large else _LAST_RATES
    for rate in progress.track(rates, "taking in the held-out entries", len(rates)):
        process = process.solved(task.rng).improved(rate)
    start = np.where(missing, process.filled, task.scale.forward(task.values))
    return process, *process.system.solve(start, TOL)
