"""A problem's rows, grouped by task: the linear map from coefficients to z, and its adjoint.

Solvers meet the data through *fibres*: a (tasks with rows, features) array, which holds W[:, t] for each such
task, or G[:, t] on the way back. Completion has one feature, equal to 1.
"""

import copy
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats, Ints, flat_index, sorting_order
from convexmtl.core.problem import Problem
from convexmtl.fast import losses
from convexmtl.fast.effects.problem_effects import ProblemEffects
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.block_qr import qr

_LARGEST = 1e40  # the solvers take fourth powers of the ratio of y to x
_STALE = 1.25  # the mismatch of two metrics from which a new factorisation saves more than it costs


class GroupedRows:
    """The rows of positive weight, in the order of their tasks."""

    def __init__(self, problem: Problem) -> None:
        _check_size(problem.x, "x")
        _check_size(problem.y, "y")
        _check_size(problem.bases if problem.n_bases else None, "bases")
        self.shape, self.task_shape, self.n_given = problem.shape, problem.task_shape, len(problem.y)
        flat = flat_index(problem.tasks, problem.task_shape)
        order = sorting_order(flat)
        self.order: Ints = order if problem.row_weights.all() else order[problem.row_weights[order] > 0]
        flat = flat[self.order]
        self.starts: Ints = np.flatnonzero(np.concatenate(([True], flat[1:] != flat[:-1], [True])))
        self.cells: Ints = flat[self.starts[:-1]]  # each task's position on the grid
        self._heights = np.diff(self.starts)
        self.weights: Floats = problem.row_weights[self.order]
        self.loss = losses.implement(problem.loss, problem.y[self.order], problem.offset[self.order])
        # Objectives and bounds are measured from here, so that none is negative whatever the loss.
        self.least_loss = float(self.weights @ self.loss.dual(np.zeros(len(self.order))))
        self.target_size = float(np.abs(problem.y).max() + np.abs(problem.offset).max())
        self.metric: Floats | float = 1.0  # how stiff each row's loss is, beside the others'
        self.effects = ProblemEffects(problem, self.cells, self._heights)
        self.n_features, self.n_bases = 1 if problem.x is None else problem.shape[0], problem.n_bases
        self._x = None if problem.x is None else problem.x.take(self.order, axis=0)
        self._bases = problem.bases[self.order] if problem.bases is not None and self.n_bases else None
        self._identity = problem.x is None and len(self.cells) == len(self.order)

    def near(self, z: Floats) -> GroupedRows:
        """These rows, under the loss's metric at z if that is far from the one in use."""
        metric = self.loss.metric(z)
        if metric is None or (np.ndim(self.metric) and _mismatch(metric, self.metric, self.weights) < _STALE):
            return self
        rows = copy.copy(self)
        rows.metric = metric
        for name in ("curvatures", "reduced"):
            vars(rows).pop(name, None)
        return rows

    def predict(self, fibres: Floats, beta: Floats | None = None) -> Floats:
        """z, from the fibres of W and the effects' coefficients."""
        if beta is None or not len(beta):
            return fibres.ravel() if self._identity else self._design.times(fibres.ravel())
        coefficients, width = self.effects.spread(beta), self.n_features + self.n_bases
        z = self.predict(fibres + coefficients[:, : self.n_features])
        if self._bases is not None:
            z += self._by_task(self._bases).times(coefficients[:, self.n_features : width].ravel())
        if self.effects.width > width:
            z += coefficients[:, -1].repeat(self._heights)
        return z

    def adjoint(self, theta: Floats) -> tuple[Floats, Floats]:
        """Σ_i ω_i θ_i ∂z_i/∂W as fibres, and Σ_i ω_i θ_i ∂z_i/∂β."""
        weighted = self.weights * theta
        fibres = weighted if self._identity else self._design.transposed_times(weighted)
        fibres = fibres.reshape(-1, self.n_features)
        return fibres, self._collect(fibres, weighted, self._bases)

    def effect_curvatures(self) -> Floats:
        """As `curvatures`, for each entry of β."""
        squares = None if self._bases is None else self._bases**2
        return self._collect(self.curvatures, self.weights * self.metric, squares)

    def _collect(self, fibres: Floats, values: Floats, bases: Floats | None) -> Floats:
        """Sums for each entry of β: of `fibres` for a slope, else of the rows' `values` times `bases` or 1."""
        sums = [fibres]
        if bases is not None:
            sums.append(self._by_task(bases).transposed_times(values).reshape(len(fibres), -1))
        if self.effects.width > self.n_features + self.n_bases:
            sums.append(np.add.reduceat(values, self.starts[:-1])[:, None])
        return self.effects.collect(np.concatenate(sums, axis=1) if len(sums) > 1 else fibres)

    def fit(self, z: Floats, beta: Floats) -> float:
        """F: the loss and the effects' penalty."""
        penalty = (self.effects.ridges * beta) @ beta / 2
        return float(self.weights @ self.loss.value(z) - self.least_loss + penalty)

    def zeros(self) -> Floats:
        return np.zeros((len(self.cells), self.n_features))

    def in_given_order(self, values: Floats) -> Floats:
        given = np.zeros(self.n_given)
        given[self.order] = values
        return given

    @cached_property
    def curvatures(self) -> Floats:
        """The diagonal of AᵀΩA under the metric, as fibres."""
        weights = (self.weights * self.metric)[:, None]
        return np.add.reduceat(weights if self._x is None else weights * self._x**2, self.starts[:-1])

    @cached_property
    def reduced(self) -> tuple[Blocks, Blocks]:
        """Qᵀ and R for each task's √(ω metric) [x bases 1], where the 1 is there only if the effects have an offset.

        R has as many rows as the task has rows or features, whichever is smaller.
        """
        scaled = np.empty((len(self.order), self.effects.width))
        root = np.sqrt(self.weights * self.metric)[:, None]
        scaled[:, self.n_features :] = root
        np.multiply(root, 1.0 if self._x is None else self._x, out=scaled[:, : self.n_features])
        if self._bases is not None:
            scaled[:, self.n_features :][:, : self.n_bases] *= self._bases
        return qr(self._by_task(scaled))

    @cached_property
    def _design(self) -> Blocks:
        return self._by_task(np.ones((len(self.order), 1)) if self._x is None else self._x)

    def _by_task(self, matrix: Floats) -> Blocks:
        return Blocks(matrix.ravel(), self.starts, np.arange(len(self.starts)) * matrix.shape[1])


def _mismatch(new: Floats, old: Floats | float, weights: Floats) -> float:
    """The mean of (r + 1/r) / 2 over the rows' ratios r: 1 where the metrics agree."""
    return float(weights @ (new / old + old / new)) / 2


def _check_size(values: Floats | None, name: str) -> None:
    size = 0.0 if values is None else max(values.max(), -values.min())
    if size and not 1 / _LARGEST <= size <= _LARGEST:
        raise ValueError(
            f"the largest entry of {name} has size {size:.3g}, outside the range {1 / _LARGEST:g} to "
            f"{_LARGEST:g} that the fast solvers take: change its units"
        )
