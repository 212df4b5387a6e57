"""The three models of Hayashi, Takenouchi, Tomioka and Kashima (2011), with kernels exp(−λ ‖a − b‖²).

"side" compares rows of the side tables, "self_measuring" the rows and the columns of the matrix itself, and
"product" multiplies the two. Missing entries start at the mean, and each round replaces them by its
predictions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, product

import numpy as np

from convexmtl.core.arrays import Floats, describe
from convexmtl.core.errors import TooLargeError
from convexmtl.fast.gp import System
from convexmtl.gp.observations import Observations, Split
from convexmtl.gp.spectra import squared_distances
from convexmtl.gp.tuned import Tuned, predictive_variance
from convexmtl.progress import report

MAX_LEVELS = 5_000  # on either axis: the kernels and the filled matrix are dense
MAX_ROUNDS = 10
N_FOLDS = 3
_TOL = 0.01
_MAX_STEPS = 12  # of the search from its start, along each axis

Point = tuple[int, ...]


@dataclass(frozen=True)
class Setting:
    """σ², and λ for the matrix and for the side tables. A λ of 0 leaves that kernel out."""

    noise: float
    self_bandwidth: float
    side_bandwidth: float = 0.0


@dataclass(frozen=True)
class Fit:
    kernels: tuple[Floats, Floats]
    system: System
    x: Floats  # y − f
    grid: Floats  # f

    def loss(self, test: Observations) -> float:
        return float(np.mean((test.y - self.grid[test.rows, test.cols]) ** 2))


def rounds(data: Observations, setting: Setting, sides: list[Floats | None]) -> Iterator[Fit]:
    """Each round's fit, without end. `sides` holds each axis's squared distances, if it has a table."""
    entries = data.entries
    counts, sums = entries.cells.unfolding((0,), (1,)).to_array(
        entries.merge(np.array([np.ones(len(data)), data.y]))
    )
    observed = sums / np.maximum(counts, 1)
    filled, x = observed, None
    while True:
        a, b = (
            _kernel(matrix, side, setting) for matrix, side in zip((filled, filled.T), sides, strict=True)
        )
        system = System(entries, [(a, b)], setting.noise)
        x = system.estimate(data.y[None], _TOL * min(1, np.sqrt(setting.noise)), x)
        (mean,) = system.covariance.surfaces(x).products
        fit = Fit((a, b), system, x, np.inner(*mean.halves((0, 1))))
        yield fit
        filled = np.where(counts > 0, observed, fit.grid)


def tune(kind: str, data: Observations, sides: list[Floats | None], rng: np.random.Generator) -> Tuned:
    """σ² and λ by three-fold cross-validation, and the number of rounds by a validation set of 5 %."""
    if max(data.shape) - 1 > MAX_LEVELS:
        raise TooLargeError(
            f"kernel={kind!r} is dense, and limited to {MAX_LEVELS:,} labels in each task column, "
            f"but these have {describe(tuple(size - 1 for size in data.shape))}: use kernel='auto'"
        )
    if len(data) < N_FOLDS:
        raise ValueError(f"kernel={kind!r} needs {N_FOLDS} rows to cross-validate, not {len(data)} sample(s)")
    distances = [_side_distances(side, size, kind) for side, size in zip(sides, data.shape, strict=True)]
    setting = _cross_validate(kind, data, distances, data.splits(1 / N_FOLDS, N_FOLDS, rng))
    share = min(max(0.05, 500 / len(data)), 1 / N_FOLDS)
    n_rounds, losses, scale = _stop_early(kind, data.splits(share, 1, rng)[0], setting, distances)
    fit = next(islice(rounds(data, setting, distances), n_rounds - 1, None))
    name = kind.replace("_", "-")
    bandwidths = {"self": setting.self_bandwidth, "side": setting.side_bandwidth}
    return Tuned(
        [(scale * fit.kernels[0], fit.kernels[1])],
        scale * setting.noise,
        [(name, name, scale)],
        np.sqrt(losses).tolist(),
        n_rounds,
        {key: value for key, value in bandwidths.items() if value},
        fit.x[0],
    )


def _cross_validate(
    kind: str, data: Observations, distances: list[Floats | None], folds: list[Split]
) -> Setting:
    """The best point of a grid with steps of 2, whose centre puts λ ‖a − b‖² near 1 for a typical pair."""
    typical = 2 * len(data) / min(data.shape)

    def setting(point: Point) -> Setting:
        noise, *bandwidths = (2.0**step for step in point)
        return Setting(
            noise / 2,
            0.0 if kind == "side" else bandwidths[0] / 4 / typical,
            0.0 if kind == "self_measuring" else bandwidths[-1] / (1 if kind == "side" else 8),
        )

    @cache
    def loss(point: Point) -> float:
        report("cross-validating", loss.cache_info().currsize)
        return sum(next(rounds(fold.train, setting(point), distances)).loss(fold.test) for fold in folds)

    return setting(_descend(loss, (0,) * (3 if kind == "product" else 2)))


def _descend(loss: Callable[[Point], float], point: Point) -> Point:
    """Walk along each axis of the integer grid in turn, for as long as that lowers the loss."""
    start = None
    while point != start:
        start = point
        for axis, step in product(range(len(point)), (1, -1)):
            while abs(point[axis] + step) <= _MAX_STEPS:
                moved = (*point[:axis], point[axis] + step, *point[axis + 1 :])
                if loss(moved) >= (1 - 1e-4) * loss(point):
                    break
                point = moved
    return point


def _stop_early(
    kind: str, split: Split, setting: Setting, distances: list[Floats | None]
) -> tuple[int, list[float], float]:
    """The best number of rounds, every round's loss, and the scale that fits the variances to that loss."""
    losses = [float(np.mean(split.test.y**2))]
    fits = rounds(split.train, setting, distances)
    best, n_rounds = next(fits), 1
    losses.append(best.loss(split.test))
    for fit in islice(fits, 0 if kind == "side" else MAX_ROUNDS - 1):
        report("self-measuring", n_rounds)
        losses.append(fit.loss(split.test))
        if losses[-1] >= losses[-2]:
            break
        best, n_rounds = fit, n_rounds + 1
    return n_rounds, losses, max(losses[n_rounds], 1e-12) / predictive_variance(best.system, split.test)


def _side_distances(side: Floats | None, size: int, kind: str) -> Floats | None:
    """Squared distances with mean 1. Where "side" has no table, labels are all equally far apart."""
    if side is None or not side.any():
        return 1 - np.eye(size) if kind == "side" else None
    squares = squared_distances(side, side)
    return squares / float(squares[:-1, :-1].mean())


def _kernel(matrix: Floats, side: Floats | None, setting: Setting) -> Floats:
    exponent = np.zeros((len(matrix), len(matrix))) if side is None else -setting.side_bandwidth * side
    if setting.self_bandwidth:
        exponent -= setting.self_bandwidth * squared_distances(matrix, matrix)
    kernel = np.exp(exponent.clip(min=-50))  # anything smaller would only slow the arithmetic down
    kernel[-1, :-1] = kernel[:-1, -1] = 0  # the unseen label resembles no other
    return np.asarray(kernel)
