"""The last step of a fit: hold out each kind of use, to adjust the predictions for it and calibrate its error bars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, stdtrit

from convexmtl.core.arrays import Floats, Ints, flat_index
from convexmtl.fast import cores
from convexmtl.intervals import Calibration
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.estimate import Effects, joint_leverages, solidity
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.forecasting import Backtest, damped, persistences
from convexmtl.multilinear.effects.links import with_smearing
from convexmtl.multilinear.effects.newcomers import absences
from convexmtl.multilinear.effects.noise_levels import uneven_errors
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.error_bars import ErrorBars, Use, noise_at, residuals
from convexmtl.multilinear.tuning.folds import Validation, scrambled

ENOUGH_ROWS = 4_000  # place a 90 % interval's coverage within half a point
LEAST_EXTRA = 0.02  # of the noise: an imputed task is never as sure as an observed one
ENOUGH_LABELS = 8  # for their own errors to say more than the model's variances
FARTHEST = 10.0  # deviations, past which one count must not set the deviation of all
PERIODS = 6  # that a backtest is worth, however many rows it has: the rows of a period share its shocks


@dataclass(frozen=True, eq=False)
class Calibrated:
    """`held_out` has z on some rows of the pilot."""

    layout: Layout
    family: Family
    predictor: Predictor
    error_bars: ErrorBars
    held_out: tuple[Ints, Floats]
    unevenness: float  # the nats a row by which the errors differ between levels


@cores()
def calibrate(
    layout: Layout,
    raw: Rows,
    family: Family,
    predictor: Predictor,
    mixed: Effects,
    tasks: Ints,
    validation: Validation | None,
    tests: Sequence[Backtest],
    *,
    piloted: bool,
) -> Calibrated:
    """`raw` are the pilot's rows, in the data's units. `validation` is None where leaving one out will do.

    `mixed` is the mixed model whose covariance the predictor has. With `piloted`, it and the validation are of
    the reduced table, and the pilot is only a sample.
    """
    every, noise = family.encode(raw), mixed.noise
    # A row of many trials is left out one trial at a time. A fold would take its class from its cell.
    trials = family.loss.binary and np.quantile(raw.weights, 0.9) > 2
    folded = None if piloted or trials else validation
    among = np.arange(len(raw)) if folded is None else folded.rows
    sample = among[np.argsort(scrambled(among))[:ENOUGH_ROWS]]
    rows = every.take(sample)
    z, variance = _left_out(rows, family, predictor, mixed, None if piloted else sample)
    z, whole, doubts = (z, np.zeros(len(rows), bool), None) if folded is None else folded.at(sample)
    if doubts is not None:
        variance += doubts - predictor.doubt(rows.design)
    # The fit took what unknown values of features add for noise.
    noise = max(noise - float(rows.design.guessed.mean()), LEAST_EXTRA * noise) if family.gaussian else noise
    family = with_smearing(family, raw.take(sample), z)

    def deviations(rows: Rows, z: Floats, variance: Floats) -> Floats:
        return np.asarray(
            np.sqrt(noise_at(family, rows.design, z, noise) * rows.counts / rows.weights + variance)
        )

    def use(rows: Rows, z: Floats, variance: Floats, extra: float = 0.0, wider: Floats | float = 1.0) -> Use:
        sizes = deviations(rows, z, variance + extra) * np.sqrt(wider)
        calibration = Calibration.of(
            residuals(family, rows, z) / sizes, solidity(rows) if len(rows) else None
        )
        if family.poisson:  # the quantiles are those of the cube root, but the deviation is that of y
            pearson = (rows.y / np.exp(z + rows.design.offset).clip(1e-100) - 1) / sizes
            calibration = replace(
                calibration, scale=Calibration.of(pearson.clip(max=FARTHEST * calibration.scale)).scale
            )
        return Use(calibration, extra)

    def by_level(design: Design) -> Floats | float:
        return 1.0 if wider is None else wider(design)

    single = rows.take(~whole), z[~whole], variance[~whole]
    wider, others, unevenness = uneven_errors(
        single[0].design, residuals(family, *single[:2]) / deviations(*single)
    )
    usual = use(*single, wider=others)
    if validation is not None and folded is None:  # on pseudo-rows, only the mean square is that of real ones
        response, weights = family.working(rows, z, noise)
        missed = validation.squared_error(whole=False) - np.average((response - z) ** 2, weights=weights)
        usual = _widened(usual, float(missed))
    imputed, observed = None, None
    if validation is not None and validation.whole.any():
        gap = validation.surprise()
        imputed, observed = (
            _widened(usual, max(gap, LEAST_EXTRA * noise)),
            flat_index(tasks, layout.task_shape),
        )
        own = use(
            rows.take(whole), z[whole], variance[whole], imputed.extra, by_level(rows.design.take(whole))
        )
        if whole.any() and (gap > noise or own.calibration.scale > imputed.calibration.scale):
            imputed = own

    later = {}
    for test in tests:
        places, late = every.design.input(test.input), every.take(test.rows)
        found = use(late, test.z, test.variance, wider=by_level(late.design))
        later[test.input] = float(places.min()), float(places.max()), _cautious(found, usual)
        layout, predictor = damped(layout, predictor, test.input, float(places.max()), test.damping)

    lost = float(np.mean(predictor.low_rank(rows.design) ** 2)) if predictor.tensor else 0.0
    found_absent = list(absences(layout, rows, family, predictor, tasks, noise))
    wide, sizes = _widened(usual, lost), layout.task_shape[: len(layout.levels)]
    labels = {
        mode: _cautious(wide, wide, max(size, 2)) if size < ENOUGH_LABELS else wide
        for mode, size in enumerate(sizes)
    }
    for each in (each for each in found_absent if len(each.per) == 1):
        mode = each.per[0]
        own = use(
            rows, each.z, each.variance, lost, 1.0 if wider and wider.mode == mode else by_level(rows.design)
        )
        labels[mode] = own if layout.task_shape[mode] >= ENOUGH_LABELS else _cautious(own, wide, sizes[mode])
    predictor = replace(
        predictor,
        newcomers=tuple(each.newcomer for each in found_absent if each.newcomer),
        persistences=tuple(persistences(layout, rows.design, predictor)),
    )
    return Calibrated(
        layout,
        family,
        predictor,
        ErrorBars(noise, usual, imputed, observed, labels, later, wider),
        (sample, z),
        unevenness,
    )


def _left_out(
    rows: Rows, family: Family, predictor: Predictor, mixed: Effects, at: Ints | None
) -> tuple[Floats, Floats]:
    """z and its variance, had each row been left out: from the leverage h = weight × variance / noise.

    The rows are `at` these of the mixed model, unless that was fitted to pseudo-rows.
    """
    z, variance = predictor(rows.design), predictor.variance(rows.design)
    response, weights = (
        family.working(rows, z, mixed.noise) if at is None else (mixed.response[at], mixed.weights[at])
    )
    doubt = variance - predictor.doubt(rows.design)
    leverages = joint_leverages(weights / rows.counts.clip(1) * doubt / mixed.noise, rows.counts)
    if family.loss.binary:
        leverages /= rows.weights.clip(1)
    pull = response - (z if at is None else mixed.fitted[at])
    odds = leverages / (1 - leverages)
    return z - odds * pull, variance + odds * doubt


def _widened(use: Use, variance: float) -> Use:
    return replace(use, extra=use.extra + max(variance, 0.0) / use.calibration.scale**2)


def _cautious(found: Use, usual: Use, draws: int = PERIODS) -> Use:
    """One backtest is one draw of the future, and a few labels are few draws.

    So the bias is ignored, and a larger scale is met half way, with the tails of Student's t.
    """
    scale, normal = usual.calibration.scale, Calibration()
    scale = max(math.sqrt(found.calibration.scale * scale), scale)
    return Use(Calibration(scale, scale * stdtrit(draws, ndtr(normal.grid))), usual.extra)
