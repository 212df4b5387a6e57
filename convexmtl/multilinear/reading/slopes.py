"""The linear part of a fit, on the link's scale and in the features' own units.

A feature that enters by its logarithm is given by its slope at its geometric mean.
"""

from statistics import NormalDist

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from convexmtl.columns.features import Category
from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.effects.bases import Linear
from convexmtl.multilinear.model import Fit

Z_95 = NormalDist().inv_cdf(0.975)
_AVERAGED_TASKS = 2_000  # over which the low-rank part's slopes are averaged
_OWED = 0.2  # of a slope's variance, for a term's levels to limit its degrees of freedom
_NO_PRIOR = 1e-9  # of the prior's precision, left so that collinear features get a wide interval and no error


def task_slopes(fit: Fit, tasks: Ints) -> tuple[Floats, Floats]:
    """Each task's slopes, and its value where every number and indicator is 0."""
    design, predictor = fit.layout.at_centre(tasks), fit.predictor
    n_features = design.x.shape[1]
    z, slopes = np.full(len(tasks), predictor.intercept), low_rank_slopes(fit, tasks)
    if predictor.tensor is not None:
        z += predictor.tensor.predict(design.features, tasks)
    for fitted in predictor.terms:
        basis = fitted.term.basis
        z += fitted(design) if basis is None or basis.linear else 0
        if isinstance(basis, Linear):
            levels, columns = fitted.levels(design), np.array(basis.reads)
            own = basis.slopes(fitted.coefficients)[levels] * (levels >= 0)[:, None]
            slopes[:, columns[columns < n_features]] += own[:, columns < n_features]
    centres, units = raw_units(fit)
    slopes *= fit.family.units.at(tasks)[1][:, None] / units
    return slopes, fit.family.linked(z, design) + fit.family.shift - slopes @ centres


def low_rank_slopes(fit: Fit, tasks: Ints) -> Floats:
    """(tasks, features), in the problem's units."""
    design = fit.layout.at_centre(tasks)
    slopes = np.zeros(design.x.shape)
    if fit.predictor.tensor is not None or fit.measurement is not None:
        at_centre = fit.predictor.low_rank(design)
        for j, unit in enumerate(np.eye(slopes.shape[1])):
            slopes[:, j] = fit.predictor.low_rank(design.changed(x=design.x + unit)) - at_centre
    return slopes


def raw_units(fit: Fit) -> tuple[Floats, Floats]:
    """(centres, units): a column of x is (raw − centre) / unit."""
    encoder = fit.layout.encoder
    at, per = fit.layout.scales.tangents(len(encoder.names))
    return encoder.centres + encoder.scales * at, encoder.scales * per


def shared_slopes(fit: Fit) -> pd.DataFrame:
    """Generalised least squares, as in lme4: the posterior of the shared slopes, with their prior divided out."""
    encoder, predictor = fit.layout.encoder, fit.predictor
    low_rank = low_rank_slopes(fit, fit.tasks[:: 1 + len(fit.tasks) // _AVERAGED_TASKS])
    estimate, error = low_rank.mean(axis=0), np.full(len(encoder.names), np.nan)
    for position, fitted in enumerate(predictor.terms):
        if fitted.term.per or not isinstance(fitted.term.basis, Linear):
            continue
        columns, mean = np.array(fitted.term.reads), fitted.coefficients[0]
        if predictor.covariance is not None and fitted.term.prior is not None:
            covariance = predictor.covariance.of([position])[1:, 1:]
            centring = np.eye(len(mean)) - _category_means(fit)
            if low_rank.any():  # which shares the average slope, so that the prior cannot be divided out
                error = np.sqrt(
                    (centring @ covariance @ centring).diagonal()
                    + fit.bars.noise / fit.counts.sum()
                    + low_rank.var(axis=0) / len(low_rank)
                )
            else:
                ungrouped = (1 - _NO_PRIOR) * centring / fitted.variance
                widening = np.linalg.inv(np.eye(len(mean)) - covariance @ ungrouped)
                mean, error = (
                    widening @ mean,
                    np.sqrt(np.abs((centring @ widening @ covariance @ centring).diagonal())),
                )
        estimate[columns[columns < len(estimate)]] += mean[columns < len(estimate)]
    units = target_unit(fit) / raw_units(fit)[1]
    return with_interval(
        estimate * units,
        error * units,
        pd.Index(encoder.names, name="feature"),
        stdtrit(_freedom(fit, error), 0.975),
    )


def importances(fit: Fit) -> Floats:
    layout = fit.layout
    squares = np.mean(low_rank_slopes(fit, fit.tasks[:: 1 + len(fit.tasks) // _AVERAGED_TASKS]) ** 2, axis=0)
    squares = np.append(squares, np.zeros(len(layout.orders) + 1))
    for fitted in fit.predictor.terms:
        if isinstance(basis := fitted.term.basis, Linear):
            squares[list(basis.reads)] += np.mean(basis.slopes(fitted.coefficients) ** 2, axis=0)
        else:
            squares[list(fitted.term.reads)] += np.mean(fitted.coefficients**2)
    found = {column.name: np.sqrt(squares[span].sum()) for column, span in layout.encoder.spans}
    found |= dict.fromkeys(layout.encoder.ignored, 0.0)
    return np.array([found.get(name, 1 + max(found.values(), default=0)) for name in layout.columns])


def with_interval(
    estimate: Floats, error: Floats, index: pd.Index, reach: Floats | float = Z_95
) -> pd.DataFrame:
    columns = {
        "estimate": estimate,
        "std_error": error,
        "low": estimate - reach * error,
        "high": estimate + reach * error,
    }
    return pd.DataFrame(columns, index)


def target_unit(fit: Fit) -> float:
    """Of z. Targets in different units share none, and count in their own deviations."""
    scale = fit.family.units.scale
    return float(scale[0]) if len(scale) == 1 else 1.0


def _freedom(fit: Fit, error: Floats) -> Floats:
    """The containment rule: a slope that varies by level, or owes its error to offsets, has levels − 1 of freedom."""
    n_rows = fit.counts.sum()
    freedom, within = (
        np.full(len(error), max(n_rows - len(error), 1.0)),
        fit.terms["variance"].get("noise", 0) / n_rows,
    )
    for fitted in (each for each in fit.predictor.terms if each.term.per and each.variance):
        n_levels, owed = len(fitted.keys), np.isin(np.arange(len(error)), fitted.term.reads)
        if fitted.term.basis is None:
            owed = error**2 > 2 * within
        owed &= isinstance(fitted.term.basis, Linear | None) & (fitted.variance / n_levels > _OWED * error**2)
        freedom[owed] = freedom[owed].clip(max=max(n_levels - 1, 1))
    return freedom


def _category_means(fit: Fit) -> Floats:
    """The projection on the mean of each category's indicators, which the intercept already holds."""
    projection = np.zeros((len(fit.layout.encoder.names),) * 2)
    for column, span in fit.layout.encoder.spans:
        if isinstance(column, Category) and abs(sum(column.centres) - 1) < 1e-9:
            projection[span.start : span.stop, span.start : span.stop] = 1 / len(span)
    return projection
