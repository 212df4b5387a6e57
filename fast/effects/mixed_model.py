"""A linear mixed model:  y = Xa + Σ_b Z_b u_b + e,   u_b ~ N(0, variance_b I),   e_i ~ N(0, noise / weight_i)."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, as_column, as_floats, as_positive, as_weights
from convexmtl.core.covariance import Block
from convexmtl.fast.effects.arrangement import Arrangement
from convexmtl.fast.effects.elimination import cheapest
from convexmtl.fast.effects.equations import Equations
from convexmtl.fast.effects.groupings import Structure
from convexmtl.fast.effects.likelihood import Evaluation, Response
from convexmtl.fast.effects.mixed_fit import SOLVED, MixedFit, observations
from convexmtl.fast.effects.model_matrix import ModelMatrix, side_by_side
from convexmtl.fast.effects.reml import Criterion
from convexmtl.fast.effects.working_set import ascend
from convexmtl.fast.linalg.threads import cores

# A working set saves nothing unless all blocks together cost more multiplications than its own overhead, and than
# its stages do: two factorisations and a score test.
_LITTLE_WORK, _STAGES = 3e6, 2.5


class MixedModel:
    """The design, ready for any target and weights. `unpenalised` is X, and None for an intercept alone."""

    def __init__(self, blocks: Sequence[Block], n_rows: int, unpenalised: Floats | None = None) -> None:
        self.blocks = [_checked(block, n_rows, f"blocks[{b}]") for b, block in enumerate(blocks)]
        self.n_rows = n_rows
        flat = np.ones((n_rows, 1)) if unpenalised is None else unpenalised
        self.unpenalised = _matrix(flat, n_rows, "unpenalised")
        levels, widths = [block.levels for block in self.blocks], [block.width for block in self.blocks]
        self._structure = Structure(levels, widths, self.unpenalised.shape[1], int(n_rows))
        self._elimination = cache(partial(cheapest, self._structure))
        self._arrangement: Arrangement | None = None

    @cores()
    def solve(
        self, y: ArrayLike, variances: ArrayLike, noise: float, weights: ArrayLike | None = None
    ) -> MixedFit:
        """The posterior at given variances: the best linear unbiased predictions."""
        y, weights = self._data(y, weights)
        ratios = self._per_block(variances, "variances") / as_positive(noise, "noise")
        chosen = np.flatnonzero(ratios)
        point = Evaluation(self._target(y, weights, tuple(chosen.tolist())), ratios[chosen], SOLVED)
        count = observations(weights).sum() - point.equations.estimable.sum()
        return MixedFit(point, noise, count)

    @cores()
    def reml(
        self,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        noise: float | None = None,
        n_observations: float | None = None,
        start: ArrayLike | None = None,
        prior: tuple[ArrayLike, ArrayLike] | None = None,
        cost: ArrayLike = 0.0,
        tol: float = 1e-4,
    ) -> MixedFit:
        """Estimate the variances, and the noise unless it is given, by restricted maximum likelihood.

        Weights are precisions, and a row of weight 0 is held out. `n_observations` replaces the count of rows.
        `prior` is the centres and deviations of a normal prior on each log(variance / noise); a deviation of ∞ is
        no prior, and only then can that variance reach 0. A block is kept only if it adds about its `cost` to the log
        evidence. `start` is the ratios variance / noise. The ascent ends when a step would add less than `tol`.
        """
        y, weights = self._data(y, weights)
        costs = self._per_block(cost, "cost")
        ratios = self._per_block(0.0 if start is None else start, "start")
        centres, deviations = (np.broadcast_to(each, len(costs)) for each in prior or (0.0, np.inf))
        if not (deviations > 0).all():
            raise ValueError("the prior's deviations must be positive")
        precisions = 1 / deviations**2
        centres = np.where(precisions > 0, centres, 0.0)
        ratios = ratios + (ratios == 0) * (precisions > 0) * np.exp(centres)

        offsets = (costs == 0) & (np.array(self._structure.widths) == 1)  # cheaper to fit than to test
        first = tuple(np.flatnonzero((ratios > 0) | (offsets & (start is None))).tolist())
        every = tuple(range(len(costs)))
        if self._elimination(every).work < _LITTLE_WORK + _STAGES * self._elimination(first).work:
            first = every
        target = self._target(y, weights, first)
        if n_observations is None:
            n_observations = observations(weights).sum()
        count = max(as_positive(n_observations, "n_observations") - target.equations.estimable.sum(), 1.0)
        noise = None if noise is None else as_positive(noise, "noise")
        criterion = Criterion(count, noise, centres, precisions, costs)
        ascent = ascend(target, partial(self._target, y, weights), self._elimination, criterion, ratios, tol)
        return MixedFit(ascent.point, criterion.noise_at(ascent.point), count, ascent.n_steps, ascent.gain)

    def _target(self, y: Floats, weights: Floats, chosen: tuple[int, ...]) -> Response:
        arrangement = self._arrangement
        if arrangement is None or tuple(arrangement.chosen) != chosen:
            arrangement = self._arrangement = Arrangement(self._structure, chosen, self._elimination(chosen))
        blocks, root = [*self.blocks, Block(None, 1, self.unpenalised)], np.sqrt(weights)
        return Response(Equations(ModelMatrix(arrangement, side_by_side(blocks, root))), blocks, root, y)

    def _data(self, y: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats]:
        y, weights = as_column(y, "y", self.n_rows), as_weights(weights, self.n_rows, "weights")
        if not weights.any():
            raise ValueError("one of the weights must be positive")
        return y, weights

    def _per_block(self, values: ArrayLike, name: str) -> Floats:
        values = as_floats(values, name)
        if values.shape not in ((), (len(self.blocks),)) or (values < 0).any():
            raise ValueError(
                f"{name} must hold a number, 0 or more, for each of the {len(self.blocks)} blocks"
            )
        return np.broadcast_to(values, len(self.blocks))


def _matrix(columns: Floats, n_rows: int, name: str) -> Floats:
    columns = np.require(columns, np.float64, ["C", "W"])  # one type of array, so each loop is compiled once
    if columns.ndim != 2 or len(columns) != n_rows or not np.isfinite(columns).all():
        raise ValueError(
            f"{name} must be a matrix of finite numbers with {n_rows} rows; its shape is {columns.shape}"
        )
    return columns


def _checked(block: Block, n_rows: int, name: str) -> Block:
    levels = None if block.levels is None else np.require(block.levels, np.int64, ["C", "W"])
    if levels is not None and (
        levels.shape != (n_rows,) or levels.min() < 0 or levels.max() >= block.n_levels
    ):
        raise ValueError(f"{name} needs a level from 0 to {block.n_levels - 1} for each of the {n_rows} rows")
    columns = None if block.columns is None else _matrix(block.columns, n_rows, f"{name}.columns")
    return Block(levels, block.n_levels, columns)
