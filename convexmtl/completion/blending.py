"""From trials to one answer: stacking on the held-out entries, and error bars scaled on the same."""

from collections.abc import Sequence

import numpy as np

from convexmtl.completion.result import LEVEL, REACH, FillingTrial, Prediction, standard_error
from convexmtl.core.arrays import Floats, Ints
from convexmtl.intervals import Calibration

_SIGNIFICANT = 2.0  # standard errors by which a later trial's weight must differ from 0
_FEWEST_OF_A_KIND = 300  # held-out entries, which put the coverage within two points
_NEGLIGIBLE = 0.1  # a smaller weight gains a hundredth of the two models' difference: not worth a fit


def stack(trials: Sequence[FillingTrial], truth: Floats, unit: Floats) -> Floats:
    """Weights that sum to 1. Each trial in turn takes its least-squares share from those before it."""
    weights = np.eye(len(trials))[0]
    means = np.array([trial.mean / unit for trial in trials])
    for k in range(1, len(trials)):
        step, wanted = means[k] - weights @ means, truth / unit - weights @ means
        if not step.any():
            continue
        share = step @ wanted / (step @ step)
        doubt = standard_error(step * (wanted - share * step)) / (step @ step)
        if share > _SIGNIFICANT * doubt:
            weights *= 1 - min(share, 1)
            weights[k] = min(share, 1)
    weights[weights < _NEGLIGIBLE] = 0
    return np.asarray(weights / weights.sum())


def blend(predictions: Sequence[Prediction], weights: Floats) -> Prediction:
    means, stds, residuals = zip(*predictions, strict=True)
    return Prediction(weights @ np.array(means), weights @ np.array(stds), max(residuals))


def widening(errors: Floats, std: Floats) -> float:
    """The factor on `std` with which ± 1.645 std covers 90 % of such errors, whatever their tails."""
    z = errors[std > 0] / std[std > 0]
    z = z[z != 0]  # a value on a bound is met exactly, and says nothing of the rest
    covered = 1 - (1 - LEVEL) * min(len(errors) / len(z), 2) if len(z) else LEVEL
    return Calibration.of(np.concatenate([z, -z])).quantiles(covered)[1] / REACH


def widenings(errors: Floats, std: Floats, kinds: Ints, n_kinds: int) -> Floats:
    """For each kind of hole, its own factor if enough of that kind were held out, and otherwise that of all."""
    factors = np.full(n_kinds, widening(errors, std))
    for kind in np.flatnonzero(np.bincount(kinds) >= _FEWEST_OF_A_KIND):
        factors[kind] = widening(errors[kinds == kind], std[kinds == kind])
    return factors
