"""What the stationary kernels decide, on held-out entries: wild readings, the scale, and the ordered axes."""

from dataclasses import replace

import numpy as np

from convexmtl.completion.arrays.process import Process, SolvedRound
from convexmtl.completion.arrays.task import Task
from convexmtl.completion.autocorrelation import runs_in_order
from convexmtl.completion.result import standard_error
from convexmtl.completion.scale import POWERS
from convexmtl.core.arrays import unfold
from convexmtl.fast import each

_SPIKE = 15.0  # times the median surprise: ten deviations
_SPIKES_SHARE = 0.2  # of all squared surprises, for leaving them out to be worth a try
_SPIKES_GAIN = 0.1  # the share of the error that this must take off
_LOG_GAIN = 0.2  # that logarithms must bring: they suit the stationary kernels better than the measured ones
_FEWEST_TESTED = 30  # held-out entries, for a paired test
_SIGNIFICANT, _WORTH = 2.0, 0.003  # standard errors, and the share of the error, that an order must gain


def without_spikes(task: Task, ordered: list[bool]) -> tuple[Task, list[SolvedRound]]:
    """The stationary rounds, with wild readings left out if the held-out error then falls.

    The other entries contradict such a reading, and it lies outside their whole range. A real event seldom does both.
    """
    rounds = task.stationary(ordered)
    last, observed = rounds[-1], ~np.isnan(task.values)
    surprises = np.abs(last.process.system.surprises(np.where(observed, task.z, last.mean)))
    suspects = observed & (surprises > _SPIKE * np.median(surprises[observed]))
    usual = task.z[observed & ~suspects]
    spikes = suspects & ((task.z < usual.min()) | (task.z > usual.max()))
    if (
        not task.held.any()
        or (surprises[spikes] ** 2).sum() <= _SPIKES_SHARE * (surprises[observed] ** 2).sum()
    ):
        return task, rounds
    other = replace(task, spikes=spikes)
    tried = other.stationary(ordered)
    before, after = np.abs(task.errors(last.mean)), np.abs(other.errors(tried[-1].mean))
    worth = (before - after).sum() > _SPIKES_GAIN * before[~spikes[task.held]].sum()
    return (other, tried) if worth else (task, rounds)


def choose_power(task: Task) -> tuple[Task, list[SolvedRound]]:
    """Down Tukey's ladder, while that helps."""
    ordered = [True] * task.values.ndim
    task, rounds = without_spikes(task, ordered)
    for power in [*POWERS][1:] if task.held.any() and np.nanmin(task.values) >= 0 else []:
        other = replace(task, power=power)
        tried = other.stationary(ordered, other.translated(rounds[-1], task))
        if other.misfit(tried[-1].mean) >= (1 - _LOG_GAIN * (power == 0)) * task.misfit(rounds[-1].mean):
            break
        task, rounds = other, tried
    return task, rounds


def choose_order(task: Task, last: SolvedRound) -> list[bool]:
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
        without = with_order(last, [k != axis for k in axes])
        rise = np.abs(task.errors(without.mean())) - errors
        least = max(_SIGNIFICANT * standard_error(rise) / len(rise), _WORTH * errors.mean())
        return bool(rise.mean() > (-least if smooth[axis] else least))

    return each(matters, axes)


def with_order(last: SolvedRound, ordered: list[bool]) -> Process:
    modes = (
        mode if kept else mode.unordered() for mode, kept in zip(last.process.modes, ordered, strict=True)
    )
    return replace(last.process, modes=tuple(modes), filled=last.mean)
