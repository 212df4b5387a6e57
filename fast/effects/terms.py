"""The intercept and all effects as one vector β, with an entry for each level that has rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats, Ints, Shape, flat_index
from convexmtl.core.problem import Problem
from convexmtl.fast.linalg.jit import compiled

Number = TypeVar("Number", np.float64, np.int64)


@dataclass(frozen=True, eq=False)
class Term:
    """One block of β: a (levels with rows, columns) matrix that begins at `start`."""

    modes: tuple[int, ...]  # columns of `tasks`
    columns: Ints  # of [x 1]
    ridge: float
    shape: Shape  # of the block in a Solution
    levels: Ints  # positions on the block's own grid
    level_of_task: Ints
    start: int = 0

    @property
    def size(self) -> int:
        return len(self.levels) * len(self.columns)

    def view(self, beta: NDArray[Number]) -> NDArray[Number]:
        return beta[self.start : self.start + self.size].reshape(-1, len(self.columns))


class Terms:
    """Terms laid end to end in one vector, and the map from it to each task's `width` coefficients of [x 1]."""

    def __init__(self, terms: Iterable[Term], n_tasks: int, width: int) -> None:
        self.n_tasks, self.width, self.size = n_tasks, width, 0
        self.terms: list[Term] = []
        for term in terms:
            self.terms.append(replace(term, start=self.size))
            self.size += term.size
        self.columns: Ints = np.concatenate([np.arange(0), *(term.columns for term in self.terms)])
        self.ridges: Floats = np.repeat(
            [each.ridge for each in self.terms], [each.size for each in self.terms]
        )

    def spread(self, beta: Floats) -> Floats:
        coefficients = np.zeros((self.n_tasks, self.width))
        for term in self.terms:
            _spread(term.view(beta), term.level_of_task, term.columns, coefficients)
        return coefficients

    def collect(self, coefficients: Floats) -> Floats:
        """The adjoint of `spread`."""
        beta = np.zeros(self.size)
        for term in self.terms:
            _collect(term.view(beta), term.level_of_task, term.columns, coefficients)
        return beta

    def positions(self) -> Ints:
        """For each task, the entry of the vector that multiplies each of `columns`."""
        entries = np.arange(self.size)
        own = (term.view(entries).take(term.level_of_task, axis=0) for term in self.terms)
        return np.hstack([np.zeros((self.n_tasks, 0), np.int64), *own])

    def select(self, terms: list[Term]) -> tuple["Terms", Ints]:
        """Some of the terms in a vector of their own, and where its entries lie in this one."""
        spans = (np.arange(term.start, term.start + term.size) for term in terms)
        return Terms(terms, self.n_tasks, self.width), np.concatenate([np.arange(0), *spans])


class Effects(Terms):
    """The intercept, if any, is the last term: an offset with no modes and ridge 0.

    [x 1] has its last column only if there is an offset. In completion that column is all there is.
    """

    def __init__(self, problem: Problem, cells: Ints) -> None:
        self.blocks, self.has_intercept = problem.effects, problem.intercept
        first = 0 if problem.x is not None else 1  # completion's rows are [1 bases 1], or a lone [1]
        constant = problem.first_task_mode * problem.shape[0] + (first + problem.n_bases) * (
            problem.n_bases > 0
        )
        specs = [
            (each.modes, each.columns, each.ridge, each.shape(problem.shape)) for each in problem.effects
        ]
        specs += [((), None, 0.0, ())] * problem.intercept
        self.tasks = np.column_stack(np.unravel_index(cells if specs else cells[:0], problem.task_shape))
        terms = []
        for tensor_modes, columns, ridge, shape in specs:
            modes = tuple(mode - problem.first_task_mode for mode in tensor_modes)
            flat = flat_index(self.tasks[:, modes], tuple(problem.task_shape[mode] for mode in modes))
            used = np.array([constant]) if columns is None else first + np.array(columns)
            terms.append(Term(modes, used, ridge, shape, *np.unique(flat, return_inverse=True)))
        has_offset = any(constant in term.columns for term in terms)
        super().__init__(terms, len(cells), max(constant + has_offset, 1))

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


# Unsigned indices spare these loops their checks for wrapping round. A lone column has a loop of its own, as
# starting the inner one would cost more than its work.


@compiled
def _spread(block: Floats, level_of_task: Ints, columns: Ints, coefficients: Floats) -> None:
    if len(columns) == 1:
        own, every = block[:, 0], coefficients[:, columns[0]]
        for t in range(len(every)):
            every[t] += own[np.uint64(level_of_task[t])]
        return
    for t in range(len(coefficients)):
        level = np.uint64(level_of_task[t])
        for j in range(len(columns)):
            coefficients[t, np.uint64(columns[j])] += block[level, j]


@compiled
def _collect(block: Floats, level_of_task: Ints, columns: Ints, coefficients: Floats) -> None:
    if len(columns) == 1:
        own, every = block[:, 0], coefficients[:, columns[0]]
        for t in range(len(every)):
            own[np.uint64(level_of_task[t])] += every[t]
        return
    for t in range(len(coefficients)):
        level = np.uint64(level_of_task[t])
        for j in range(len(columns)):
            block[level, j] += coefficients[t, np.uint64(columns[j])]
