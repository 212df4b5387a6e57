"""How the target depends on z: the link, the loss and the noise, as in a generalised linear model.

identity    y = centre + scale z + noise
log         log y = centre + scale z + log exposure + noise,  under the squared loss; or, under Poisson's,
            E y = μ = exposure exp(z), with a variance proportional to μ + dispersion μ²
logit       P(y = 1) = 1 / (1 + exp(−z))
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.losses import Loss
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.units import Units, robust_location_and_scale, winsorised

MOST_LOG = 30.0  # of |z| in a Newton step's weights, which must stay positive
MOST_LIFT = 2.0  # of the log of the mean over the median: wider log-normal tails are not to be believed
FARTHEST = 1e8  # robust deviations: an outlier pulls no harder from beyond, and would only drown the sums
OUTLYING = 3.0  # robust deviations, past which REML sees a winsorised target


@dataclass(frozen=True, eq=False)
class Family:
    """`shift` is added on the link's scale: it turns a median into a mean, or applies class weights.

    Under the identity, no prediction or bound is below `floors`, which has one for y or for each of its columns.
    """

    link: str
    loss: Loss
    units: Units
    dispersion: float = 0.0
    shift: float = 0.0
    floors: Floats | None = None

    @property
    def poisson(self) -> bool:
        return self.loss.name == "poisson"

    @property
    def gaussian(self) -> bool:
        """Whether the rows are their own `working` rows."""
        return self.loss.name == "squared"

    def encode(self, rows: Rows) -> Rows:
        """Rows in the data's units as those of the convex problem."""
        if self.poisson or self.loss.binary:
            return rows
        design, (centre, scale) = rows.design, self.units.at(rows.design.tasks)
        y = np.log(rows.y) - design.offset if self.link == "log" else rows.y
        y = (y - centre) / np.where(scale > 0, scale, 1.0)
        if self.loss.robust:
            y = winsorised(y, rows.weights, FARTHEST)
        return replace(rows, design=replace(design, offset=np.zeros(len(rows))), y=y)

    def working(self, rows: Rows, z: Floats | None, noise: float = 0.0) -> tuple[Floats, Floats]:
        """The response and weights of the least-squares problem that matches the loss near z, or at the start."""
        y, weights = rows.y, rows.weights
        if self.poisson:
            rate = np.average(y, weights=weights) / np.average(np.exp(rows.design.offset), weights=weights)
            typical = min(np.median(y[y > 0]), rate * np.exp(rows.design.offset).mean()) if rate else 1.0
            z = np.log(y + min(typical / 4, _least(y))) - rows.design.offset if z is None else z
            mean = np.exp(z + rows.design.offset).clip(math.exp(-MOST_LOG) * typical)
            return z + (y / mean - 1), weights * self.precision(mean)
        if self.loss.binary:
            share = np.average(y > 0, weights=weights)
            z = np.full(len(y), math.log(share / (1 - share))) if z is None else z.clip(-MOST_LOG, MOST_LOG)
            return z + y * (1 + np.exp(-y * z)), weights / (2 + 2 * np.cosh(z))
        if self.loss.robust and z is None:
            return winsorised(y, weights, OUTLYING), weights
        if self.loss.robust and z is not None:
            # Rows that the effects fit closely would shrink the deviation, pass by pass, to nothing.
            centre, scale = robust_location_and_scale(y - z, weights)
            limit = OUTLYING * np.maximum(scale, np.sqrt(noise / weights.clip(max=1)) / 2)
            return y.clip(z + centre - limit, z + centre + limit), weights
        return y, weights

    def precision(self, mean: Floats) -> Floats:
        """μ² / (μ + dispersion μ²): a count's weight on the log scale."""
        return mean / (1 + self.dispersion * mean)

    def linked(self, z: Floats, design: Design) -> Floats:
        """z on the link's scale, in the data's units."""
        centre, scale = self.units.at(design.tasks)
        return centre + scale * z + design.offset

    def averaged(self, linked: Floats, variance: Floats | float) -> Floats:
        """The link of the mean, where z is uncertain by `variance`. For the logit it is MacKay's approximation."""
        if self.link == "logit":
            return np.asarray((linked + self.shift) / np.sqrt(1 + math.pi / 8 * variance))
        if self.link == "log":
            return np.asarray(
                linked + self.shift + np.minimum(variance * self.units.scale[0] ** 2 / 2, MOST_LIFT)
            )
        return linked

    def inverse(self, linked: Floats, design: Design) -> Floats:
        if self.link == "logit":
            return np.exp(-np.logaddexp(0, -linked))
        if self.link == "log" or self.floors is None:
            return np.exp(linked) if self.link == "log" else linked
        return np.maximum(linked, self.floors[design.tasks[:, -1] if len(self.floors) > 1 else 0])


def _least(y: Floats) -> float:
    """Half the smallest amounts, which for counts is a half."""
    return float(np.quantile(y[y > 0], 0.01)) / 2 if y.any() else 1.0
