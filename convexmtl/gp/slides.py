"""The three models of Hayashi, Takenouchi, Tomioka and Kashima (2011), with kernels exp(−λ ‖a − b‖²).

"side" compares rows of the side tables, "self_measuring" the rows of each unfolding of the array itself, and
"product" multiplies the two. Missing entries start at the mean, and each round replaces them by its
predictions.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, product

import numpy as np

from convexmtl.core.arrays import Floats, describe, fold, unfold
from convexmtl.core.errors import TooLargeError
from convexmtl.fast.gp import System
from convexmtl.gp.blocks.spectra import squared_distances
from convexmtl.gp.observations import CellSplit, Observations
from convexmtl.gp.tuned import TunedKernels, calibrated, standardised_errors
from convexmtl.intervals import Calibration
from convexmtl.progress import report

MAX_LEVELS = 5_000  # in a task column; the filled array is dense too, and may have the square of that
MAX_ROUNDS = 10
N_FOLDS = 3
_TOL = 0.01  # the residual of a solve, in deviations of the noise
_MAX_STEPS = 24  # of the search from its start, along each axis: a factor of 10⁷
_SCAN = 2  # steps between the bandwidths that are scanned; a dip is about twice as wide
_FLAT = 1e-4  # of the loss: a smaller gain is the solves' own error
_VALIDATED = (0.05, 500)  # the slides' share of the rows, and the least number that can choose a round

type Point = tuple[int, ...]


@dataclass(frozen=True)
class Setting:
    """σ², and λ for the array and for the side tables. A λ of 0 leaves that kernel out."""

    noise: float
    self_bandwidth: float
    side_bandwidth: float = 0.0


@dataclass(frozen=True)
class DenseFit:
    kernels: tuple[Floats, ...]
    system: System
    x: Floats  # y − f, whitened
    grid: Floats  # f

    def errors(self, test: Observations) -> Floats:
        return test.y - self.grid[test.levels]

    def loss(self, test: Observations) -> float:
        return test.mean_square(self.errors(test))


def rounds(data: Observations, setting: Setting, sides: Sequence[Floats | None]) -> Iterator[DenseFit]:
    """Each round's fit, without end. `sides` holds each mode's squared distances, if it has a table."""
    entries, flat = data.entries.weighted(data.weights), np.ravel_multi_index(data.levels, data.shape)

    def on_grid(values: Floats) -> Floats:
        return np.bincount(flat, data.weights * values, math.prod(data.shape)).reshape(data.shape)

    counts = on_grid(np.ones(len(data)))
    observed = on_grid(data.y) / np.where(counts > 0, counts, 1)
    filled, x = observed, None
    while True:
        kernels = tuple(_kernel(unfold(filled, mode), side, setting) for mode, side in enumerate(sides))
        system = System(entries, [kernels], setting.noise)
        x = system.estimate(entries.whiten(data.y[None]), _TOL * min(1, np.sqrt(setting.noise)), x)
        grid = on_grid(entries.unwhiten(x[0]) / setting.noise)
        for mode, kernel in enumerate(kernels):
            grid = fold(kernel @ unfold(grid, mode), mode, data.shape)
        yield DenseFit(kernels, system, x, grid)
        filled = np.where(counts > 0, observed, grid)


def tune(
    kind: str, data: Observations, sides: Sequence[Floats | None], rng: np.random.Generator
) -> TunedKernels:
    """σ² and λ by three-fold cross-validation, and the number of rounds by a validation set of 5 %."""
    labels = tuple(size - 1 for size in data.shape)
    if max(labels) > MAX_LEVELS or math.prod(labels) > MAX_LEVELS**2:
        raise TooLargeError(
            f"kernel={kind!r} is dense, and limited to {MAX_LEVELS:,} labels in each task column and "
            f"{MAX_LEVELS**2:,} cells, but these have {describe(labels)}: use kernel='auto'"
        )
    if len(data) < N_FOLDS:
        raise ValueError(f"kernel={kind!r} needs {N_FOLDS} rows to cross-validate, not {len(data)} sample(s)")
    distances = [_side_distances(side, size, kind) for side, size in zip(sides, data.shape, strict=True)]
    setting = _cross_validate(kind, data, distances, data.splits(1 / N_FOLDS, N_FOLDS, rng))
    share = min(max(_VALIDATED[0], _VALIDATED[1] / len(data)), 1 / N_FOLDS)
    n_rounds, losses, scale, shape = _stop_early(kind, data.splits(share, 1, rng)[0], setting, distances)
    fit = next(islice(rounds(data, setting, distances), n_rounds - 1, None))
    bandwidths = {"self": setting.self_bandwidth, "side": setting.side_bandwidth}
    return TunedKernels(
        [(scale * fit.kernels[0], *fit.kernels[1:])],
        scale * setting.noise,
        {(kind.replace("_", "-"),) * len(labels): scale},
        np.sqrt(losses).tolist(),
        n_rounds,
        fit.errors(data),
        {"cell": shape} | dict.fromkeys(range(len(labels)), Calibration()),
        {key: value for key, value in bandwidths.items() if value},
    )


def _cross_validate(
    kind: str, data: Observations, distances: Sequence[Floats | None], folds: list[CellSplit]
) -> Setting:
    """The best point of a grid with steps of 2, whose centre puts λ ‖a − b‖² near 1 for a typical pair.

    Where the kernel is too wide to follow the data the loss is flat, so the search goes on from any better λ of a scan.
    """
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

    centre: Point = (0,) * (3 if kind == "product" else 2)
    # No kernel need be narrower than the gap between neighbours. Rows of an array are all about equally far apart.
    nearest = min((_neighbours(each) for each in distances if each is not None), default=1.0)
    last = _SCAN if kind == "self_measuring" else -math.log2(nearest * setting(centre).side_bandwidth)
    scan = [(*centre[:-1], step) for step in range(0, int(np.clip(last, 0, _MAX_STEPS)) + 1, _SCAN)]
    return setting(_descend(loss, min([_descend(loss, centre), *scan], key=loss)))


def _descend(loss: Callable[[Point], float], point: Point) -> Point:
    """Coordinate descent: walk along each axis of the integer grid in turn, while that lowers the loss."""
    start = None
    while point != start:
        start = point
        for axis, step in product(range(len(point)), (1, -1)):
            while abs(point[axis] + step) <= _MAX_STEPS:
                moved = (*point[:axis], point[axis] + step, *point[axis + 1 :])
                if loss(moved) >= (1 - _FLAT) * loss(point):
                    break
                point = moved
    return point


def _stop_early(
    kind: str, split: CellSplit, setting: Setting, distances: Sequence[Floats | None]
) -> tuple[int, list[float], float, Calibration]:
    """The best number of rounds, every round's loss, and the scale and the shape of that round's errors."""
    test, fits = split.test, rounds(split.train, setting, distances)
    best, n_rounds = next(fits), 1
    losses = [test.mean_square(test.y), best.loss(test)]
    for fit in islice(fits, 0 if kind == "side" else MAX_ROUNDS - 1):
        report("self-measuring", n_rounds)
        losses.append(fit.loss(test))
        if losses[-1] >= losses[-2]:
            break
        best, n_rounds = fit, n_rounds + 1
    return (
        n_rounds,
        losses,
        *calibrated(standardised_errors(best.system, test, best.errors(test), test.weights)),
    )


def _neighbours(squares: Floats) -> float:
    """The median squared distance from a label to the nearest one that differs from it."""
    return float(np.median(squares.min(axis=1, where=squares > 0, initial=1.0)))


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
