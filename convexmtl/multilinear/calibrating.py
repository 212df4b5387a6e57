"""The last step of a fit: hold out each kind of use, to adjust the predictions for it and calibrate its error bars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats, Ints, flat_index
from convexmtl.intervals import Calibration
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.forecasting import Backtest, damped, persistences
from convexmtl.multilinear.effects.links import with_smearing
from convexmtl.multilinear.effects.newcomers import absences
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.error_bars import ErrorBars, Use, noise_at, residuals
from convexmtl.multilinear.tuning.folds import Validation, scrambled

ENOUGH_ROWS = 4_000  # place a 90 % interval's coverage within half a point
MOST_LEVERAGE = 0.99
LEAST_EXTRA = 0.02  # of the noise: an imputed task is never as sure as an observed one


@dataclass(frozen=True, eq=False)
class Calibrated:
    family: Family
    predictor: Predictor
    error_bars: ErrorBars
    held_out: tuple[Ints, Floats]


def calibrate(
    layout: Layout,
    raw: Rows,
    family: Family,
    predictor: Predictor,
    noise: float,
    tasks: Ints,
    validation: Validation | None,
    tests: Sequence[Backtest],
) -> Calibrated:
    """`raw` are the pilot's rows, in the data's units. `validation` is None where leaving one out will do."""
    every = family.encode(raw)
    sample = np.sort(np.argsort(scrambled(np.arange(len(raw))))[:ENOUGH_ROWS])
    own = validation is not None and validation.on_pilot
    if validation is not None and own:
        sample = validation.rows[np.argsort(scrambled(validation.rows))[: 2 * ENOUGH_ROWS]]
    rows, z, variance = _left_out(every.take(sample), family, predictor, noise)
    whole = np.zeros(len(rows), bool)
    if validation is not None and own:
        z, whole = validation.at(sample)
    family = with_smearing(family, raw.take(sample[~whole]), z[~whole]) if (~whole).any() else family

    def spread(rows: Rows, z: Floats, variance: Floats, extra: float = 0.0) -> Use:
        deviations = np.sqrt(noise_at(family, rows.design, z, noise) / rows.weights + variance + extra)
        return Use(Calibration.of(residuals(family, rows, z) / deviations), extra)

    bars = ErrorBars(noise, spread(rows.take(~whole), z[~whole], variance[~whole]))
    if validation is not None and not own:
        extra = max(
            validation.squared_error(whole=False) - np.average((rows.y - z) ** 2, weights=rows.weights), 0
        )
        bars = replace(bars, rows=replace(bars.rows, extra=0.0 if family.poisson else float(extra)))
    if validation is not None and validation.whole.any():
        gap = (
            validation.squared_error(whole=True) - validation.squared_error(whole=False)
        ) / bars.rows.calibration.scale**2
        imputed = replace(bars.rows, extra=bars.rows.extra + max(gap, LEAST_EXTRA * noise))
        if whole.any() and (found := spread(rows.take(whole), z[whole], variance[whole], imputed.extra)):
            imputed = max(found, imputed, key=lambda each: each.calibration.scale) if gap < noise else found
        bars = replace(bars, tasks=imputed, observed=np.sort(flat_index(tasks, layout.task_shape)))

    for test in tests:
        places = every.design.input(test.input)
        bars.later[test.input] = (
            float(places.min()),
            float(places.max()),
            spread(every.take(test.rows), test.z, test.variance),
        )
        predictor = damped(predictor, test.input, test.damping)
    rows = rows.take(slice(ENOUGH_ROWS))
    lost = float(np.mean(predictor.low_rank(rows.design) ** 2)) if predictor.tensor else 0.0
    for mode in range(len(layout.levels)):
        bars.labels[mode] = replace(bars.rows, extra=bars.rows.extra + lost / bars.rows.calibration.scale**2)
    found = list(absences(layout, rows, family, predictor, tasks, noise))
    for absence in found:
        if len(absence.per) == 1:
            bars.labels[absence.per[0]] = spread(rows, absence.z, absence.variance, lost)
    newcomers = tuple(absence.newcomer for absence in found if absence.newcomer)
    carried = tuple(persistences(layout, rows.design, predictor))
    return Calibrated(
        family, replace(predictor, newcomers=newcomers, persistences=carried), bars, (sample, z)
    )


def _left_out(rows: Rows, family: Family, predictor: Predictor, noise: float) -> tuple[Rows, Floats, Floats]:
    """z and its variance, had each row been left out: from the leverage h = weight × variance / noise."""
    z, variance = predictor(rows.design), predictor.variance(rows.design)
    response, weights = family.working(rows, z, noise)
    leverages = (weights * variance / noise).clip(max=MOST_LEVERAGE)
    return rows, z - leverages / (1 - leverages) * (response - z), variance / (1 - leverages)
