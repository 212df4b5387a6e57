"""What the solver asks of one kernel, each in the cheapest way for its structure."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpstrf

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.gp import Points
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term

_WIDE = 512  # columns; narrower factors are cheap in any case, and terms may share them


class LinearKernel(LowRank):
    """x F xᵀ, for F = basis diag(weights) basisᵀ. Its levels are the rows of x, so features are one more mode.

    A `basis` of integers picks those columns.
    """

    def __init__(self, x: Floats, basis: NDArray[Any]) -> None:
        self.basis = basis
        self.factor = self.projection(x)
        self.weights = np.ones(self.factor.shape[1])

    def projection(self, x: Floats) -> Floats:
        if self.basis.ndim == 2:
            return np.asarray(x @ self.basis)
        return x if len(self.basis) == x.shape[1] else x.take(self.basis, axis=1)


def between_rows(x: Floats, over_features: Iterable[Kernel]) -> list[LowRank]:
    """Each kernel over features as one over the rows of x. Equal bases share their product with x."""
    made: dict[tuple[int, bytes], LinearKernel] = {}
    found: list[LowRank] = []
    for kernel in over_features:
        basis: Floats | Ints
        if isinstance(kernel, Diagonal):
            few = 2 * np.count_nonzero(kernel.values) < len(kernel)  # else a copy of x saves too little
            basis = np.flatnonzero(kernel.values) if few else np.arange(len(kernel))
            weights = kernel.values[basis]
        else:
            basis = kernel.factor if isinstance(kernel, LowRank) else root(kernel)
            weights = kernel.weights if isinstance(kernel, LowRank) else np.ones(len(kernel))
        if (key := (basis.ndim, basis.tobytes())) not in made:
            made[key] = LinearKernel(x, basis)
        found.append(made[key].reweighted(weights))
    return found


def identity(kernel: Kernel) -> int:
    """Equal for kernels that differ only in their weights."""
    return id(kernel.factor if isinstance(kernel, LowRank) else kernel)


def width(kernel: Kernel) -> int:
    return len(kernel.weights) if isinstance(kernel, LowRank) else len(kernel)


def is_dense(kernel: Kernel) -> bool:
    return isinstance(kernel, np.ndarray)


def is_constant(kernel: Kernel) -> bool:
    return type(kernel) is LowRank and width(kernel) == 1 and not np.ptp(kernel.factor)


def compact(kernel: Kernel) -> Kernel:
    """The kernel as an array, if its factor is wide and has more columns than rows."""
    if isinstance(kernel, LowRank) and len(kernel.weights) > max(len(kernel), _WIDE):
        return np.asarray(kernel.factor * kernel.weights @ kernel.factor.T)
    return kernel


def diagonal_at(kernel: Kernel, where: Any = slice(None)) -> Floats:
    """The kernel's diagonal, at some levels or at new rows of features."""
    if not isinstance(kernel, LowRank):
        return np.asarray((kernel.values if isinstance(kernel, Diagonal) else kernel.diagonal())[where])
    if np.ndim(where) == 1 and len(where) > len(kernel):
        return np.asarray(diagonal_at(kernel)[where])
    rows, weights = _in_use(kernel, where)
    return np.asarray(np.einsum("...j,...j,j->...", rows, rows, weights))


def prior_variance(terms: Iterable[Term], points: Points) -> Floats:
    total = np.zeros(len(points[0]))
    for term in terms:
        total += math.prod(map(diagonal_at, term, points, strict=True))
    return total


def sum_times(scaled: Iterable[tuple[Kernel, float]], matrix: Floats) -> Floats:
    """(Σ scale × kernel) matrix, with one product for all the kernels that share a factor."""
    total, values = np.zeros_like(matrix), np.zeros(len(matrix))
    factors: dict[int, tuple[Floats, Floats]] = {}
    for kernel, scale in scaled:
        if isinstance(kernel, LowRank):
            _, weights = factors.setdefault(id(kernel.factor), (kernel.factor, np.zeros(len(kernel.weights))))
            weights += scale * kernel.weights
        elif isinstance(kernel, Diagonal):
            values += scale * kernel.values
        else:
            total += scale * (kernel @ matrix)
    for factor, weights in factors.values():
        total += factor @ (weights[:, None] * (factor.T @ matrix))
    return total + values[:, None] * matrix


def project(kernels: Iterable[Kernel], basis: Floats) -> Iterator[Floats]:
    """basisᵀ kernel basis for each kernel, with one product for all that share a factor."""
    halves: dict[int, Floats] = {}
    for kernel in kernels:
        if isinstance(kernel, LowRank):
            if id(kernel.factor) not in halves:
                halves[id(kernel.factor)] = basis.T @ kernel.factor
            yield halves[id(kernel.factor)] * kernel.weights @ halves[id(kernel.factor)].T
        else:
            yield (basis.T * kernel.values if isinstance(kernel, Diagonal) else basis.T @ kernel) @ basis


def block(kernel: Kernel, first: NDArray[Any], second: Ints) -> Floats:
    """kernel[first][:, second], or for a constant kernel that one number."""
    if is_constant(kernel):
        return diagonal_at(kernel, 0)
    if isinstance(kernel, LowRank):
        distinct, position = np.unique(second, return_inverse=True)
        rows, weights = _in_use(kernel, first)
        return np.asarray((rows * weights @ _in_use(kernel, distinct)[0].T).take(position, axis=1))
    if isinstance(kernel, Diagonal):
        return np.where(first[:, None] == second, kernel.values[second], 0.0)
    return kernel[np.ix_(first, second)]


def root(matrix: Floats) -> Floats:
    """A square L with L Lᵀ = matrix, by Cholesky with pivoting, which allows a singular matrix."""
    lower, pivots, rank, _ = dpstrf(matrix, lower=True)
    lower[:, rank:] = 0
    return np.asarray(np.tril(lower)[np.argsort(pivots)], dtype=np.float64, order="C")


def _in_use(kernel: LowRank, where: Any = slice(None)) -> tuple[Floats, Floats]:
    """Some rows of the factor, and the weights, without the runs of zero weight at either end."""
    used = np.flatnonzero(kernel.weights)
    span = slice(used[0], used[-1] + 1) if len(used) else slice(0)
    if isinstance(kernel, LinearKernel) and np.ndim(where) == 2:
        return kernel.projection(where)[:, span], kernel.weights[span]
    return kernel.factor[where, span], kernel.weights[span]
