"""The variances of given terms, by REML. Other losses take penalised quasi-likelihood (PQL):

repeat:  response, weights ← the working rows at z;   variances, z ← REML on those
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast import MixedFit, MixedModel
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.additive import Additive, FittedTerm
from convexmtl.multilinear.effects.bases import Curve
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.predictor import Predictor

TOLERANCE = 0.03  # nats of evidence: a variance is then within a quarter of its standard error
SETTLED = 0.05  # PQL ends when z moves by this share of the noise
MOST_PASSES = 12  # of PQL. It only has to find the ridges: the convex solve makes z exact
LEAST_RESIDUAL = 0.05  # of the rows, in degrees of freedom that the noise keeps
MOST_LEVERAGE = 0.995  # past it, 1 − h is lost in the error of h
MOST_JOINT = 0.8  # leverage of replicates together, whose sum overstates it wherever their columns differ
FAINT = 0.2  # of a heavy row's weight
MOST_STEP = 3.0  # of a row's log mean or log odds in one pass, as Newton's method overshoots from afar
MOST_LOG_ODDS = (
    5.0  # the deviation of a term, on the log or logit scale, however well zeros or classes separate
)
DISPERSIONS = (
    0.0,
    *np.geomspace(0.03, 300, 17),
)  # times the mean count: from Poisson's variance to the gamma's


@dataclass(frozen=True, eq=False)
class Effects:
    """The mixed model of `terms`, fitted to the working `response` and `weights` of encoded rows."""

    rows: Rows
    family: Family
    terms: tuple[Additive, ...]
    model: MixedModel
    fit: MixedFit
    response: Floats
    weights: Floats

    @classmethod
    def of(
        cls,
        rows: Rows,
        family: Family,
        terms: Sequence[Additive],
        start: Self | None = None,
        *,
        passes: int = MOST_PASSES,
        tol: float = TOLERANCE,
    ) -> Self:
        """`start` gives the first variances, and the first z if it was fitted to as many rows."""
        model = MixedModel([term.block(rows.design) for term in terms], len(rows))
        variances, noise = (start.guess(terms), start.noise) if start else (np.zeros(len(terms)), 0.0)
        z = start.fitted if start and len(start.rows) == len(rows) else None
        kept = 1.0 if start is None or z is None else _kept(start.weights, start.fit)
        for _ in range(1 if family.gaussian else passes):
            if family.poisson:
                family = replace(family, dispersion=dispersion(rows, z, kept))
            response, weights = family.working(rows, z, noise)
            fit = _reml(model, rows, family, terms, response, weights, variances, noise, z, tol)
            step = fit.fitted - (0.0 if z is None else z)
            settled = z is not None and weights @ step**2 <= SETTLED**2 * fit.noise * rows.counts.sum()
            z = fit.fitted if z is None or family.loss.robust else z + step.clip(-MOST_STEP, MOST_STEP)
            variances, noise, kept = fit.variances, fit.noise, _kept(weights, fit)
            if settled:
                break
        return cls(rows, family, tuple(terms), model, fit, response, weights)

    @classmethod
    def given(cls, rows: Rows, family: Family, terms: Sequence[Additive], ridges: Floats) -> Self:
        """At the variances that these ridges on the mean loss imply."""
        model = MixedModel([term.block(rows.design) for term in terms], len(rows))
        response, weights = family.working(rows, None)
        spread = np.average((response - np.average(response, weights=weights)) ** 2, weights=weights)
        noise = 1.0 if family.loss.binary else float(spread * weights.sum() / rows.counts.sum()) or 1.0
        fit = model.solve(response, noise / (ridges * rows.weights.sum()), noise, weights)
        return cls(rows, family, tuple(terms), model, fit, response, weights)

    @property
    def variances(self) -> Floats:
        return self.fit.variances

    @property
    def noise(self) -> float:
        return self.fit.noise

    @property
    def fitted(self) -> Floats:
        return self.fit.fitted

    @property
    def freedom(self) -> float:
        """The effective number of coefficients."""
        return 1 + float(self.fit.freedom.sum())

    @property
    def active(self) -> list[Additive]:
        return [term for term, variance in zip(self.terms, self.variances, strict=True) if variance > 0]

    @cached_property
    def left_out(self) -> Floats:
        """Each row's z, had the row been left out with its replicates."""
        kept = 1 - joint_leverages(self.fit.leverages, self.rows.counts)
        return np.asarray(self.response - (self.response - self.fitted) / kept)

    def guess(self, terms: Sequence[Additive]) -> Floats:
        """Variances to start other terms from. A new shared trend or walk starts as large as the largest offsets."""
        known = dict(zip((term.name for term in self.terms), self.variances, strict=True))
        largest = max((known[term.name] for term in self.terms if term.basis is None), default=0.0)
        # With no noise left, REML could not tell that a walk is idle beside an exact trend.
        kinds = ("trend", "walk") if self.noise > 1e-8 * largest else ("trend",)
        trends = [
            isinstance(term.basis, Curve) and term.basis.linear and term.basis.kind in kinds and not term.per
            for term in terms
        ]
        return np.array(
            [known.get(term.name, largest * trend) for term, trend in zip(terms, trends, strict=True)]
        )

    def refit(self, response: Floats, weights: Floats) -> Self:
        """With the variances estimated again. A row of weight 0 is held out."""
        fit = _reml(
            self.model,
            self.rows,
            self.family,
            self.terms,
            response,
            weights,
            self.variances,
            self.noise,
            None,
        )
        return replace(self, fit=fit, response=response, weights=weights)

    def solve(self, response: Floats, weights: Floats) -> Self:
        """At the same variances."""
        fit = self.model.solve(response, self.variances, self.noise, weights)
        return replace(self, fit=fit, response=response, weights=weights)

    def predictor(self, *, covariance: bool = True) -> Predictor:
        terms = tuple(
            FittedTerm(term, self.rows.design.groups(term.per)[1], coefficients, float(variance))
            for term, coefficients, variance in zip(
                self.terms, self.fit.coefficients, self.variances, strict=True
            )
        )
        return Predictor(
            float(self.fit.unpenalised[0]), terms, None, self.fit.covariance if covariance else None
        )


def _reml(
    model: MixedModel,
    rows: Rows,
    family: Family,
    terms: Sequence[Additive],
    response: Floats,
    weights: Floats,
    variances: Floats,
    noise: float,
    z: Floats | None,
    tol: float = TOLERANCE,
) -> MixedFit:
    centres, deviations = np.reshape([term.prior or (0.0, np.inf) for term in terms], (-1, 2)).T
    estimate = partial(
        model.reml,
        response,
        weights,
        n_observations=None if family.loss.binary else _observations(rows, response, weights, z),
        start=variances / noise if noise else None,
        prior=(
            centres - (0.0 if family.loss.binary else np.log(weights.sum() / rows.counts.sum())),
            deviations,
        ),
        cost=np.array([term.hurdle for term in terms]),
        tol=tol,
    )
    least = 1.0 if family.loss.binary else 0.0
    if family.poisson:
        least = _least_noise(rows.y, rows.y if z is None else np.exp(z + rows.design.offset))
    fit = estimate(noise=least if family.loss.binary else None)
    if fit.noise < least:
        fit = estimate(noise=least)
    most = np.array([MOST_LOG_ODDS**2 if term.prior is None else np.inf for term in terms])
    if (family.loss.binary or family.poisson) and (fit.variances > most).any():
        fit = model.solve(response, np.minimum(fit.variances, most), fit.noise, weights)
    # Terms that can pass through every row may leave no noise at all, and then no residual to validate on.
    most_freedom = (1 - LEAST_RESIDUAL) * (rows.counts[weights > 0].sum() - 1)
    while not family.loss.binary and fit.freedom.sum() > most_freedom:
        fit = model.solve(response, fit.variances, 10 * fit.noise, weights)
    return fit


def _observations(rows: Rows, response: Floats, weights: Floats, z: Floats | None) -> float:
    """The rows that count in the likelihood. A faint one does only as far as it is as noisy as its weight says.

    Otherwise rows whose weights tend to 0 would go on dividing the noise among them.
    """
    counts, solid = rows.counts * (weights > 0), solidity(rows)
    squares = weights * (response - (np.average(response, weights=weights) if z is None else z)) ** 2
    noise = squares @ solid / (counts @ solid or 1.0)
    return float(counts @ solid + min(counts @ (1 - solid), squares @ (1 - solid) / (noise or 1.0)))


def joint_leverages(leverages: Floats, counts: Floats) -> Floats:
    """Of each row together with its replicates, where it counts as less than one row."""
    joint = np.minimum(leverages / counts.clip(max=1), leverages.clip(MOST_JOINT))
    return np.asarray(joint.clip(max=MOST_LEVERAGE))


def solidity(rows: Rows) -> Floats:
    """1 for a row of ordinary weight, and falling to 0 with the weight of a faint one."""
    each = rows.weights / rows.counts
    return np.asarray((each / (FAINT * np.quantile(each, 0.9))).clip(max=1))


def _kept(weights: Floats, fit: MixedFit) -> Floats:
    """About 1 − leverage: the share of its noise's variance that a row's residual keeps. Heavy rows keep the least."""
    scale = fit.freedom.sum() / weights.sum()
    for _ in range(5):
        scale *= fit.freedom.sum() / ((1 - 1 / (1 + scale * weights)).sum() or 1.0)
    return np.asarray(1 / (1 + scale * weights))


def dispersion(rows: Rows, z: Floats | None, kept: Floats | float = 1.0) -> float:
    """The α that evens the residuals most, in units of √(μ + α μ²): Carroll and Ruppert's pseudo-likelihood."""
    typical = float(rows.y.mean()) or 1.0
    if z is None:
        return 1 / typical
    mean = np.exp(z + rows.design.offset).clip(1e-6 * typical)
    squares = (rows.y - mean) ** 2 * rows.weights / kept

    variances = [mean + alpha / typical * mean**2 for alpha in DISPERSIONS]
    noises = np.array([np.mean(squares / each) for each in variances])
    misfits = np.log(noises + 1e-300) + [np.log(each).mean() for each in variances]
    misfits[1:][noises[1:] < _least_noise(rows.y, mean)] = np.inf
    return float(DISPERSIONS[np.argmin(misfits)] / typical)


def _least_noise(y: Floats, mean: Floats) -> float:
    """Where the target is mostly 0, its variance is at least its mean times the size of an event.

    Without this bound, fitted zeros look like the gamma's small amounts, and drive the fit further down.
    """
    if y.all() or not y.any():
        return 0.0
    events, smallest = y[(y > 0) & (mean <= np.quantile(mean[y == 0], 0.9))], float(y[y > 0].min())
    return 0.75 * max(
        float(np.median(events)) if len(events) else 0.0,
        smallest if np.median(y) == 0 else min(smallest, 1.0),
    )
