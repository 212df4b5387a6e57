"""The array's Gaussian process, from its first choices, through the rounds while they help, to its last solve."""

from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from convexmtl import progress
from convexmtl.completion.arrays.choices import choose_order, choose_power, with_order, without_spikes
from convexmtl.completion.arrays.process import Process, SolvedRound
from convexmtl.completion.arrays.task import Task
from convexmtl.completion.holdout import hold_out
from convexmtl.completion.result import FillingTrial, Finished, Mask, Prediction
from convexmtl.completion.scale import POWERS
from convexmtl.core.arrays import Floats
from convexmtl.fast import each
from convexmtl.fast.gp import Holes

TOL = 1e-4  # the last solve's relative residual: far less than the noise
_PILOT = 2**16  # entries, in the part of a larger array on which the scale and the order are chosen
_LAST_RATES = (0.6, 0.4, 0.25)  # a falling rate averages out the draws
_RATE, _MOST_ROUNDS = 0.7, 30
_PATIENCE, _PROGRESS = 4, 0.003  # rounds end when so many in a row take less than this share off the error
_CATCHING_UP = 0.25  # of its lag behind the stationary kernels, for a round to count as progress
_BIAS = 0.01  # of the RMSE: if the mean gains less, the median serves, whose relative errors are smaller
_POOLED, _DRAWS = 6, 16  # the draws behind a variance: of the last rounds, and more if error bars are wanted


def array_trials(
    values: Floats, held: Mask, axis: int | None, names: list[str], rng: np.random.Generator, *, draws: bool
) -> list[FillingTrial]:
    """The process with measured bases, if it has any, and that with the cosines. `axis` is that of the units."""
    progress.report("choosing the scale and the ordered axes")
    part = _middle(values)
    pilot = Task(part, held if part is values else hold_out(np.isnan(part), rng), axis, 1.0, rng)
    pilot, rounds = choose_power(pilot)
    ordered = choose_order(pilot, rounds[-1])
    task = pilot if part is values else Task(values, held, axis, pilot.power, rng)
    if part is not values:
        task, rounds = without_spikes(task, ordered)
    elif not all(ordered):
        rounds = task.stationary(ordered, with_order(rounds[-1], ordered))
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


def _measure(task: Task, start: SolvedRound) -> tuple[SolvedRound, list[Floats]]:
    """Rounds while the held-out error falls: the last of them, and the variances at the holes from the last few."""
    last, variances, least, idle = start.measured().solved(task.rng), list[Floats](), np.inf, 0
    stationary = task.loss(start.mean)
    for done in count(1):
        progress.report("measuring the kernels", done)
        last = last.improved(_RATE).solved(task.rng)
        variances = [*variances[1 - _POOLED :], last.variance[task.holes.missing]]
        loss = task.loss(last.mean)
        needed = max(_PROGRESS * loss, _CATCHING_UP * (loss - stationary))
        least, idle = (loss, 0) if loss + needed < least else (least, idle + 1)
        if idle == (_PATIENCE // 2 if task.is_large else _PATIENCE) or done == _MOST_ROUNDS:
            break
    return last, variances


def _trial(task: Task, name: str, last: SolvedRound, variances: list[Floats], draws: bool) -> FillingTrial:
    variance = np.zeros(task.values.shape)
    variance[task.holes.missing] = np.mean(variances, axis=0)
    of_mean, of_median = (np.linalg.norm(task.errors(last.mean, v)) for v in (variance[task.held], 0.0))
    median = bool(of_mean >= (1 - _BIAS) * of_median)

    def predict(mask: Mask, mean: Floats, process: Process | None = None) -> tuple[Floats, Floats]:
        """A `process` lends fresh draws to the deviation. They have generators of their own, and move no mean."""
        restore = partial(task.scale.at(mask).restore, mean[mask], median=median)
        filled, std = restore(variance[mask])
        generators = task.rng.spawn(_DRAWS)
        if process is not None and draws and mask.any():
            drawn = each(lambda rng: process.draw(process.signs(rng))[1][mask], generators)
            std = restore(np.mean(drawn, axis=0))[1]
        return filled, std

    def finish() -> Finished:
        missing = np.isnan(task.values)
        process, mean, residual = _with_all_entries(task, last)
        held_out = Prediction(*predict(task.held, last.mean, last.process))
        return Finished(held_out, Prediction(*predict(missing, mean, process), residual))

    return FillingTrial(name, predict(task.held, last.mean)[0], finish)


def _with_all_entries(task: Task, last: SolvedRound) -> tuple[Process, Floats, float]:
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
