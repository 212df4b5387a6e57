"""A Gaussian process on a grid of any number of modes, and its posterior."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convexmtl.core.arrays import Floats, Ints, Shape, as_floats, as_integer, as_levels, as_positive
from convexmtl.core.kernels import Kernel, Term, as_kernel

type Kernels = Iterable[Sequence[ArrayLike | Kernel]]
type Points = Sequence[
    NDArray[Any]
]  # checked rows of features, if the problem has any; then each task mode's levels


class GPProblem:
    """y_e = f_e + ε_e, where ε_e has the variance `noise`, and f is read from a tensor W of mean 0 with

        cov(W[i, k, …], W[j, l, …]) = Σ_t A_t[i, j] B_t[k, l] …

    `kernels` lists the terms (A_t, B_t, …), and their sizes are W's `shape`. `noise` is one variance, or
    one for each row. Levels are zero-based, and an entry may be observed more than once. The problem keeps
    read-only copies. The constructor is for a matrix, f_e = W[rows_e, cols_e].
    """

    x: Floats | None
    y: Floats
    tasks: Ints
    kernels: tuple[Term, ...]
    noise: float | Floats
    shape: Shape  # of W
    task_shape: Shape

    def __init__(
        self, rows: ArrayLike, cols: ArrayLike, y: ArrayLike, kernels: Kernels, noise: ArrayLike
    ) -> None:
        self._hold(None, y, _side_by_side(rows, cols), kernels, noise, "the entries")

    @classmethod
    def from_entries(cls, indices: ArrayLike, values: ArrayLike, kernels: Kernels, noise: ArrayLike) -> Self:
        """f_e = W[indices_e], for `indices` of shape (entries, modes)."""
        return cls.__new__(cls)._hold(None, values, indices, kernels, noise, "indices")

    @classmethod
    def from_rows(
        cls, x: ArrayLike, y: ArrayLike, tasks: ArrayLike, kernels: Kernels, noise: ArrayLike
    ) -> Self:
        """f_i = x_i · W[:, tasks_i]. Each term's first kernel is over the features."""
        return cls.__new__(cls)._hold(as_floats(x, "x", 2), y, tasks, kernels, noise, "tasks")

    @property
    def rows(self) -> Ints:
        return self.tasks[:, 0]

    @property
    def cols(self) -> Ints:
        return self.tasks[:, 1]

    def points(self, x: ArrayLike | None, tasks: ArrayLike, name: str = "tasks") -> Points:
        """Checked places at which to ask about f."""
        levels = as_levels(tasks, self.task_shape, name)
        if self.x is None:
            if x is not None:
                raise ValueError("a problem on entries has no features: use entries(indices)")
            return [*levels.T]
        if x is None:
            raise ValueError("a problem on rows needs features: use predict(x, tasks)")
        return [self._matching(as_floats(x, "x", 2), len(levels)), *levels.T]

    def __repr__(self) -> str:
        noise = f"noise={self.noise:.6g}" if isinstance(self.noise, float) else "noise per row"
        return (
            f"GPProblem({len(self.y):,} observations, grid of shape {self.shape}, "
            f"{len(self.kernels)} terms, {noise})"
        )

    def _hold(
        self, x: Floats | None, y: ArrayLike, tasks: ArrayLike, kernels: Kernels, noise: ArrayLike, name: str
    ) -> Self:
        self.y = as_floats(y, "y", 1)
        if len(self.y) == 0:
            raise ValueError("y is empty: nothing is observed")
        self.noise = _as_noise(noise, len(self.y))
        self.kernels = _as_terms(kernels)
        self.shape = tuple(map(len, self.kernels[0]))
        self.task_shape = self.shape if x is None else self.shape[1:]
        if not self.task_shape:
            raise ValueError("each term needs a kernel over the features, and then one for each task mode")
        self.tasks = as_levels(tasks, self.task_shape, name)
        if len(self.tasks) != len(self.y):
            raise ValueError(f"there are {len(self.tasks)} entries, but y has {len(self.y)}")
        self.x = None if x is None else self._matching(x, len(self.y))
        return self

    def _matching(self, x: Floats, n_rows: int) -> Floats:
        if x.shape != (n_rows, self.shape[0]):
            raise ValueError(
                f"x must have shape {n_rows, self.shape[0]}, a column for each level of the first kernel, "
                f"not {x.shape}"
            )
        return x


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior:
    """f given y. With C = K + diag(noise) the covariance of y, and k its covariance with a new f,

        coef = C⁻¹ y,    mean = k · coef,    variance = prior − kᵀ C⁻¹ k

    `residual` is ‖C coef − y‖ / ‖y‖, in float64. Variances leave out the noise, and do not depend on what
    else is asked for. `variance_error` is 0 if they are exact, and otherwise the relative deviation of each.
    """

    problem: GPProblem
    coef: Floats
    residual: float
    converged: bool
    n_iter: int
    variance_error: float = 0.0
    _mean: Callable[[Points], Floats]
    _variance: Callable[[Points], Floats]
    _sample: Callable[[Points, int, np.random.Generator], Floats]

    @overload
    def predict(
        self, x: ArrayLike | None, tasks: ArrayLike, return_variance: Literal[False] = ...
    ) -> Floats: ...
    @overload
    def predict(
        self, x: ArrayLike | None, tasks: ArrayLike, return_variance: Literal[True]
    ) -> tuple[Floats, Floats]: ...
    def predict(
        self, x: ArrayLike | None, tasks: ArrayLike, return_variance: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """The mean of f for each row, or the pair (mean, variance)."""
        return self._moments(self.problem.points(x, tasks), return_variance)

    @overload
    def entries(self, indices: ArrayLike, return_variance: Literal[False] = ...) -> Floats: ...
    @overload
    def entries(self, indices: ArrayLike, return_variance: Literal[True]) -> tuple[Floats, Floats]: ...
    def entries(self, indices: ArrayLike, return_variance: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mean of W at `indices` (entries, modes), or the pair (mean, variance)."""
        return self._moments(self.problem.points(None, indices, "indices"), return_variance)

    def mean(self, *levels: ArrayLike) -> Floats:
        """The mean of W at the entries given by one array for each mode."""
        return self.entries(_side_by_side(*levels))

    def variance(self, *levels: ArrayLike) -> Floats:
        return self._variance(self.problem.points(None, _side_by_side(*levels), "indices"))

    def sample(
        self, tasks: ArrayLike, n_samples: int = 1, rng: Any = None, *, x: ArrayLike | None = None
    ) -> Floats:
        """(samples, entries) joint draws of f. `rng` is a generator or a seed."""
        count = as_integer(n_samples, "n_samples", least=1)
        return self._sample(self.problem.points(x, tasks), count, np.random.default_rng(rng))

    def __repr__(self) -> str:
        return f"Posterior(residual={self.residual:.2g}, converged={self.converged}, n_iter={self.n_iter})"

    def _moments(self, points: Points, both: bool) -> Floats | tuple[Floats, Floats]:
        return (self._mean(points), self._variance(points)) if both else self._mean(points)


def _side_by_side(*levels: ArrayLike) -> NDArray[Any]:
    shapes = [np.shape(each) for each in levels]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1:
        raise ValueError(
            f"each mode's levels must be one-dimensional and equally long, but their shapes are {shapes}"
        )
    return np.column_stack(levels)


def _as_noise(noise: ArrayLike, n_rows: int) -> float | Floats:
    if np.ndim(noise) == 0:
        return as_positive(noise[()] if isinstance(noise, np.ndarray) else noise, "noise")
    variances = as_floats(noise, "noise", 1)
    if len(variances) != n_rows:
        raise ValueError(f"noise has {len(variances)} variances, but y has {n_rows} rows")
    if variances.min() <= 0:
        raise ValueError(f"noise must be positive, but noise[{variances.argmin()}] is {variances.min():g}")
    return variances


def _as_terms(kernels: Kernels) -> tuple[Term, ...]:
    """An array that is given more than once is checked once, and shared."""
    given, checked = list(kernels), dict[int, Kernel]()
    if not given:
        raise ValueError("kernels is empty: give at least one pair, or tuple of one kernel for each mode")
    for t, term in enumerate(given):
        if not isinstance(term, tuple | list) or not term:
            raise TypeError(
                f"kernels[{t}] must be a tuple of one kernel for each mode, as in kernels=[(A, B)]"
            )
        names = (
            ["row kernel", "column kernel"] if len(term) == 2 else [f"kernel {k}" for k in range(len(term))]
        )
        for kernel, name in zip(term, names, strict=True):
            if id(kernel) not in checked:
                checked[id(kernel)] = as_kernel(kernel, f"kernels[{t}]'s {name}")
    terms = tuple(tuple(checked[id(kernel)] for kernel in term) for term in given)
    shapes = [tuple(map(len, term)) for term in terms]
    for t, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(f"kernels[{t}] is for a grid of shape {shape}, but kernels[0] for {shapes[0]}")
    return terms
