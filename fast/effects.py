"""The intercept and all effects as one vector β, with an entry for each level that has rows."""

import math
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Shape, flat_index
from convexmtl.core.problem import Problem


@dataclass(frozen=True)
class Term:
    """One block of β: a (levels with rows, columns) matrix that begins at `start`."""

    modes: tuple[int, ...]  # columns of `tasks`
    columns: Ints  # of [x 1]
    is_offset: bool
    ridge: float
    shape: Shape  # of the block in a Solution
    levels: Ints  # positions on the block's own grid
    level_of_task: Ints
    start: int

    @property
    def size(self) -> int:
        return len(self.levels) * len(self.columns)

    def view(self, beta: Floats) -> Floats:
        return beta[self.start : self.start + self.size].reshape(-1, len(self.columns))

    def positions(self) -> Ints:
        """The (tasks, columns) entries of β that each task uses."""
        return self.start + self.level_of_task[:, None] * len(self.columns) + np.arange(len(self.columns))


class Effects:
    """The intercept, if any, is the last term: an offset with no modes and ridge 0."""

    def __init__(self, problem: Problem, cells: Ints) -> None:
        self.blocks, self.has_intercept = problem.effects, problem.intercept
        self.terms: list[Term] = []
        self.size = 0
        self._grid_shape = (len(cells), 1 if problem.x is None else problem.shape[0])
        constant = 0 if problem.x is None else problem.shape[0]
        specs = [
            (each.modes, each.columns, each.ridge, each.shape(problem.shape)) for each in problem.effects
        ]
        specs += [((), None, 0.0, ())] * problem.intercept
        self.tasks = np.column_stack(np.unravel_index(cells if specs else cells[:0], problem.task_shape))
        for tensor_modes, columns, ridge, shape in specs:
            modes = tuple(mode - problem.first_task_mode for mode in tensor_modes)
            flat = flat_index(self.tasks[:, modes], tuple(problem.task_shape[mode] for mode in modes))
            levels, level_of_task = np.unique(flat, return_inverse=True)
            used = np.array([constant] if columns is None else columns)
            self.terms.append(
                Term(modes, used, columns is None, ridge, shape, levels, level_of_task, self.size)
            )
            self.size += self.terms[-1].size
        self.ridges = np.concatenate([np.zeros(0), *(np.full(term.size, term.ridge) for term in self.terms)])
        self.width = constant + 1 if any(term.is_offset for term in self.terms) else self._grid_shape[1]

    def spread(self, beta: Floats) -> tuple[Floats, Floats]:
        """Each task's slopes, as fibres, and its offset."""
        slopes, offsets = np.zeros(self._grid_shape), np.zeros(len(self.tasks))
        for term in self.terms:
            if term.is_offset:
                offsets += term.view(beta)[:, 0].take(term.level_of_task)
            else:
                slopes[:, term.columns] += term.view(beta).take(term.level_of_task, axis=0)
        return slopes, offsets

    def collect(self, slopes: Floats, offsets: Floats) -> Floats:
        """The adjoint of `spread`."""
        beta = np.zeros(self.size)
        for term in self.terms:
            values = offsets if term.is_offset else slopes[:, term.columns].ravel()
            beta += np.bincount(term.positions().ravel(), values, self.size)
        return beta

    def unpack(self, beta: Floats) -> tuple[float, tuple[Floats, ...]]:
        """The intercept and the blocks, as a Solution holds them."""
        blocks = []
        for term in self.terms[: len(self.blocks)]:
            block = np.zeros((len(term.columns), math.prod(term.shape) // len(term.columns)))
            block[:, term.levels] = term.view(beta).T
            blocks.append(block.reshape(term.shape))
        return float(beta[-1]) if self.has_intercept else 0.0, tuple(blocks)

    def pack(self, intercept: float, blocks: tuple[Floats, ...]) -> Floats:
        beta = np.full(self.size, intercept)
        for term, block in zip(self.terms, blocks, strict=False):
            term.view(beta)[:] = block.reshape(len(term.columns), -1)[:, term.levels].T
        return beta
