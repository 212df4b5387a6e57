"""A Gaussian process on a grid, and its posterior."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, Ints, as_floats, as_levels, as_positive
from convexmtl.core.kernels import Kernel, Term, as_kernel


class GPProblem:
    """y_e = f(rows_e, cols_e) + noise, where f has mean 0 and

        cov(f(i, k), f(j, l)) = Σ_t A_t[i, j] B_t[k, l]

    `kernels` lists the pairs (A_t, B_t), and their sizes are the grid's `shape`. `noise` is a variance.
    Levels are zero-based, and an entry may be observed more than once. The problem keeps read-only copies.
    """

    def __init__(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        y: ArrayLike,
        kernels: Iterable[tuple[ArrayLike | Kernel, ArrayLike | Kernel]],
        noise: float,
    ) -> None:
        self.noise = as_positive(noise, "noise")
        self.y = as_floats(y, "y", 1)
        if len(self.y) == 0:
            raise ValueError("y is empty: nothing is observed")
        self.kernels = tuple(_as_term(pair, f"kernels[{t}]") for t, pair in enumerate(kernels))
        self.shape = _grid_shape(self.kernels)
        self.rows, self.cols = self.as_entries(rows, cols)
        if len(self.rows) != len(self.y):
            raise ValueError(f"rows and cols have {len(self.rows)} entries, but y has {len(self.y)}")

    def as_entries(self, rows: ArrayLike, cols: ArrayLike) -> tuple[Ints, Ints]:
        """Read-only copies of the levels of some entries of the grid."""
        if np.ndim(rows) != 1 or np.shape(rows) != np.shape(cols):
            raise ValueError(
                "rows and cols must be one-dimensional and equally long, "
                f"but their shapes are {np.shape(rows)} and {np.shape(cols)}"
            )
        return as_levels(rows, self.shape[:1], "rows")[:, 0], as_levels(cols, self.shape[1:], "cols")[:, 0]

    def __repr__(self) -> str:
        return (
            f"GPProblem({len(self.y):,} observations, grid of shape {self.shape}, "
            f"{len(self.kernels)} terms, noise={self.noise:.6g})"
        )


class Moment(Protocol):
    """A posterior moment as a function of checked levels. Each solver supplies its own."""

    def __call__(self, rows: Ints, cols: Ints, /) -> Floats: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior:
    """f given y. With K the covariance of the observed entries and k their covariance with a new one,

        coef = (K + noise I)⁻¹ y,    mean = k · coef,    variance = prior − kᵀ (K + noise I)⁻¹ k

    `residual` is ‖(K + noise I) coef − y‖ / ‖y‖, in float64. `variance_error` is 0 if variances are
    exact, and otherwise the relative standard deviation of each.
    """

    problem: GPProblem
    coef: Floats
    residual: float
    converged: bool
    n_iter: int
    variance_error: float = 0.0
    _mean: Moment
    _variance: Moment

    def mean(self, rows: ArrayLike, cols: ArrayLike) -> Floats:
        return self._mean(*self.problem.as_entries(rows, cols))

    def variance(self, rows: ArrayLike, cols: ArrayLike) -> Floats:
        """The variance of f, without the noise. It does not depend on the other entries asked for."""
        return self._variance(*self.problem.as_entries(rows, cols))

    def __repr__(self) -> str:
        return f"Posterior(residual={self.residual:.2g}, converged={self.converged}, n_iter={self.n_iter})"


def _as_term(pair: tuple[ArrayLike | Kernel, ArrayLike | Kernel], name: str) -> Term:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (row kernel, column kernel), as in kernels=[(A, B)]")
    return as_kernel(pair[0], f"{name}'s row kernel"), as_kernel(pair[1], f"{name}'s column kernel")


def _grid_shape(kernels: tuple[Term, ...]) -> tuple[int, int]:
    if not kernels:
        raise ValueError("kernels is empty: give at least one pair (row kernel, column kernel)")
    shapes = [(len(a), len(b)) for a, b in kernels]
    for t, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(f"kernels[{t}] is for a grid of shape {shape}, but kernels[0] for {shapes[0]}")
    return shapes[0]
