"""What the stationary kernels decide, on held-out entries: wild readings, the scale, and the ordered axes."""

from dataclasses import replace

import numpy as np

from convexmtl.completion.arrays.rounds import Process, Round
from convexmtl.completion.arrays.task import Task
from convexmtl.completion.order import runs_in_order
from convexmtl.completion.result import standard_error
from convexmtl.completion.scale import POWERS
from convexmtl.core.arrays import unfold
from convexmtl.fast import each

_SPIKE = 15.0  # times the median surprise: ten deviations
_SPIKES_SHARE = 1 / 3  # of all squared surprises, for leaving them out to be worth a try
_SPIKES_GAIN = 0.1  # the share of the error that this must take off
_LOG_GAIN = 0.05  # that logarithms must bring: they suit the stationary kernels better than the measured ones
_FEWEST_TESTED = 30  # held-out entries, for a paired test
_SIGNIFICANT, _WORTH = 2.0, 0.003  # standard errors, and the share of the error, that an order must gain


def without_spikes(task: Task, ordered: list[bool]) -> tuple[Task, list[Round]]:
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


def choose_power(task: Task) -> tuple[Task, list[Round]]:
    """Down Tukey's ladder, while that helps."""
    ordered = [True] * task.values.ndim
    task, rounds = without_spikes(task, ordered)
    for power in [*POWERS][1:] if task.held.any() and np.nanmin(task.values) >= 0 else []:
        other = replace(task, power=power)
        tried = other.stationary(ordered, rounds[-1].process)
        if other.misfit(tried[-1].mean) >= (1 - _LOG_GAIN * (power == 0)) * task.misfit(rounds[-1].mean):
            break
        task, rounds = other, tried
    return task, rounds


def choose_order(task: Task, last: Round) -> list[bool]:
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
        without = with_order(replace(last.process, filled=last.mean), [k != axis for k in axes])
        rise = np.abs(task.errors(without.mean())) - errors
        least = max(_SIGNIFICANT * standard_error(rise) / len(rise), _WORTH * errors.mean())
        return bool(rise.mean() > (-least if smooth[axis] else least))

    return each(matters, axes)


def with_order(process: Process, ordered: list[bool]) -> Process:
    modes = (mode if kept else mode.unordered() for mode, kept in zip(process.modes, ordered, strict=True))
    return replace(process, modes=tuple(modes))
