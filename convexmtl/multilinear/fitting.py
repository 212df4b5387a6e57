"""A whole fit: the effects on a pilot, then on all rows; the convex fit; its refinement; and the calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Ints
from convexmtl.core.gp import Posterior
from convexmtl.core.losses import Squared
from convexmtl.core.problem import Problem
from convexmtl.fast import cores
from convexmtl.multilinear.calibrating import calibrate
from convexmtl.multilinear.convex import fit_convex
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.nesting import find_parents
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.training import Training
from convexmtl.multilinear.effects.estimate import MOST_PASSES, SETTLED, Effects
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.forecasting import backtests
from convexmtl.multilinear.effects.limits import with_limits
from convexmtl.multilinear.effects.links import choose_link, families
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.effects.replicates import discounted
from convexmtl.multilinear.error_bars import ByLevel
from convexmtl.multilinear.model import Fit
from convexmtl.multilinear.posing import Pose
from convexmtl.multilinear.refining import refine_fit
from convexmtl.multilinear.settings import Settings

UNEVEN, ROWS_PER_LEVEL = 0.15, 30  # nats a row, as when half the levels have three times the deviation
HEADROOM = 1.5  # over the largest target, up to which a log link may predict
TENSOR_PASSES = 3  # over a large table of counts once W is fitted too; Newton's method is then at rounding


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fit, and what holds its training rows and so is never saved. `held_out` has z on some rows of the pilot."""

    fit: Fit
    problem: Problem
    posterior: Posterior | None
    held_out: tuple[Ints, np.ndarray]


@dataclass(frozen=True, eq=False)
class _Start:
    """The mixed model on the pilot's `rows`, which are in the data's units."""

    layout: Layout
    rows: Rows
    family: Family
    pose: Pose


def pose(training: Training, settings: Settings, relabel: Callable[[Rows], Rows] = replace) -> Problem:
    """The convex problem, before any tuning."""
    start = _begin(training, settings, relabel)
    found = start.pose if training.read is None else _on_all_rows(training, settings, start, relabel, None)
    return found.problem(found.rows)


def fit(training: Training, settings: Settings, relabel: Callable[[Rows], Rows] = replace) -> Outcome:
    """`relabel` turns the table's rows into those to fit, as a classifier does for each class.

    Where the noise then proves very uneven between the levels of a mode, they are weighted for it and fitted again.
    """
    outcome, unevenness = _fit_once(training, settings, relabel)
    bars = outcome.fit.bars
    well_known = bars.wider and outcome.fit.counts.sum() >= ROWS_PER_LEVEL * len(bars.wider.factors)
    if not (
        bars.wider and well_known and unevenness > UNEVEN and outcome.fit.family.gaussian and settings.refine
    ):
        return outcome
    precision = np.average(
        1 / bars.wider.factors[outcome.fit.tasks[:, bars.wider.mode]], weights=outcome.fit.counts
    )
    noisier = replace(bars.wider, factors=bars.wider.factors * precision)
    outcome = _fit_once(training, settings, partial(_by_precision, noisier, relabel))[0]
    return replace(outcome, fit=replace(outcome.fit, error_bars=replace(outcome.fit.bars, noisier=noisier)))


def _ceiling(start: _Start, predictor: Predictor, reduced: Effects | None) -> float:
    """Of z under a log link: somewhat above the largest rate of the pilot, and that fitted to a `reduced` table."""
    rows, family = start.rows, start.family
    if family.link != "log" or not rows.y.any():
        return math.inf
    seen = np.log(np.max(rows.y * np.exp(-rows.design.offset)))
    (centre,), (scale,) = family.units.centre, family.units.scale
    fitted = -math.inf if reduced is None else predictor(reduced.rows.design).max()
    return float(max((seen - centre) / scale, fitted) + math.log(HEADROOM) / scale)


def _by_precision(noisier: ByLevel, relabel: Callable[[Rows], Rows], rows: Rows) -> Rows:
    return relabel(replace(rows, weights=rows.weights / noisier(rows.design)))


def _fit_once(
    training: Training, settings: Settings, relabel: Callable[[Rows], Rows]
) -> tuple[Outcome, float]:
    start = _begin(training, settings, relabel)
    layout, family, predictor = start.layout, start.family, None
    for _ in range(TENSOR_PASSES):
        posed = (
            start.pose
            if training.read is None
            else _on_all_rows(training, settings, start, relabel, predictor)
        )
        tasks, counts = _tasks(posed.mixed.rows)
        layout = replace(layout, parents=find_parents(tasks, counts, layout.task_shape))
        convex = fit_convex(posed, layout, training, settings)
        refined = refine_fit(convex, layout, settings.seed) if settings.refine else None
        predictor = refined.predictor if refined else posed.predictor(convex.tuned.solution)
        if training.read is None or not family.poisson or not (refined or predictor.tensor):
            break
    assert predictor is not None
    mixed = refined.mixed if refined else posed.mixed
    validation = refined.validation if refined else convex.validation
    with cores():
        tests, design = list(backtests(layout, start.pose.mixed)), start.rows.design
        curved = settings.wishes.curved(layout, design.x) if settings.wishes else []
        layout = with_limits(layout, start.pose.mixed, predictor, mixed.noise, curved)
    guessed = layout.guessed(training.pilot.frame)[training.pilot.observed.nonzero()[0]]
    final = calibrate(
        layout,
        replace(start.rows, design=replace(design, guessed=guessed)),
        family,
        predictor,
        mixed,
        tasks,
        validation,
        tests,
        piloted=training.read is not None,
    )
    terms = _terms(mixed) if settings.wishes else _terms(mixed)[:0]
    measurement = refined.measurement if refined else None
    fitted = Fit(
        final.layout,
        final.family,
        final.predictor,
        final.error_bars,
        convex.tuned,
        measurement,
        terms,
        tasks,
        counts,
        _ceiling(start, predictor, mixed if training.read else None) if curved else math.inf,
    )
    return Outcome(
        fitted, convex.problem, refined.posterior if refined else None, final.held_out
    ), final.unevenness


@cores()
def _begin(training: Training, settings: Settings, relabel: Callable[[Rows], Rows]) -> _Start:
    def pilot(layout: Layout) -> Rows:
        return _weighted(_in_units(training.unit, relabel, training.pilot.rows(layout)), settings)

    layout, rows = training.layout, pilot(training.layout)
    layout = replace(layout, parents=find_parents(*_tasks(rows), layout.task_shape))
    if settings.wishes is None:
        family = families(settings, layout, rows, training.least)[-1]
        return _Start(
            layout,
            rows,
            family,
            Pose.given(family.encode(rows), family, settings.effects, settings.intercept),
        )
    if settings.wishes.terms is None and training.read is None and not settings.loss.binary:
        counted = discounted(layout, rows)
        rows = replace(counted, folds=rows.folds) if training.grouped else counted
    chosen = choose_link(settings, settings.wishes, layout, rows, training.least)
    rows = replace(rows, design=replace(chosen.effects.rows.design, offset=rows.design.offset))
    return _Start(chosen.layout, rows, chosen.effects.family, Pose.of(chosen.effects))


def _on_all_rows(
    training: Training,
    settings: Settings,
    start: _Start,
    relabel: Callable[[Rows], Rows],
    predictor: Predictor | None,
) -> Pose:
    """The pilot's terms, estimated again on the reduced table. For counts, that is of the working rows."""
    assert training.read is not None
    mixed, family = start.pose.mixed, start.family
    terms = [term for term in mixed.terms if term in mixed.active or term.basis is None]
    bases = list(dict.fromkeys(term.basis for term in terms if term.basis))
    reduce = partial(Rows.reduced, bases=bases, groupings=sorted({k for term in terms for k in term.per}))
    reducible = family.gaussian or family.poisson
    working = replace(family, loss=Squared()) if reducible else family
    around = predictor or mixed.predictor(covariance=False)
    for _ in range(MOST_PASSES if family.poisson and predictor is None else 1):
        work = partial(
            _work,
            partial(_in_units, training.unit, relabel),
            family,
            around,
            reduce if reducible else replace,
        )
        rows = _weighted(training.read(start.layout, work, reduce), settings)
        if settings.wishes is None:
            return Pose.given(rows, working, settings.effects, settings.intercept)
        mixed = Effects.of(rows, working, terms, mixed)
        moved, around = mixed.fitted - around(rows.design), mixed.predictor(covariance=False)
        if np.average(moved**2, weights=rows.weights) <= (SETTLED / 25) ** 2:
            break
    return Pose.of(mixed)


def _work(
    prepare: Callable[[Rows], Rows],
    family: Family,
    around: Predictor,
    reduce: Callable[[Rows], Rows],
    rows: Rows,
) -> Rows:
    rows = family.encode(prepare(rows))
    if family.poisson:
        response, weights = family.working(rows, around(rows.design))
        rows = replace(
            rows, design=replace(rows.design, offset=np.zeros(len(rows))), y=response, weights=weights
        )
    return reduce(rows)


def _in_units(unit: float, relabel: Callable[[Rows], Rows], rows: Rows) -> Rows:
    return relabel(replace(rows, weights=rows.weights / unit))


def _weighted(rows: Rows, settings: Settings) -> Rows:
    if settings.weighting == "samples":
        return rows
    task = rows.design.groups(tuple(range(rows.design.n_modes)))[0]
    weights = rows.weights / np.bincount(task, rows.counts)[task]
    return replace(rows, weights=weights * (rows.weights.sum() / weights.sum()))


def _tasks(rows: Rows) -> tuple[Ints, Ints]:
    """The tasks that have rows, in C order, and how many each has."""
    task, keys = rows.design.groups(tuple(range(rows.design.n_modes)))
    return np.column_stack(np.unravel_index(keys, rows.design.task_shape)), np.bincount(
        task, rows.counts
    ).round().astype(np.int64)


def _terms(mixed: Effects) -> pd.DataFrame:
    """What each term adds to the variance of z, and its degrees of freedom; then the noise."""
    rows, found = mixed.rows, {}
    for term, variance, freedom, coefficients in zip(
        mixed.terms, mixed.variances, mixed.fit.freedom, mixed.fit.coefficients, strict=True
    ):
        columns = term.columns(rows.design)
        size = 1.0 if columns is None else np.average(np.vecdot(columns, columns), weights=rows.weights)
        own = (
            variance * size
            if term.per or columns is None
            else np.cov(columns @ coefficients[0], aweights=rows.weights, ddof=0).item()
        )
        found[term.name] = own, freedom
    found["noise"] = mixed.noise, rows.counts.sum() - mixed.freedom
    return pd.DataFrame.from_dict(found, "index", float, ["variance", "freedom"])
