"""Nested task columns, such as countries in continents, and the tasks that are then possible."""

import math
from itertools import permutations

import numpy as np

from convexmtl.core.arrays import Ints, Shape

EVIDENCE = 10.0  # nats against levels that keep to one parent by chance


def find_parents(tasks: Ints, counts: Ints, shape: Shape) -> dict[tuple[int, int], Ints]:
    """For each (child, parent), the parent of each of the child's levels. `counts` holds each task's rows."""
    found = {}
    for child, parent in permutations(range(len(shape)), 2):
        if 1 < shape[parent] < shape[child] + (parent < child):
            of_level = np.zeros(shape[child], np.int64)
            of_level[tasks[:, child]] = tasks[:, parent]
            shares = np.bincount(tasks[:, parent], counts) / counts.sum()
            repeats = counts.sum() - len(np.unique(tasks[:, child]))
            if (of_level[tasks[:, child]] == tasks[:, parent]).all() and -repeats * math.log(
                shares @ shares
            ) > EVIDENCE:
                found[child, parent] = of_level
    return found


def free_modes(shape: Shape, parents: dict[tuple[int, int], Ints]) -> list[int]:
    """Those that no other determines."""
    return [mode for mode in range(len(shape)) if all(mode != parent for _, parent in parents)]


def possible_tasks(shape: Shape, parents: dict[tuple[int, int], Ints]) -> Ints:
    """(tasks, modes) in C order: every combination of levels in which each child is in its parent."""
    free = free_modes(shape, parents)
    tasks = np.empty((math.prod(shape[k] for k in free), len(shape)), np.int64)
    tasks[:, free] = np.indices([shape[k] for k in free]).reshape(len(free), -1).T
    for (child, parent), of_level in parents.items():
        if child in free:
            tasks[:, parent] = of_level[tasks[:, child]]
    for (child, parent), of_level in parents.items():  # two children of one parent must agree on it
        tasks = tasks[of_level[tasks[:, child]] == tasks[:, parent]]
    return tasks[np.lexsort(tasks.T[::-1])] if parents else tasks
