"""A problem's rows, grouped by task: the linear map from coefficients to z, and its adjoint.

Solvers meet the data through *fibres*: a (tasks with rows, features) array, which holds W[:, t] for each such
task, or G[:, t] on the way back. Completion has one feature, equal to 1.
"""

from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats, Ints, flat_index
from convexmtl.core.problem import Problem
from convexmtl.fast import losses
from convexmtl.fast.effects.terms import Effects
from convexmtl.fast.linalg.block_diagonal import Blocks

_LARGEST = 1e40  # the solvers take fourth powers of the ratio of y to x


class Rows:
    """The rows of positive weight, in the order of their tasks."""

    def __init__(self, problem: Problem) -> None:
        _check_size(problem.x, "x")
        _check_size(problem.y, "y")
        self.shape, self.task_shape, self.n_given = problem.shape, problem.task_shape, len(problem.y)
        flat = flat_index(problem.tasks, problem.task_shape)
        order = np.argsort(flat, kind="stable")
        self.order: Ints = order if problem.row_weights.all() else order[problem.row_weights[order] > 0]
        flat = flat[self.order]
        self.starts: Ints = np.flatnonzero(np.concatenate(([True], flat[1:] != flat[:-1], [True])))
        self.cells: Ints = flat[self.starts[:-1]]  # each task's position on the grid
        self._heights = np.diff(self.starts)
        self.weights: Floats = problem.row_weights[self.order]
        self.loss = losses.implement(problem.loss, problem.y[self.order])
        self.effects = Effects(problem, self.cells)
        self.n_features = 1 if problem.x is None else problem.shape[0]
        self._x = None if problem.x is None else problem.x.take(self.order, axis=0)
        self._identity = problem.x is None and len(self.cells) == len(self.order)

    def predict(self, fibres: Floats, beta: Floats | None = None) -> Floats:
        """z, from the fibres of W and the effects' coefficients."""
        offsets = None
        if beta is not None and len(beta):
            coefficients = self.effects.spread(beta)
            fibres = fibres + coefficients[:, : self.n_features]
            offsets = coefficients[:, -1] if self.effects.width > self.n_features else None
        z = fibres.ravel() if self._identity else self._design.times(fibres.ravel())
        return z if offsets is None else z + offsets.repeat(self._heights)

    def adjoint(self, theta: Floats) -> tuple[Floats, Floats]:
        """Σ_i ω_i θ_i ∂z_i/∂W as fibres, and Σ_i ω_i θ_i ∂z_i/∂β."""
        weighted = self.weights * theta
        fibres = weighted if self._identity else self._design.transposed_times(weighted)
        fibres = fibres.reshape(-1, self.n_features)
        return fibres, self.collect(fibres, weighted)

    def collect(self, fibres: Floats, values: Floats) -> Floats:
        """Sums for each entry of β: of `fibres` for a slope, and of the rows' `values` for an offset."""
        if self.effects.width > self.n_features:
            fibres = np.column_stack((fibres, np.add.reduceat(values, self.starts[:-1])))
        return self.effects.collect(fibres)

    def fit(self, z: Floats, beta: Floats) -> float:
        """F: the loss and the effects' penalty."""
        return float(self.weights @ self.loss.value(z) + (self.effects.ridges * beta) @ beta / 2)

    def zeros(self) -> Floats:
        return np.zeros((len(self.cells), self.n_features))

    def in_given_order(self, values: Floats) -> Floats:
        given = np.zeros(self.n_given)
        given[self.order] = values
        return given

    @cached_property
    def curvatures(self) -> Floats:
        """The diagonal of AᵀΩA, as fibres."""
        squares = self.weights[:, None] if self._x is None else self.weights[:, None] * self._x**2
        return np.add.reduceat(squares, self.starts[:-1])

    @cached_property
    def reduced(self) -> tuple[Blocks, Blocks]:
        """Qᵀ and R for each task's √ω [x 1], where the 1 is there only if the effects have an offset.

        R has as many rows as the task has rows or features, whichever is smaller.
        """
        scaled = np.empty((len(self.order), self.effects.width))
        root = np.sqrt(self.weights)[:, None]
        scaled[:, self.n_features :] = root
        np.multiply(root, 1.0 if self._x is None else self._x, out=scaled[:, : self.n_features])
        return self._by_task(scaled).qr()

    @cached_property
    def _design(self) -> Blocks:
        return self._by_task(np.ones((len(self.order), 1)) if self._x is None else self._x)

    def _by_task(self, matrix: Floats) -> Blocks:
        return Blocks(matrix.ravel(), self.starts, np.arange(len(self.starts)) * matrix.shape[1])


def _check_size(values: Floats | None, name: str) -> None:
    size = 0.0 if values is None else max(values.max(), -values.min())
    if size and not 1 / _LARGEST <= size <= _LARGEST:
        raise ValueError(
            f"the largest entry of {name} has size {size:.3g}, outside the range {1 / _LARGEST:g} to "
            f"{_LARGEST:g} that the fast solvers take: change its units"
        )
