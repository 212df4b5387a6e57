"""The linear maps from coefficients to z, as sparse matrices with one row per row of the problem."""

import math

import numpy as np
from scipy import sparse

from convexmtl.core.arrays import Floats, Ints, Shape, flat_index
from convexmtl.core.problem import Problem


def weights_design(problem: Problem) -> sparse.csr_array:
    """∂z/∂W, for W flattened in C order."""
    return _design(problem.x, problem.tasks, problem.task_shape)


def effect_designs(problem: Problem) -> list[sparse.csr_array]:
    """∂z/∂β_b for each block, for β_b flattened in C order."""
    designs = []
    for effect in problem.effects:
        levels = problem.tasks[:, [mode - problem.first_task_mode for mode in effect.modes]]
        shape = tuple(problem.shape[mode] for mode in effect.modes)
        designs.append(_design(problem.columns(effect), levels, shape))
    return designs


def beside_design(problem: Problem) -> sparse.csr_array:
    """∂z/∂(intercept, β_1, β_2, …). Without an intercept the first column is zero."""
    ones = sparse.csr_array(np.full((len(problem.y), 1), float(problem.intercept)))
    return sparse.csr_array(sparse.hstack([ones, *effect_designs(problem)]))


def beside_ridges(problem: Problem) -> Floats:
    """The ridge on each column of `beside_design`."""
    sizes = [math.prod(effect.shape(problem.shape)) for effect in problem.effects]
    return np.repeat([0.0, *(effect.ridge for effect in problem.effects)], [1, *sizes])


def gradient(problem: Problem, theta: Floats) -> tuple[Ints, Floats]:
    """G = Σ_i ω_i θ_i ∂z_i/∂W on the tasks that have rows: C-order positions in W, and the values there."""
    tasks, slot = np.unique(flat_index(problem.tasks, problem.task_shape), return_inverse=True)
    values = _design(problem.x, slot[:, None], tasks.shape).T @ (problem.row_weights * theta)
    starts = np.arange(len(values) // len(tasks)) * math.prod(problem.task_shape)
    return (starts[:, None] + tasks).ravel(), values


def _design(u: Floats | None, levels: Ints, shape: Shape) -> sparse.csr_array:
    """Row i holds u_i, or 1, at the positions of [:, levels_i] in an array of shape (len(u_i), *shape)."""
    u = np.ones((len(levels), 1)) if u is None else u
    (n_rows, width), size = u.shape, math.prod(shape)
    columns = flat_index(levels, shape)[:, None] + size * np.arange(width)
    starts = width * np.arange(n_rows + 1)
    return sparse.csr_array((u.ravel(), columns.ravel(), starts), shape=(n_rows, width * size))
