"""Sums of terms with their posterior bands: each feature's curve, each order's trend, and each level's effects."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from convexmtl.columns.names import suggestion
from convexmtl.core.arrays import Floats
from convexmtl.core.covariance import Block
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Curve, Linear
from convexmtl.multilinear.model import Fit
from convexmtl.multilinear.reading.slopes import raw_units, target_unit, with_interval

_POINTS, _DATES = 100, 1_000  # on a feature's curve; more on a date's, for its seasons
_DEVIATIONS = 2.0  # either side of its centre, over which a logarithm with no curve is drawn


def shared_curves(fit: Fit) -> dict[Hashable, pd.DataFrame]:
    layout, found = fit.layout, {}
    n_features, curves = len(layout.encoder.names), _curves(fit)
    logarithms = {each.column: each for each in layout.scales.logarithms}
    owners = {span[0]: column.name for column, span in layout.encoder.spans}
    for j in sorted({*logarithms, *(index for index in curves if index < n_features)}):
        low, high = curves[j].knots[[0, -1]] if j in curves else (-_DEVIATIONS, _DEVIATIONS)
        u = np.linspace(low, high, _POINTS)
        design = layout.at_centre(np.zeros((_POINTS, len(layout.task_shape)), np.int64))
        design.x[:, j] = u
        band = _band(fit, design, partial(_shared_on, j))
        values = logarithms[j].inverse(u) if j in logarithms else u
        found[owners[j]] = band.assign(value=layout.encoder.centres[j] + layout.encoder.scales[j] * values)
    for k, order in enumerate(layout.orders):
        if order.mode < 0 and n_features + k in curves:
            design = layout.at_centre(np.zeros((_DATES, len(layout.task_shape)), np.int64))
            design.places[:, k] = np.linspace(order.first, order.last, _DATES)
            band = _band(fit, design, partial(_shared_on, n_features + k))
            found[order.name] = band.assign(value=order.labels(design.places[:, k]))
        elif n_features + k in curves:
            labels = layout.levels[order.name].labels
            places = order.places(labels)
            band = _level_band(fit, order.mode).assign(value=order.labels(places))
            found[order.name] = band.iloc[np.argsort(places)].reset_index(drop=True)
    return {name: frame[["value", "estimate", "low", "high"]] for name, frame in found.items()}


def level_table(fit: Fit, column: Hashable) -> pd.DataFrame:
    """Each level's rows, its offset from the average level, and how its slopes differ from the shared ones."""
    layout = fit.layout
    if column not in layout.task_labels:
        raise ValueError(f"{column!r} is not a task column: {suggestion(column, list(layout.task_labels))}")
    mode, labels = list(layout.task_labels).index(column), layout.task_labels[column]
    table = _level_band(fit, mode).rename(columns={"estimate": "offset"})
    table.insert(0, "rows", np.bincount(fit.tasks[:, mode], fit.counts, len(labels)).astype(np.int64))
    slopes = np.zeros((len(labels), len(layout.encoder.names) + 1))
    for fitted in fit.predictor.terms:
        if fitted.term.per == (mode,) and isinstance(fitted.term.basis, Linear):
            slopes[np.ix_(fitted.keys, fitted.term.reads)] += fitted.term.basis.slopes(fitted.coefficients)
    own = pd.DataFrame(slopes[:, :-1] * target_unit(fit) / raw_units(fit)[1], columns=layout.encoder.names)
    own = own.loc[:, own.any()].add_prefix("slope on ")
    return pd.concat([table, own], axis=1).set_axis(labels.rename(column))


def _level_band(fit: Fit, mode: int) -> pd.DataFrame:
    """The offsets, the curves along the mode if it is ordered, and the low-rank part's mean over the level's tasks."""
    layout = fit.layout
    tasks = np.full((layout.task_shape[mode], len(layout.task_shape)), -1)
    tasks[:, mode] = np.arange(len(tasks))
    along = [(len(layout.encoder.names) + k,) for k, order in enumerate(layout.orders) if order.mode == mode]
    band = _band(
        fit,
        layout.at_centre(tasks),
        lambda term: (term.per == (mode,) and not term.basis) or (not term.per and term.reads in along),
    )
    low_rank, levels = fit.predictor.low_rank(layout.at_centre(fit.tasks)), fit.tasks[:, mode]
    means = np.bincount(levels, low_rank - low_rank.mean(), len(tasks)) / np.bincount(
        levels, minlength=len(tasks)
    ).clip(1)
    return with_interval(
        band["estimate"].to_numpy() + target_unit(fit) * means, band["std_error"].to_numpy(), band.index
    )


def _band(fit: Fit, design: Design, chosen: Callable[[Additive], bool]) -> pd.DataFrame:
    predictor, n_rows = fit.predictor, len(design)
    estimate, blocks = np.zeros(n_rows), []
    for fitted in predictor.terms:
        levels = np.zeros(n_rows, np.int64) if fitted.term.per else None
        absent = Block(levels, len(fitted.keys), np.zeros((n_rows, fitted.coefficients.shape[1])))
        blocks.append(fitted.block(design) if chosen(fitted.term) else absent)
        if chosen(fitted.term):
            estimate += fitted(design)
        elif isinstance(basis := fitted.term.basis, Curve) and chosen(replace(fitted.term, per=())):
            estimate += design.columns(basis) @ fitted.coefficients.mean(
                axis=0
            )  # the average level's own curve
    variance: Floats = np.full(n_rows, np.nan)
    if predictor.covariance is not None:
        variance = predictor.covariance.variance(blocks, np.zeros((n_rows, 1)))
    return with_interval(
        target_unit(fit) * estimate, target_unit(fit) * np.sqrt(variance), pd.RangeIndex(n_rows)
    )


def _shared_on(column: int, term: Additive) -> bool:
    return not term.per and (term.reads == (column,) or isinstance(term.basis, Linear))


def _curves(fit: Fit) -> dict[int, Curve]:
    shared = (fitted.term.basis for fitted in fit.predictor.terms if fitted.variance)
    return {basis.input: basis for basis in shared if isinstance(basis, Curve)}
