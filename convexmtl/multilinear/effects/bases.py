"""The columns that a term multiplies: features, penalised splines, random walks, seasons, and their products.

A curve is a Gaussian process of one input, written in the leading eigenvectors of its covariance. Its coefficients
are then independent with one variance, so that its smoothness is one more ridge, as in mgcv.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.refinement.kronecker import Kronecker

_HARMONICS = 12  # of a season, at most: enough for the hours of a day
_KNOTS_PER_COLUMN = 4
_SAMPLED_ROWS = 4_000  # enough for a covariance, or to place centres
_FAINTEST_AXIS = 1e-3  # of the strongest one's variance
_EVEN = 0.6  # the effective rank over the rank, from which whitening changes little
_LONG_TAIL = 10.0  # the range over the interquartile range; a normal sample's is about 5
_LLOYD_STEPS = 3
_SMALLEST_CLUSTER = 2  # so that no centre is a training row


@dataclass(frozen=True)
class Linear:
    """These columns of x, or of the constant after them."""

    reads: tuple[int, ...]
    linear = True

    def columns(self, design: Design) -> Floats:
        if self.reads == tuple(range(design.x.shape[1])):
            return design.x
        x = design.features if design.x.shape[1] in self.reads else design.x
        assert x is not None
        return x.take(self.reads, axis=1)

    def doubt(self, design: Design) -> float:
        return 0.0

    def slopes(self, coefficients: Floats) -> Floats:
        """On the columns that it reads."""
        return coefficients


@dataclass(frozen=True, eq=False)
class Whitened(Linear):
    """Those columns times `matrix`, which makes them uncorrelated: one variance on them is Zellner's g-prior."""

    matrix: Floats

    @classmethod
    def of(cls, design: Design, reads: tuple[int, ...]) -> Self | None:
        """None if they are nearly so already."""
        values, axes = np.linalg.eigh(
            np.cov(design.x[:: 1 + len(design) // _SAMPLED_ROWS].take(reads, axis=1).T)
        )
        kept = values > _FAINTEST_AXIS * values[-1]
        if values.sum() ** 2 >= _EVEN * kept.sum() * (values @ values):
            return None
        return cls(reads, axes[:, kept] / np.sqrt(values[kept]))

    def columns(self, design: Design) -> Floats:
        return super().columns(design) @ self.matrix

    def slopes(self, coefficients: Floats) -> Floats:
        return coefficients @ self.matrix.T


@dataclass(frozen=True, eq=False)
class Curve:
    """`values` at the `knots` of one input, joined by straight lines.

    `kind` is "trend" (a line), "spline" (cubic, less its line), "walk" (Brownian motion) or "season" (whose knots
    span one period). Past the ends a walk stays level, and a trend or spline goes on at `damping` times its last
    slope. At a distance d from them, the variance left out is `growth` d for a walk, and `growth` d³ for a spline.
    """

    input: int
    kind: str
    knots: Floats
    values: Floats
    linear: bool
    growth: float = 0.0
    damping: float = 1.0

    @classmethod
    def of(cls, design: Design, index: int, kind: str, width: int = 1, period: float = 0.0) -> Self:
        """At most `width` columns, which are orthogonal over the design's rows and have a mean square of 1 in all."""
        places, linear = design.input(index), index >= design.x.shape[1]
        if kind == "season":
            knots = places.min() + np.linspace(0, period, 8 * _HARMONICS + 1)
            return cls(index, kind, knots, _harmonics(knots, np.unique(places), width), linear)
        knots = _knots(places, 2 if kind == "trend" else max(_KNOTS_PER_COLUMN * width, 32))
        if kind == "trend":
            return cls(index, kind, knots, ((knots - places.mean()) / places.std())[:, None], linear)
        span = knots[-1] - knots[0]
        unit = (knots - knots[0]) / span
        shares = np.bincount(np.searchsorted((knots[1:] + knots[:-1]) / 2, places), minlength=len(knots))
        lower, middle, upper = np.quantile(places, [0.25, 0.5, 0.75])
        bent = unit
        if (
            kind == "spline"
            and not linear
            and span > _LONG_TAIL * (spread := upper - lower or places.std() / 2)
        ):
            bent = np.arcsinh(
                (knots - middle) / spread
            )  # or it would swing wide between a long tail's few values
            bent = (bent - bent[0]) / np.ptp(bent)
        distance = np.abs(bent[:, None] - bent)
        # Generalised covariances, which are true ones once the constant, or the line, is projected out.
        covariance, power = (distance**3 / 12, 3) if kind == "spline" else (-distance / 2, 1)
        null = np.vander(unit, 2 if kind == "spline" else 1)
        root = np.sqrt((shares + 0.5) / (shares + 0.5).sum())[:, None]
        residual = _projecting_out(null, root)
        if bent is not unit:  # the line on the bent scale is then one more curve
            own = _projecting_out(np.vander(bent, 2), root)
            covariance = own @ covariance @ own.T
            covariance += np.outer(bent, bent) * (root**2).ravel().dot(covariance.diagonal()) / bent.var()
        energy, axes = np.linalg.eigh(root * (residual @ covariance @ residual.T) * root.T)
        energy, axes = (
            each[..., ::-1][..., : min(width, len(knots) - null.shape[1])] for each in (energy, axes)
        )
        values = axes * np.sqrt(energy.clip(0) / energy.sum()) / root
        return cls(index, kind, knots, values, linear, 1 / (power * energy.sum() * span**power))

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.input,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        """A copy in another process is the same curve."""
        return self.input, self.kind, self.values.shape, self.knots.tobytes(), self.damping

    def until(self, last: float) -> Self:
        """As if no place past `last` had been seen."""
        if self.kind == "season":
            return self
        knots = np.append(self.knots[self.knots < last], last)
        return replace(self, knots=knots, values=self.at(knots))

    def columns(self, design: Design) -> Floats:
        return self.at(design.input(self.input))

    def at(self, places: Floats) -> Floats:
        """0 where the place is NaN."""
        first, last = self.knots[[0, -1]]
        if self.kind == "season":
            places = first + (places - first) % (last - first)
        within = places.clip(first, last)
        places = within + (places - within) * (0.0 if self.kind == "walk" else self.damping)
        left = (np.searchsorted(self.knots, within) - 1).clip(0, len(self.knots) - 2)
        slopes = np.diff(self.values, axis=0) / np.diff(self.knots)[:, None]
        columns = slopes[left]
        columns *= (places - self.knots[left])[:, None]
        columns += self.values[left]
        columns[np.isnan(places)] = 0
        return np.asarray(columns)

    def doubt(self, design: Design) -> Floats:
        places = design.input(self.input)
        distance = np.abs(places - places.clip(self.knots[0], self.knots[-1]))
        if self.kind == "walk" and self.linear:  # between two levels it is a Brownian bridge
            right = np.searchsorted(self.knots, places).clip(1, len(self.knots) - 1)
            before, after = places - self.knots[right - 1], self.knots[right] - places
            distance += (before * after / (before + after)).clip(0)
        return np.where(np.isnan(places), 1.0, self.growth * distance ** (3 if self.kind == "spline" else 1))


@dataclass(frozen=True)
class Product:
    """Each column of one curve times each of another: a tensor-product smooth."""

    first: Curve
    second: Curve

    @property
    def reads(self) -> tuple[int, ...]:
        return self.first.input, self.second.input

    @property
    def linear(self) -> bool:
        return self.first.linear and self.second.linear

    def columns(self, design: Design) -> Floats:
        first, second = self.first.columns(design), self.second.columns(design)
        return (first[:, :, None] * second[:, None, :]).reshape(len(design), first.shape[1] * second.shape[1])

    def doubt(self, design: Design) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Radial:
    """A Matérn process of several features, less its plane, in Nyström's approximation.

    The columns are [k(u, `centres`), 1, u] `projection`. u is the inputs, held within their `ends`, times `scales`.
    The centres are means of clusters.
    """

    reads: tuple[int, ...]
    ends: Floats
    scales: Floats
    centres: Floats
    projection: Floats
    linear = False

    @classmethod
    def of(cls, design: Design, reads: tuple[int, ...], speeds: Floats, n_centres: int) -> Self:
        """`speeds` is each input's deviation in length scales."""
        inputs = np.column_stack([design.input(index) for index in reads])
        ends, scales = np.array([inputs.min(axis=0), inputs.max(axis=0)]), speeds / inputs.std(axis=0)
        u = (inputs[:: 1 + len(design) // _SAMPLED_ROWS] - ends[0]) * scales
        centres = u[:: len(u) // n_centres]
        for _ in range(_LLOYD_STEPS):
            nearest = _distances(u, centres).argmin(axis=1)
            sizes = np.bincount(nearest)
            sums = np.column_stack([np.bincount(nearest, column) for column in u.T])
            centres = sums[sizes >= _SMALLEST_CLUSTER] / sizes[sizes >= _SMALLEST_CLUSTER, None]
        values, axes = np.linalg.eigh(_matern(centres, centres))
        whitening = axes[:, values > 1e-8] / np.sqrt(values[values > 1e-8])
        features, plane = _matern(u, centres) @ whitening, np.column_stack([np.ones(len(u)), u])
        slopes = np.linalg.lstsq(plane, features)[0]
        size = np.linalg.norm(features - plane @ slopes) / np.sqrt(len(u)) or 1.0
        return cls(reads, ends, scales, centres, np.vstack([whitening, -slopes]) / size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Radial) and np.array_equal(self.centres, other.centres)

    def __hash__(self) -> int:
        return hash(self.reads)

    def columns(self, design: Design) -> Floats:
        inputs = np.column_stack([design.input(index) for index in self.reads]).clip(*self.ends)
        u = (np.where(np.isnan(inputs), self.ends.mean(axis=0), inputs) - self.ends[0]) * self.scales
        return np.column_stack([_matern(u, self.centres), np.ones(len(u)), u]) @ self.projection

    def doubt(self, design: Design) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Measured:
    """The columns of a term whose kernels the refinement has measured."""

    kernel: Kronecker
    reads = ()
    linear = True

    def columns(self, design: Design) -> Floats:
        return self.kernel.columns(design.features, design.tasks)

    def doubt(self, design: Design) -> Floats:
        return self.kernel.doubt(design.features, design.tasks)


def _projecting_out(columns: Floats, root: Floats) -> Floats:
    """The residuals of least squares on `columns`, with the weights `root`²."""
    return np.asarray(np.eye(len(columns)) - columns @ np.linalg.pinv(root * columns) * root.T)


def _distances(u: Floats, centres: Floats) -> Floats:
    return np.asarray(
        np.sqrt((np.vecdot(u, u)[:, None] + np.vecdot(centres, centres) - 2 * u @ centres.T).clip(0))
    )


def _matern(u: Floats, centres: Floats) -> Floats:
    distances = _distances(u, centres)
    return np.asarray((1 + distances) * np.exp(-distances))


def _knots(places: Floats, most: int) -> Floats:
    """The distinct places, or `most` that are spaced half evenly and half by rank."""
    distinct = np.unique(places)
    if len(distinct) <= most:
        return distinct
    progress = np.linspace(0, 1, len(distinct)) + (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    return np.asarray(np.interp(np.linspace(0, 2, most), progress, distinct))


def _harmonics(knots: Floats, places: Floats, width: int) -> Floats:
    """Harmonic k has amplitude 1 / k, as in a random walk on a circle, up to what the places can resolve."""
    period = knots[-1] - knots[0]
    resolved = int(period / np.diff(places).min() / 2 + 1e-9)
    k = np.arange(1, max(min(_HARMONICS, width // 2, resolved), 1) + 1)
    angles = 2 * np.pi * np.outer(knots - knots[0], k) / period
    return np.asarray(np.hstack([np.cos(angles) / k, np.sin(angles) / k]) / np.sqrt((1 / k**2).sum()))
