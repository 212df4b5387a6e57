"""Each task's slopes and offset, summed over the tensor and the effects, and predictions from them."""

import math

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints, flat_index
from convexmtl.core.solution import Solution
from convexmtl.multilinear.layout import Layout

MAX_TABLE = 8_000_000  # with more coefficients than this, predictions come from the solution's factors


def coefficient_table(solution: Solution, n_features: int) -> Floats:
    """Shape (features + 1, levels + 1, …): slopes, then the offset. The last level is any unseen one."""
    sizes = solution.task_shape
    table = np.zeros((n_features + 1, *(size + 1 for size in sizes)))
    weights = solution.weights if n_features else solution.weights[None]
    table[tuple(map(slice, weights.shape))] = weights  # the constant feature, if any, lands on the offset
    table[-1] += solution.intercept
    for effect, coefficients in zip(solution.effect_blocks, solution.effects, strict=True):
        modes = [mode - (n_features > 0) for mode in effect.modes]
        ordered = coefficients.reshape(-1, *(sizes[k] for k in modes)).transpose(0, *np.argsort(modes) + 1)
        spread = ordered.reshape(-1, *(size if k in modes else 1 for k, size in enumerate(sizes)))
        known = [slice(size if k in modes else None) for k, size in enumerate(sizes)]
        table[list(effect.columns or [-1]), *known] += spread
    return table


class Predictor:
    """z for new rows. It never changes once built, and a row's z does not depend on the other rows."""

    def __init__(self, layout: Layout, solution: Solution) -> None:
        self.layout, self.solution, self.table = layout, solution, None
        n_features = len(layout.encoder.names)
        self.grid = tuple(len(levels) + 1 for levels in layout.levels.values())
        if (n_features + 1) * math.prod(size + 1 for size in solution.task_shape) <= MAX_TABLE:
            table = coefficient_table(solution, n_features).reshape(n_features + 1, math.prod(self.grid), -1)
            self.table = np.ascontiguousarray(table[:, :, : layout.n_targets])

    def __call__(self, frame: pd.DataFrame, codes: Ints) -> Floats:
        """Shape (rows, targets). `codes` holds the task columns' levels, with −1 for an unseen one."""
        z = np.empty((len(frame), self.layout.n_targets))
        for rows, block in self.layout.encoder.blocks(frame):
            if self.table is None:
                z[rows] = self._from_factors(block, codes[rows])
                continue
            task = flat_index(codes[rows] % np.array(self.grid, np.int64), self.grid)
            z[rows] = self.table[-1].take(task, axis=0)
            for values, slopes in zip(block, self.table[:-1], strict=True):
                z[rows] += values[:, None] * slopes.take(task, axis=0)
        return z

    def _from_factors(self, block: Floats, codes: Ints) -> Floats:
        x = np.vstack([block, np.ones((int(self.layout.constant), len(codes)))]).T if len(block) else None
        tasks = (self.layout.tasks(codes, np.full(len(codes), k)) for k in range(self.layout.n_targets))
        return np.column_stack([self.solution.predict(x, each, unseen=True) for each in tasks])
