"""The model of a table. A hole in column j is predicted as

    λ_j × g_j⁻¹(linear prediction from the row's other entries, on the scales g + Gaussian process over the rows)
    + (1 − λ_j) × linear prediction on the values as given

The powers g make skewed columns normal, and the process corrects what is not linear. λ_j is fitted to
leave-one-out errors, and keeps the sums and differences that a power would bend.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.stats import boxcox_llf

from convexmtl import progress
from convexmtl.completion.autocorrelation import runs_in_order
from convexmtl.completion.result import Prediction, rms
from convexmtl.completion.scale import POWERS, Scale
from convexmtl.completion.tables.gaussian import Conditionals, Gaussian
from convexmtl.completion.tables.row_kernel import Inputs, RowKernel
from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.gp import GPProblem
from convexmtl.fast import each
from convexmtl.fast.gp import leave_one_out

_MOST_ROWS, _FEWEST_ROWS, _WORK = (
    20_000,
    1_000,
    2e8,
)  # learned from; fewer where rows × holes³ would pass the work
_BLOCK = 2**22  # numbers in the conditionals of the rows predicted at a time
_FEWEST_VALUES = 15  # in a column, for it to have a power, or a kernel between rows
_SKEWED = 3.0  # the gain in log-likelihood for which a column takes a power
_MOST_INPUTS = 24
_STEPS, _MORE_STEPS = (8, 1.0), (4, 0.5)  # and their rate: of the kernel's weights at first, and from a start
_LINEAR, _DOUBT = (
    0.5,
    0.35,
)  # the deviation of the linear prediction's weight; of an input, the share that is distance
_BEYOND = 0.25  # of a column's range: how far past it a power's inverse is trusted
_PRIOR_ROWS = 10  # for λ = ½, and for the usual variance against that of the rows nearby
_LENGTH = 30.0  # of the whole table, as an input: at first, rows a twentieth apart differ as by a deviation


@dataclass(frozen=True, eq=False)
class Correction:
    """One column's process, on errors over their root mean square `size`. `coef` and `errors` have a row each."""

    column: int
    inputs: Ints
    size: float
    spread: float  # the linear prediction's mean variance
    by_position: bool
    kernel: RowKernel
    coef: Floats
    errors: Floats  # leave-one-out, over the deviation of the noise
    share: float  # λ
    residual: float


@dataclass(frozen=True, eq=False)
class TableRows:
    """Numbers with NaN, the levels of the label columns, and each row's place in the table from 0 to 1."""

    values: Floats
    labels: Ints
    positions: Floats

    @classmethod
    def of(cls, values: Floats, labels: Ints, *, ordered: bool = False) -> TableRows:
        return cls(values, labels, np.linspace(0, ordered, len(values)))

    def __getitem__(self, rows: np.ndarray | slice) -> TableRows:
        return TableRows(self.values[rows], self.labels[rows], self.positions[rows])


@dataclass(frozen=True, eq=False)
class TableModel:
    """It keeps the `rows` that it learned from. `plain` and `warped` are Gaussians on the two scales."""

    rows: TableRows
    units: Scale
    powers: Scale
    plain: Gaussian
    warped: Gaussian
    corrections: tuple[Correction, ...] = ()

    @classmethod
    def fit(
        cls, rows: TableRows, columns: list[int], rng: np.random.Generator, start: TableModel | None = None
    ) -> TableModel:
        """With a correction for each of these `columns`. A `start` was fitted to most of the same entries."""
        units, powers = Scale.of(rows.values, 1), Scale.of(rows.values, 1, [*map(_power, rows.values.T)])
        work = np.mean(np.isnan(rows.values).sum(axis=1).astype(float) ** 3) + 1
        if len(rows.values) > (most := int(np.clip(_WORK / work, _FEWEST_ROWS, _MOST_ROWS))):
            rows = rows[_sample(rows.values, most, rng)]
        plain = Gaussian.fit(units.forward(rows.values), start.plain if start else None)
        bent = (powers.power != 1).any()
        warped = Gaussian.fit(powers.forward(rows.values), start.warped if start else None) if bent else plain
        model = cls(rows, units, powers, plain, warped)
        earlier = {each.column: each for each in start.corrections} if start else {}
        progress.report("fitting a kernel between rows")
        linear = plain.given(units.forward(rows.values)).mean if bent else model._own.mean
        jobs = [
            partial(model._correction, j, linear[:, j], earlier.get(j), generator)
            for j, generator in zip(columns, rng.spawn(len(columns)), strict=True)
        ]
        _ = model._own  # once, before the threads need it
        return replace(model, corrections=tuple(filter(None, each(lambda job: job(), jobs))))

    def predict(self, rows: TableRows) -> Prediction:
        """At the holes. No row's answer depends on the others."""
        mean, std = np.empty(rows.values.shape), np.empty(rows.values.shape)
        step = max(_BLOCK // rows.values.shape[1] ** 2, _FEWEST_ROWS)
        residuals = [each.residual for each in self.corrections]
        for first in range(0, len(mean), step):
            run = slice(first, first + step)
            mean[run], std[run], residual = self._predict(rows[run])
            residuals.append(residual)
        missing = np.isnan(rows.values)
        return Prediction(mean[missing], std[missing], max(residuals, default=0.0))

    @cached_property
    def _own(self) -> Conditionals:
        return self.warped.given(self.powers.forward(self.rows.values))

    def _predict(self, rows: TableRows) -> Prediction:
        missing = np.isnan(rows.values)
        plain = self.plain.given(self.units.forward(rows.values))
        given = self.warped.given(self.powers.forward(rows.values))
        z, shares = given.mean.copy(), np.full(missing.shape[1], 0.5)
        # A regression on p columns fits its n values too well, and errs more on new ones.
        n, p = (~np.isnan(self.rows.values)).sum(axis=0), missing.shape[1]
        optimism = (n + 2 * p) / ((n - p).clip(0) + p / 2)
        variance = optimism * given.variance

        def correct(correction: Correction) -> None:
            j, kernel = correction.column, correction.kernel
            holes, shares[j] = np.flatnonzero(missing[:, j]), correction.share
            new = _inputs(correction, rows, given)[holes]
            known = _inputs(correction, self.rows, self._own)[~np.isnan(self.rows.values[:, j])]
            for own, visiting in kernel.cells(known, new):
                k, nearness = kernel.between(new[visiting], known[own])
                z[holes[visiting], j] += correction.size * k @ correction.coef[own]
                variance[holes[visiting], j] = _variance(correction, new[visiting], nearness, own)

        _ = self._own
        each(correct, [each for each in self.corrections if missing[:, each.column].any()])
        mean, std = self.powers.restore(z, variance)
        linear, linear_std = self.units.restore(plain.mean, optimism * plain.variance)
        mean = linear + shares * (_trusted(mean, linear, self.rows.values) - linear)
        std = shares * std + (1 - shares) * np.minimum(std, linear_std)
        return Prediction(mean, std, max(plain.residual, given.residual))

    def _correction(
        self, j: int, plain: Floats, start: Correction | None, rng: np.random.Generator
    ) -> Correction | None:
        seen = ~np.isnan(self.rows.values[:, j])
        linear, errors = self._own.mean[seen, j], (self._own.filled - self._own.mean)[:, j]
        if seen.sum() < _FEWEST_VALUES or np.ptp(self.rows.values[seen, j]) == 0:
            return None
        size, spread = rms(errors[seen]), float(self._own.variance[seen, j].mean())
        inputs = start.inputs if start else self._related(j)
        in_order = self.rows.positions.any() and runs_in_order(np.where(seen, errors, np.nan)[:, None])
        by_position = start.by_position if start else bool(in_order)
        empty = np.zeros(0)
        correction = Correction(
            j, inputs, size, spread, by_position, RowKernel(empty, empty, empty), empty, empty, 1, 0
        )
        rows, y = _inputs(correction, self.rows, self._own)[seen], errors[seen] / size
        kernel = (start.kernel if start else RowKernel.first(rows)).tuned(
            rows, y, *(_MORE_STEPS if start else _STEPS), rng
        )

        coef, left, residual, noise = np.empty(len(y)), np.empty(len(y)), 0.0, kernel.noise(rows)
        for own, _ in kernel.cells(rows, rows[np.arange(0)]):
            matrix, _ = kernel.among(rows[own])
            solved = leave_one_out(
                GPProblem.from_entries(np.arange(len(own)), y[own], [(matrix,)], noise[own])
            )
            coef[own], left[own], residual = solved.coef, solved.errors, max(residual, solved.residual)
        scaled = left / np.sqrt(noise)

        units, values = self.units.at(np.s_[0, j]), self.rows.values[seen, j]
        bent, _ = self.powers.at(np.s_[0, j]).restore(
            linear + size * (y - left), size**2 * noise * np.mean(scaled**2)
        )
        bent = units.forward(_trusted(bent, units.restore(plain[seen], 0.0)[0], values))
        share = _share(bent - plain[seen], units.forward(values) - plain[seen])
        return replace(correction, kernel=kernel, coef=coef, errors=scaled, share=share, residual=residual)

    def _related(self, j: int) -> Ints:
        """The column itself, which stands for its linear prediction, and those most correlated with it."""
        covariance = np.linalg.inv(self.warped.precision)
        return np.sort(np.argsort(-np.abs(covariance[j]) / np.sqrt(covariance.diagonal()))[:_MOST_INPUTS])


def _power(column: Floats) -> float:
    """By the Box-Cox likelihood."""
    seen = column[~np.isnan(column)]
    if len(seen) < _FEWEST_VALUES or seen.min() < 0 or len(np.unique(seen)) < 5:
        return 1.0
    positive = seen / seen.max() + Scale.of(seen, None, 0.0).shift
    return max(POWERS, key=lambda power: boxcox_llf(power, positive) + _SKEWED * (power == 1))


def _sample(values: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Rows at random, but first those that have a value in a column with few."""
    seen = ~np.isnan(values)
    rarity = (seen / seen.sum(axis=0).clip(1)).max(axis=1)
    return np.sort(np.argsort(-rarity / rng.random(len(values)))[:count])


def _inputs(correction: Correction, rows: TableRows, given: Conditionals) -> Inputs:
    j, (filled, doubts) = correction.column, given.without(correction.column)
    doubts[:, j] = 0
    numbers, doubts = filled[:, correction.inputs], _DOUBT * np.sqrt(doubts[:, correction.inputs])
    if correction.by_position:
        numbers, doubts = (
            np.column_stack([numbers, _LENGTH * rows.positions]),
            np.pad(doubts, ((0, 0), (0, 1))),
        )
    linear = _LINEAR * given.mean[:, j] / max(correction.size, 0.01)
    return Inputs(numbers, doubts, rows.labels, linear, given.variance[:, j] / correction.spread)


def _variance(correction: Correction, rows: Inputs, nearness: Floats, own: Ints) -> Floats:
    """The noise, times the mean square of the leave-one-out errors nearby."""
    squares, weights = correction.errors**2, nearness**2
    nearby = (weights @ squares[own] + squares.mean()) / (weights.sum(axis=1) + 1)
    return np.asarray(correction.size**2 * correction.kernel.noise(rows) * nearby)


def _trusted(mean: Floats, linear: Floats, seen: Floats) -> Floats:
    """Within a little of the range `seen`, or of the linear prediction where that lies outside."""
    low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
    margin = np.nan_to_num(_BEYOND * high - _BEYOND * low)
    return mean.clip(np.fmin(low, linear) - margin, np.fmax(high, linear) + margin)


def _share(step: Floats, wanted: Floats) -> float:
    """The λ in [0, 1] for which λ × step is nearest to `wanted`, shrunk towards ½."""
    prior = _PRIOR_ROWS * (np.mean(step**2) + 0.1 * np.mean((wanted - step / 2) ** 2)) + 1e-30
    return float(np.clip((step @ wanted + prior / 2) / (step @ step + prior), 0, 1))
