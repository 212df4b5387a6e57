"""The scale on which a model sees the values: z = (g(y / size) − centre) / unit, for g a power or the logarithm."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.completion.result import Mask
from convexmtl.core.arrays import Floats, unfold

POWERS = {1.0: "as given", 0.5: "square roots", 0.0: "logarithms"}
_PLAINLY = 10.0  # times the usual deviation within a level: past it, the whole array's is put down to units
_FEWEST = 3  # values in a level, to set its scale by
_ROUNDING = 1e-14  # of a level's size: a smaller deviation is none
_LARGEST_LOG = 20.0  # keeps a wild prediction finite until it is bounded


@dataclass(frozen=True, eq=False)
class Scale:
    """Each field broadcasts against the array. g(v) is (v + shift) ** power, or log(v + shift) for the power 0."""

    size: Floats
    power: Floats
    shift: Floats
    centre: Floats
    unit: Floats

    @classmethod
    def of(cls, values: Floats, axis: int | None, power: ArrayLike = 1.0) -> Self:
        """With mean 0 and deviation 1 at each level of `axis`, or over the whole array for None."""
        rows = values.reshape(1, -1) if axis is None else unfold(values, axis)
        empty = np.isnan(rows).all(axis=1)
        size = np.fmax.reduce(np.abs(rows), axis=1, initial=0.0)
        size[size == 0] = size.max() or 1.0
        relative = rows / size[:, None]
        powers = np.broadcast_to(np.asarray(power, float), size.shape)
        shift = np.zeros(len(rows))
        for level in np.flatnonzero((powers == 0) & (rows == 0).any(axis=1)):
            positive = relative[level][relative[level] > 0]
            shift[level] = np.quantile(positive, 0.25) if len(positive) else 1.0
        warped = _warp(relative + shift[:, None], powers[:, None])
        counts, centre, unit = _moments(warped)
        unit = np.where(
            unit > _ROUNDING, unit, 1 / counts.clip(1)
        )  # a constant is in doubt while values are few
        if empty.any() and not empty.all():  # such a level is like the others together
            others = _warp(rows[~empty] / size.max() + shift.max(), powers[empty][:1])
            _, mean, deviation = _moments(others.reshape(1, -1))
            centre[empty], unit[empty], shift[empty] = mean, deviation if deviation else 1.0, shift.max()
        shape = [-1 if k == axis else 1 for k in range(values.ndim)]
        return cls(*(np.reshape(each, shape) for each in (size, powers, shift, centre, unit)))

    @classmethod
    def for_trial(
        cls, values: Floats, held: Mask, axis: int | None, power: float, rng: np.random.Generator
    ) -> Self:
        """From the entries that are not `held` out, and with each centre off by about a deviation.

        If every level's observed mean were 0, a model would learn that, and give the same mean to its holes.
        """
        others = tuple(k for k in range(values.ndim) if k != axis)
        enough = (~np.isnan(values) & ~held).sum(axis=others, keepdims=True) >= _FEWEST
        scale = cls.of(np.where(held & enough, np.nan, values), axis, power)
        offsets = held.any() * rng.standard_normal(scale.centre.shape)
        return replace(scale, centre=scale.centre + offsets * scale.unit)

    def forward(self, values: Floats) -> Floats:
        """A new value below the range of g counts as its edge."""
        return (_warp(values / self.size + self.shift, self.power) - self.centre) / self.unit

    def at(self, where: Mask | tuple[int, ...]) -> Scale:
        """For the masked entries in C order, or for one level."""
        shape = self.size.shape if isinstance(where, tuple) else where.shape
        return Scale(*(np.broadcast_to(each, shape)[where] for each in vars(self).values()))

    @property
    def deviation(self) -> Floats:
        """In the data's units, if the power is 1."""
        return self.size * self.unit

    def restore(self, z: ArrayLike, variance: ArrayLike, *, median: bool = False) -> tuple[Floats, Floats]:
        """The mean, or else the median, and the deviation of y, for a normal z."""
        m, v = self.centre + self.unit * np.asarray(z), self.unit**2 * np.asarray(variance)
        bias = 0.0 if median else v
        root, grown = m.clip(0), np.exp(np.minimum(m + bias / 2, _LARGEST_LOG))
        cases = [self.power == 0, self.power == 0.5]
        mean = np.select(cases, [grown, root**2 + bias], m)
        std = np.sqrt(v) * np.select(cases, [grown, np.sqrt(4 * root**2 + 2 * v)], 1.0)
        return self.size * (mean - self.shift), self.size * std


def axis_of_units(values: Floats) -> int | None:
    """The axis whose levels differ most in mean and deviation, if they differ as only units do."""
    relative = values / (np.nanmax(np.abs(values)) or 1.0)
    gains = np.zeros(values.ndim)
    for axis in range(values.ndim):
        counts, _, deviations = _moments(unfold(relative, axis))
        if (varied := (counts > 1) & (deviations > 0)).sum() > 1:
            logs = np.log(deviations[varied]) + 1 / (counts[varied] - 1)  # few values understate it
            gains[axis] = np.log(np.nanstd(relative)) - logs.mean()
    return int(gains.argmax()) if gains.max() > np.log(_PLAINLY) else None


def _warp(values: Floats, power: Floats) -> Floats:
    if (power == 1).all():
        return values
    positive = values.clip(np.exp(-_LARGEST_LOG))
    return np.select([power == 0, power == 0.5], [np.log(positive), np.sqrt(values.clip(0))], values)


def _moments(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """The count, mean and deviation of the numbers in each row; 0 for a row with none."""
    counts = (~np.isnan(rows)).sum(axis=1).astype(float)
    means = np.nansum(rows, axis=1) / counts.clip(1)
    return counts, means, np.sqrt(np.nansum((rows - means[:, None]) ** 2, axis=1) / counts.clip(1))
