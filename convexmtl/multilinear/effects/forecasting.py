"""Later periods: hold out the last fifth of an order, and see how far trends should be followed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.scales import Scales
from convexmtl.multilinear.effects.bases import Curve
from convexmtl.multilinear.effects.candidates import ROWS_PER_PLACE
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.predictor import Persistence, Predictor

HELD_OUT = 0.2  # of the distinct places
FEWEST_PLACES = 5
DAMPINGS = (1.0, 0.75, 0.5, 0.25, 0.0)  # as in Gardner and McKenzie's damped trend
USUAL_DAMPING = 0.75  # where the last periods cannot tell


@dataclass(frozen=True, eq=False)
class Backtest:
    """z and its variance on the last `rows` along one input, from a fit to the others, at the best `damping`."""

    input: int
    rows: Ints
    z: Floats
    variance: Floats
    damping: float


def backtests(layout: Layout, effects: Effects) -> Iterator[Backtest]:
    """For each ordered mode, and each feature that is a schedule, along which the model has a curve."""
    design = effects.rows.design
    for index in sorted({term.basis.input for term in effects.active if isinstance(term.basis, Curve)}):
        places = np.unique(design.input(index))
        ordered = index >= design.x.shape[1]
        if len(places) >= FEWEST_PLACES and (ordered or _is_schedule(effects, index, len(places))):
            yield _backtest(layout, effects, index, float(np.quantile(places, 1 - HELD_OUT, method="lower")))


def damped(
    layout: Layout, predictor: Predictor, index: int, last: float, damping: float
) -> tuple[Layout, Predictor]:
    """Past `last`. A feature is slowed itself, for its slopes too. Along an order only curves are, and no season."""
    if index >= len(layout.encoder.names):
        return layout, _with_curves(predictor, index, lambda curve: replace(curve, damping=damping))
    scales = replace(layout.scales, dampings=(*layout.scales.dampings, (index, last, damping)))
    return replace(layout, scales=scales), predictor


def persistences(layout: Layout, design: Design, predictor: Predictor) -> Iterator[Persistence]:
    """The regression of the low-rank part on its own value a tenth of the range earlier."""
    now = predictor.low_rank(design)
    for column, order in enumerate(layout.orders if now.any() else ()):
        if order.mode < 0:
            continue
        found = Persistence(order.mode, column, order.places(layout.levels[order.name].labels), 0.0)
        lag = max(HELD_OUT / 2 * (order.last - order.first), np.diff(np.sort(found.places)).min())
        rows = design.places[:, column] - lag >= order.first
        earlier = predictor.low_rank(found.nearest(design.changed(places=design.places - lag)))[rows]
        yield replace(found, share=float(np.clip(earlier @ now[rows] / (earlier @ earlier or 1.0), 0, 1)))


def _is_schedule(effects: Effects, index: int, n_places: int) -> bool:
    per_level = any(term.per and term.reads == (index,) for term in effects.active)
    return per_level and len(effects.rows) >= ROWS_PER_PLACE * n_places


def _backtest(layout: Layout, effects: Effects, index: int, last: float) -> Backtest:
    late = effects.rows.design.input(index) > last
    rows = np.flatnonzero(late)
    predictor = effects.solve(effects.response, effects.weights * ~late).predictor()
    predictor = _with_curves(predictor, index, lambda curve: curve.until(last))
    design, weights = effects.rows.design.take(rows), effects.weights[rows]

    def at(damping: float) -> tuple[Predictor, Design]:
        slowed, found = damped(replace(layout, scales=Scales()), predictor, index, last, damping)
        return found, design.changed(x=slowed.scales(design.x.copy()))

    level, straight = (Predictor.__call__(*at(damping)) for damping in (0.0, 1.0))
    tried = level + np.outer(DAMPINGS, straight - level)
    losses = (effects.response[rows] - tried) ** 2 @ weights
    # One backtest is one draw of the future, so it only tilts the usual damping: by its loss, not by its rows.
    beliefs = ((losses.min() + 1e-300) / (losses + 1e-300)) ** 8 * np.exp(
        -4 * (np.array(DAMPINGS) - USUAL_DAMPING) ** 2
    )
    damping = float(np.average(DAMPINGS, weights=beliefs))
    variance = Predictor.variance(*at(damping))
    return Backtest(index, rows, level + damping * (straight - level), variance, damping)


def _with_curves(predictor: Predictor, index: int, change: Callable[[Curve], Curve]) -> Predictor:
    terms = tuple(
        replace(fitted, term=replace(fitted.term, basis=change(basis)))
        if isinstance(basis := fitted.term.basis, Curve) and basis.input == index
        else fitted
        for fitted in predictor.terms
    )
    return replace(predictor, terms=terms)
