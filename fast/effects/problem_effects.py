"""A problem's intercept and effects as one vector β, and the ridge regression that every method fits them by:

    minimise ‖v − Uβ‖² / 2 + scale Σ_b ridge_b ‖β_b‖² / 2

These are the mixed-model equations with θ_b = 1 / (scale ridge_b), and the intercept as the unpenalised column.
"""

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.problem import Problem
from convexmtl.fast.effects.arrangement import Arrangement, Place
from convexmtl.fast.effects.elimination import cheapest
from convexmtl.fast.effects.equations import Equations, Factorisation
from convexmtl.fast.effects.groupings import Structure
from convexmtl.fast.effects.model_matrix import ModelMatrix
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.jit import compiled

_SOLVES = 4  # what the partial solves between two of ADMM's factorisations add up to


class ProblemEffects:
    """β has the intercept first, if there is one, and then an entry for each level that has rows.

    Each of the tasks `cells` has `heights` rows of [x bases 1], which is `width` wide: its last column is there only
    if there is an offset. Completion's x is a column of ones, which then serves.
    """

    def __init__(self, problem: Problem, cells: Ints, heights: Ints) -> None:
        self.blocks, self.has_intercept, self._shape = problem.effects, problem.intercept, problem.shape
        self._n_tasks, first = len(cells), int(problem.x is None)
        n_given = problem.first_task_mode * problem.shape[0] + problem.n_bases
        constant = np.array([first + n_given if n_given else 0])
        self._columns = [
            constant if each.columns is None else first + np.array(each.columns) for each in self.blocks
        ]
        self._columns.append(constant[: self.has_intercept])  # FLAT
        self.width = max(first + n_given, max(int(each.max(initial=0)) for each in self._columns) + 1)

        tasks = np.unravel_index(cells, problem.task_shape) if self.blocks else ()
        by_mode = dict(enumerate(tasks, problem.first_task_mode))
        levels = {
            modes: np.ravel_multi_index([by_mode[k] for k in modes], [self._shape[k] for k in modes])
            for modes in {tuple(each.modes) for each in self.blocks} - {()}
        }
        structure = Structure(
            [levels.get(tuple(each.modes)) for each in self.blocks],
            [len(each) for each in self._columns[:-1]],
            int(self.has_intercept),
            np.minimum(heights, self.width),  # as many as are left by a task's QR
        )
        every, self._seen = range(len(self.blocks)), [each.seen for each in structure.groupings]
        self._arrangement = arrangement = Arrangement(structure, every, cheapest(structure, every, _SOLVES))
        self._ridges = np.array([each.ridge for each in self.blocks])
        self.size, self.ridges = arrangement.size, np.append(self._ridges, 0.0)[arrangement.block_of]
        self.ridged = slice(arrangement.n_flat, None)
        places = [Place(structure.whole, arrangement.shared, np.zeros(1, np.int64)), *arrangement.places]
        self._terms = [
            (each.grouping.levels, each.firsts, self._side_by_side(each.blocks)) for each in places
        ]
        self._repeated = heights if heights.max() == 1 else heights[:0], arrangement  # the last one used

    def spread(self, beta: Floats) -> Floats:
        """Each task's coefficients of [x bases 1]."""
        coefficients = np.zeros((self._n_tasks, self.width))
        for term in self._terms:
            _spread(*term, beta, coefficients)
        return coefficients

    def collect(self, coefficients: Floats) -> Floats:
        """The adjoint of `spread`."""
        beta = np.zeros(self.size)
        for term in self._terms:
            _collect(*term, beta, coefficients)
        return beta

    def regression(self, by_task: Blocks, scale: float) -> Factorisation:
        """The equations, where `by_task` holds each task's weighted rows of [x bases 1]."""
        heights, (known, arrangement) = np.diff(by_task.rows), self._repeated
        if not np.array_equal(heights, known):
            self._repeated = heights, (arrangement := self._arrangement.repeat(heights))
        rows = by_task.values.reshape(-1, self.width)
        matrix = ModelMatrix(arrangement, lambda blocks: rows.take(self._side_by_side(blocks), axis=1))
        equations, n_columns = Equations(matrix), sum(map(len, self._columns))
        if equations.direct and len(rows) * self.width + self._n_tasks * n_columns < len(rows) * n_columns:
            equations.matrix = _ByTask(self, by_task, arrangement.n_border)
        return Factorisation(equations, 1 / (scale * self._ridges))

    def unpack(self, beta: Floats) -> tuple[float, tuple[Floats, ...]]:
        """The intercept and the blocks, as a Solution holds them."""
        blocks = tuple(np.zeros(each.shape(self._shape)) for each in self.blocks)
        for b, block in enumerate(blocks):
            self._by_level(b, block)[self._seen[b]] = beta[self._arrangement.positions(b)]
        return float(beta[0]) if self.has_intercept else 0.0, blocks

    def pack(self, intercept: float, blocks: tuple[Floats, ...]) -> Floats:
        beta = np.zeros(self.size)
        beta[: self.has_intercept] = intercept
        for b, block in enumerate(blocks):
            beta[self._arrangement.positions(b)] = self._by_level(b, block)[self._seen[b]]
        return beta

    def _by_level(self, b: int, block: Floats) -> Floats:
        return block.reshape(len(self._columns[b]), -1).T

    def _side_by_side(self, blocks: list[int]) -> Ints:
        return np.concatenate([self._columns[b] for b in blocks])


class _ByTask(ModelMatrix):
    """Where effects share columns and tasks have several rows, products are quicker through `spread`."""

    def __init__(self, effects: ProblemEffects, by_task: Blocks, n_border: int) -> None:
        self._effects, self._by_task, self._n_border = effects, by_task, n_border

    def times(self, u: Floats) -> Floats:
        return self._by_task.times(self._effects.spread(u).ravel())

    def transposed_times(self, v: Floats, *, border: bool = False) -> Floats:
        sums = self._effects.collect(self._by_task.transposed_times(v).reshape(-1, self._effects.width))
        return sums[: self._n_border] if border else sums


# As in `model_matrix`, the indices are unsigned, and a lone column has a loop of its own.


@compiled
def _spread(levels: Ints, firsts: Ints, columns: Ints, beta: Floats, coefficients: Floats) -> None:
    if len(columns) == 1:
        every = coefficients[:, columns[0]]
        for t in range(len(levels)):
            every[t] += beta[np.uint64(firsts[np.uint64(levels[t])])]
        return
    for t in range(len(levels) if len(columns) else 0):
        own = beta[firsts[levels[t]] :]
        for j in range(len(columns)):
            coefficients[t, np.uint64(columns[j])] += own[j]


@compiled
def _collect(levels: Ints, firsts: Ints, columns: Ints, beta: Floats, coefficients: Floats) -> None:
    if len(columns) == 1:
        every = coefficients[:, columns[0]]
        for t in range(len(levels)):
            beta[np.uint64(firsts[np.uint64(levels[t])])] += every[t]
        return
    for t in range(len(levels) if len(columns) else 0):
        own = beta[firsts[levels[t]] :]
        for j in range(len(columns)):
            own[j] += coefficients[t, np.uint64(columns[j])]
