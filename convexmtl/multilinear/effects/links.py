"""Choosing between the identity and the log link, by held-out error in the target's own units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.losses import Poisson
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.units import Units
from convexmtl.multilinear.effects.estimate import dispersion
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.forecasting import backtests
from convexmtl.multilinear.effects.selection import Selection
from convexmtl.multilinear.effects.wishes import Wishes
from convexmtl.multilinear.settings import Settings

FEWEST_ROWS = 40  # below this, held-out errors cannot tell the links apart
LEAST_VARIATION = 0.05  # deviation over mean, below which the logarithm is a straight line
COUNT_LIKE = 2.0  # dispersion × median: below it the variance grows more like the mean than like its square
EVIDENT = 3.0  # nats, for noise that grows with the mean; and a t statistic, for a bend in the fit
SLIGHT = 0.02  # nats a row in favour of the log link's noise, which are not worth leaving the identity for
PILED = 0.5  # the residuals' deviation over the mean, and their skewness
LONG_TAIL = 10.0  # deviations of the target
MOST_EXCESS = 0.04  # of both links' squared errors, which a tie may forgive where there is no such tail
LEAST_GAIN = 0.01  # of the same, for a log link whose noise fits no better: two backtests differ by as much
CHEAP = 2_000  # rows, up to which even such a hint is followed up
ONE_DRAW = 0.4  # the least standard error of a backtest's comparison, whose rows share their shocks
DECISIVE = 0.1  # nats a row in favour of the log link's noise, with which the identity is not pursued


def families(settings: Settings, layout: Layout, rows: Rows, lowest: Floats) -> list[Family]:
    """Those that the settings and the data allow, the identity first. `lowest` is the least of each column of y."""
    loss, plain, least = settings.loss, Units.given(), lowest.min()
    if loss.binary:
        return [Family("logit", loss, plain)]
    found = []
    if settings.link != "log":
        floors = (
            np.where(lowest >= 0, 0.0, -np.inf) if settings.link == "auto" and lowest.max() >= 0 else None
        )
        columns = rows.design.tasks[:, -1] if layout.n_targets > 1 else None
        units = Units.of(rows.y, rows.weights, columns, layout.n_targets, robust=loss.robust)
        found.append(Family("identity", loss, units if settings.standardize else plain, floors=floors))
        varied = rows.y.std() > LEAST_VARIATION * rows.y.mean() and len(found[0].units.scale) == 1
        if settings.link == "identity" or least < 0 or loss.robust or len(rows) < FEWEST_ROWS or not varied:
            return found
    if least < 0 or (loss.robust and least == 0):
        raise ValueError(
            f"a log link needs targets {'above 0' if loss.robust else 'of 0 or more'}, but one is {least:g}"
        )
    if least == 0 or isinstance(loss, Poisson):
        return [*found, Family("log", Poisson(), plain)]
    units = Units.of(np.log(rows.y) - rows.design.offset, rows.weights, robust=loss.robust)
    return [*found, Family("log", loss, units if settings.standardize else plain)]


def choose_link(settings: Settings, wishes: Wishes, layout: Layout, rows: Rows, lowest: Floats) -> Selection:
    """The finished selection on the better link. `rows` are in the data's units."""

    def begin(family: Family) -> _Trial:
        trial = _Trial(Selection.begin(layout, rows, family, wishes), rows)
        if family.link == "log" and family.gaussian and trial.count_like:
            return begin(Family("log", Poisson(), Units.given()))
        return trial

    first, *others = families(settings, layout, rows, lowest)
    plain = begin(first)
    if not others or not (plain.piled or plain.multiplicative):
        return plain.selection.finish()
    log = begin(others[0])
    if log.evenness > plain.evenness + DECISIVE and log.beats(plain):
        return log.selection.finish()
    plain, log = (_Trial(each.selection.finish(), rows) for each in (plain, log))
    return (log if log.beats(plain) else plain).selection


@dataclass(frozen=True, eq=False)
class _Trial:
    selection: Selection
    rows: Rows

    @cached_property
    def means(self) -> Floats:
        """Each row's prediction, had it been left out."""
        return self._restored(self.selection.effects.left_out, slice(None))

    @cached_property
    def errors(self) -> Floats:
        return self.rows.weights * (self.rows.y - self.means) ** 2

    @property
    def count_like(self) -> bool:
        z = np.log(self.means) - self.rows.design.offset
        return dispersion(self.rows, z) * float(np.median(self.rows.y)) < COUNT_LIKE

    @cached_property
    def evenness(self) -> float:
        family = self.selection.effects.family
        if family.link == "identity":
            return self._laplace(np.ones(len(self.rows)))
        return self._laplace(
            self.means / np.sqrt(family.precision(self.means)) if family.poisson else self.means
        )

    @property
    def piled(self) -> bool:
        """Whether the effects leave half the variance, near 0 and skewed, as a tensor on the log scale would."""
        residuals = self.rows.y - self.means
        spread = residuals.std()
        return bool(
            spread > PILED * max(self.rows.y.mean(), 1.4 * self.rows.y.std())
            and np.mean(residuals**3) > PILED * spread**3
        )

    @property
    def multiplicative(self) -> bool:
        """Whether the noise grows with the mean, or the residuals bend upwards, as in Tukey's test for additivity."""
        y, means = self.rows.y, self.means
        growing = self._laplace(np.sqrt(means.clip(y.mean() / 10))) - self.evenness
        squares = (means - means.mean()) ** 2
        scores = self.rows.weights * (y - means) * (squares - np.polyval(_line(means, squares), means))
        return bool(
            growing > SLIGHT * (len(y) > CHEAP) + EVIDENT / len(y)
            or scores.sum() > EVIDENT * np.linalg.norm(scores)
        )

    def beats(self, other: _Trial) -> bool:
        """On new rows and on later periods. Within a standard error, the link whose noise fits better wins,
        unless its absolute errors are plainly larger.
        """
        ours, theirs = self._by_kind(), other._by_kind()
        pairs = [(ours[kind], theirs[kind]) for kind in ours if kind in theirs]
        excess = np.mean([(a.mean() - b.mean()) / ((a + b).mean() or 1.0) for a, b in pairs])
        errors = [(a - b).std() / math.sqrt(len(a)) / ((a + b).mean() or 1.0) for a, b in pairs]
        error = float(np.mean([errors[0], *(max(each, ONE_DRAW) for each in errors[1:])]))
        sizes = np.sqrt(self.errors) - np.sqrt(other.errors)  # whose mean a few large misses cannot blur
        worse = sizes.mean() > 2 * sizes.std() / math.sqrt(len(sizes))
        if not self.rows.y.all() and self.rows.y.max() < LONG_TAIL * self.rows.y.std():
            error = min(error, MOST_EXCESS)  # with no long tail, its large misses are its own
        fitting = other.piled or self.evenness > other.evenness + SLIGHT
        wins_ties = fitting and not (worse and self.evenness < other.evenness + DECISIVE)
        return bool(excess < (error if wins_ties else -max(errors[0], LEAST_GAIN)))

    def _by_kind(self) -> dict[str, Floats]:
        found = {"rows": self.errors}
        for test in backtests(self.selection.layout, self.selection.effects):
            misses = self.rows.y[test.rows] - self._restored(test.z, test.rows)
            found[self.selection.layout.input_names[test.input]] = self.rows.weights[test.rows] * misses**2
        return found

    def _restored(self, z: Floats, rows: slice | np.ndarray) -> Floats:
        effects = self.selection.effects
        family, design = with_smearing(effects.family, self.rows, effects.left_out), self.rows.design
        z = z.clip(effects.fitted.min() - 1, effects.fitted.max() + 1) if family.link == "log" else z
        design = replace(design, known={}).take(rows)
        return family.inverse(family.averaged(family.linked(z, design), 0.0), design)

    def _laplace(self, deviations: Floats) -> float:
        """The mean log likelihood of noise in proportion to `deviations`, up to a constant."""
        return -float(np.log(np.mean(np.sqrt(self.errors) / deviations) + 1e-300) + np.log(deviations).mean())


def with_smearing(family: Family, rows: Rows, held_out: Floats) -> Family:
    """A fit on the log scale gives medians. Scale them so that held-out predictions add up to the targets, after Duan.

    Poisson's loss gives means but for its shrinkage, so there only what is beyond a standard error is made up.
    """
    if family.link != "log" or family.loss.robust or not rows.y.any():
        return family
    # One wild held-out prediction must not scale all the others.
    medians = np.exp(family.linked(held_out, rows.design).clip(max=math.log(rows.y.max()) + 1))
    shift = math.log((rows.weights @ rows.y) / (rows.weights @ medians))
    error = family.poisson * float(
        np.linalg.norm(rows.weights * (rows.y - medians)) / (rows.weights @ rows.y)
    )
    return replace(family, shift=shift * max(1 - error**2 / (shift**2 or 1.0), 0))


def _line(x: Floats, y: Floats) -> Floats:
    return np.linalg.lstsq(np.vander(x, 2), y)[0]
