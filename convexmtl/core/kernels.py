"""A kernel is a symmetric positive semidefinite matrix: an array, `LowRank` or `Diagonal`."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, as_floats, describe
from convexmtl.core.errors import TooLargeError

MAX_DENSE_LEVELS = 15_000  # 1.8 GB a copy


class LowRank:
    """factor diag(weights) factorᵀ, for `factor` of shape (levels, rank). The weights default to 1."""

    def __init__(self, factor: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.factor = as_floats(factor, "a LowRank kernel's factor", 2)
        self.weights = self._check_weights(np.ones(self.factor.shape[1]) if weights is None else weights)

    @classmethod
    def constant(cls, levels: int, variance: float = 1.0) -> Self:
        """variance × 11ᵀ: all levels share one value."""
        return cls(np.ones((levels, 1)), [variance])

    def reweighted(self, weights: ArrayLike) -> Self:
        """The same factor, shared and not copied, with other weights. Solvers merge terms that share one."""
        other = copy.copy(self)
        other.weights = self._check_weights(weights)
        return other

    def __len__(self) -> int:
        return len(self.factor)

    def __repr__(self) -> str:
        return f"LowRank({len(self):,} levels, rank {len(self.weights):,})"

    def _check_weights(self, weights: ArrayLike) -> Floats:
        checked = _as_variances(weights, "a LowRank kernel's weights")
        if len(checked) != self.factor.shape[1]:
            raise ValueError(f"the factor has {self.factor.shape[1]} columns, but {len(checked)} weights")
        return checked


class Diagonal:
    """diag(values): levels that are independent of each other."""

    def __init__(self, values: ArrayLike) -> None:
        self.values = _as_variances(values, "a Diagonal kernel's values")

    @classmethod
    def identity(cls, levels: int, variance: float = 1.0) -> Self:
        return cls(np.full(levels, variance))

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Diagonal({len(self):,} levels)"


type Kernel = Floats | LowRank | Diagonal
type Term = tuple[Kernel, ...]  # one kernel for each mode


def as_kernel(kernel: ArrayLike | Kernel, name: str) -> Kernel:
    """A structured kernel as it is, or a read-only copy of an array that is a kernel up to rounding."""
    if isinstance(kernel, LowRank | Diagonal):
        return kernel
    given = np.asanyarray(kernel)
    if given.ndim != 2 or given.shape[0] != given.shape[1]:
        found = f"of shape {given.shape}" if given.ndim else type(kernel).__name__
        raise ValueError(f"{name} must be a square array, LowRank or Diagonal, not {found}")
    if len(given) > MAX_DENSE_LEVELS:
        raise TooLargeError(
            f"{name} is {describe(given.shape)}, past the limit of {MAX_DENSE_LEVELS:,} levels for a dense "
            "kernel: use LowRank or Diagonal"
        )
    matrix = as_floats(given, name, 2)
    rounding = (1e-6 if given.dtype == np.float32 else 1e-10) * np.abs(matrix).max(initial=0.0)
    if not np.array_equal(matrix, matrix.T):
        skew = np.abs(matrix - matrix.T)
        if skew.max() > 10 * rounding:
            i, j = np.unravel_index(skew.argmax(), skew.shape)
            raise ValueError(
                f"{name} is not symmetric: [{i}, {j}] is {matrix[i, j]:g}, but [{j}, {i}] is {matrix[j, i]:g}"
            )
        matrix = as_floats((matrix + matrix.T) / 2, name)
    _check_semidefinite(matrix, rounding * len(matrix), name)
    return matrix


def _check_semidefinite(matrix: Floats, slack: float, name: str) -> None:
    from scipy.linalg import cholesky, eigvalsh

    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += slack or 1.0  # there is no slack only for the zero matrix
    try:
        cholesky(shifted.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        least = eigvalsh(matrix, subset_by_index=(0, 0))[0]
        raise ValueError(f"{name} is not positive semidefinite: it has the eigenvalue {least:.3g}") from None


def _as_variances(values: ArrayLike, name: str) -> Floats:
    checked = as_floats(values, name, 1)
    if (checked < 0).any():
        raise ValueError(
            f"{name} must be at least 0 for it to be positive semidefinite, "
            f"but entry {checked.argmin()} is {checked.min():g}"
        )
    return checked
