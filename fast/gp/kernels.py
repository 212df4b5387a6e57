"""What the solver asks of one kernel, each in the cheapest way for its structure."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg.lapack import dpstrf

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term

_WIDE = 512  # columns; narrower factors are cheap in any case, and terms may share them


def compact(kernel: Kernel) -> Kernel:
    """The kernel as an array, if its factor is wide and has more columns than rows."""
    if isinstance(kernel, LowRank) and len(kernel.weights) > max(len(kernel), _WIDE):
        return np.asarray(kernel.factor * kernel.weights @ kernel.factor.T)
    return kernel


def diagonal(kernel: Kernel) -> Floats:
    if isinstance(kernel, LowRank):
        factor, weights = _in_use(kernel)
        return np.asarray(np.einsum("ij,ij,j->i", factor, factor, weights))
    return kernel.values if isinstance(kernel, Diagonal) else kernel.diagonal()


def prior_variance(terms: Iterable[Term], rows: Ints, cols: Ints) -> Floats:
    return np.asarray(sum(diagonal(a)[rows] * diagonal(b)[cols] for a, b in terms))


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


def block(kernel: Kernel, first: Ints, second: Ints) -> Floats:
    """kernel[first][:, second]."""
    if isinstance(kernel, LowRank):
        factor, weights = _in_use(kernel)
        distinct, position = np.unique(second, return_inverse=True)
        return (factor[first] * weights @ factor[distinct].T).take(position, axis=1)
    if isinstance(kernel, Diagonal):
        return np.where(first[:, None] == second, kernel.values[second], 0.0)
    return kernel[np.ix_(first, second)]


def root(matrix: Floats) -> Floats:
    """A square L with L Lᵀ = matrix, by Cholesky with pivoting, which allows a singular matrix."""
    lower, pivots, rank, _ = dpstrf(matrix, lower=True)
    lower[:, rank:] = 0
    return np.asarray(np.tril(lower)[np.argsort(pivots)], dtype=np.float64, order="C")


def _in_use(kernel: LowRank) -> tuple[Floats, Floats]:
    """The factor and the weights, without the runs of zero weight at either end."""
    used = np.flatnonzero(kernel.weights)
    span = slice(used[0], used[-1] + 1) if len(used) else slice(0)
    return kernel.factor[:, span], kernel.weights[span]
