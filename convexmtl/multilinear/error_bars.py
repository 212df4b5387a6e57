"""Standard deviations and intervals, from the posterior variance and a calibration for each kind of use.

On the scale of z, a new observation has the variance s² = noise / precision + posterior variance + extra. Its
residual divided by s is calibrated on held-out rows of the same kind. For counts the residual is that of the cube
root, which is nearly symmetric, as in Wilson and Hilferty's approximation.
"""

from dataclasses import dataclass, field

import numpy as np

from convexmtl.core.arrays import Floats, Ints, flat_index
from convexmtl.intervals import Calibration
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.family import Family

_WIDEST = 10.0  # of a log-normal's variance of logs: its deviation is then 150 times its mean


@dataclass(frozen=True, eq=False)
class Use:
    calibration: Calibration = field(default_factory=Calibration)
    extra: float = 0.0


@dataclass(frozen=True, eq=False)
class ByLevel:
    """A factor for each level of one task mode. A new label's is 1."""

    mode: int
    factors: Floats

    def __call__(self, design: Design) -> Floats:
        return np.append(self.factors, 1.0)[design.levels[:, self.mode]]


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """`tasks` is for those not among the `observed`. `labels` is per task mode, and `later` per input, with its range.

    `noisier` multiplies the noise, as the fit assumed, and `wider` the whole variance, as held-out rows then showed.
    """

    noise: float
    rows: Use
    tasks: Use | None = None
    observed: Ints | None = None
    labels: dict[int, Use] = field(default_factory=dict)
    later: dict[int, tuple[float, float, Use]] = field(default_factory=dict)
    wider: ByLevel | None = None
    noisier: ByLevel | None = None

    def std(self, family: Family, design: Design, z: Floats, variance: Floats, mean: Floats) -> Floats:
        uses, kind, noise, variance = self._variances(family, design, z, variance)
        scale = np.array([each.calibration.scale for each in uses])[kind] * family.units.at(design.tasks)[1]
        if family.link == "identity":
            return np.asarray(scale * np.sqrt(noise + variance))
        if family.poisson:
            return np.asarray(mean * scale * np.sqrt(noise + np.expm1(variance.clip(max=_WIDEST))))
        return np.asarray(mean * np.sqrt(np.expm1((scale**2 * (noise + variance)).clip(max=_WIDEST))))

    def interval(self, family: Family, design: Design, z: Floats, variance: Floats, level: float) -> Floats:
        """(2, rows)."""
        uses, kind, noise, variance = self._variances(family, design, z, variance)
        reach = np.array([each.calibration.quantiles(level) for each in uses])[kind].T * np.sqrt(
            noise + variance
        )
        if family.poisson:
            return np.asarray(np.exp(family.linked(z, design)) * (1 + reach / 3).clip(0) ** 3)
        return family.inverse(family.linked(z + reach, design), design)

    def _variances(
        self, family: Family, design: Design, z: Floats, variance: Floats
    ) -> tuple[list[Use], Ints, Floats, Floats]:
        uses, kind = self._kinds(design)
        wider, noisier = (
            each(design) if each else np.ones(len(design)) for each in (self.wider, self.noisier)
        )
        noise = wider * noisier * noise_at(family, design, z, self.noise)
        return uses, kind, noise, wider * (variance + np.array([each.extra for each in uses])[kind])

    def _kinds(self, design: Design) -> tuple[list[Use], Ints]:
        """The uses, and each row's. A later one in the list overrides an earlier."""
        cases = [(self.labels[k], design.levels[:, k] < 0) for k in self.labels]
        cases += [
            (each, (design.input(i) < low) | (design.input(i) > high))
            for i, (low, high, each) in self.later.items()
        ]
        if self.tasks is not None and self.observed is not None:
            new = ~np.isin(flat_index(design.tasks.clip(0), design.task_shape), self.observed)
            cases.insert(0, (self.tasks, new | (design.tasks < 0).any(axis=1)))
        kind = np.zeros(len(design), np.int64)
        for number, (_, rows) in enumerate(cases, 1):
            kind[rows] = number
        return [self.rows, *(use for use, _ in cases)], kind


def noise_at(family: Family, design: Design, z: Floats, noise: float) -> Floats | float:
    return noise / family.precision(np.exp(z + design.offset).clip(1e-100)) if family.poisson else noise


def residuals(family: Family, rows: Rows, z: Floats) -> Floats:
    if family.poisson:
        return np.asarray(3 * (np.cbrt(rows.y / np.exp(z + rows.design.offset).clip(1e-100)) - 1))
    return rows.y - z
