"""ADMM in its Douglas-Rachford form, for F(W, β) + h(W). On a state u, in units that absorb the step sizes:

    x = prox_h(u)                       singular-value thresholding, in norm_prox.py
    f = prox_F(2x − u) − x              a ridge regression for each task, in data_prox.py
    u ← u + 1.8 f, extrapolated         anderson.py

At geometrically spaced reviews the step sizes, the active set and the loss's metric are revised.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.admm.anderson import Anderson
from convexmtl.fast.admm.norm_prox import Segment, Splitting
from convexmtl.fast.admm.step_sizes import balanced_steps, revised_bias
from convexmtl.fast.penalties import Form

_RELAXATION = 1.8
_COLD = 1.6  # one gradient step from W = 0 understates X, and with it the step sizes, by about this factor
_FIRST_REVIEW, _REVIEW_GROWTH = 5, 2.4  # reviews come at iterations 5, 12, 28, 67, …
_WATCH_FROM = 15  # the iteration from which the iterates' movement is a guide to the step size
_WORTH_CHANGING = 1.9  # new step sizes cost a factorisation, and Anderson's history
# Anderson's memory. A large state gets the least; one that proves slow, as much as stays in cache.
_LEAST_MEMORY, _SHORT_MEMORY, _LONG_MEMORY, _SLOW_FROM, _HISTORY_ENTRIES = 5, 8, 50, 50, 200_000
# Single precision halves the work on a state this large. It is left once the residual nears its rounding, which
# the Gram matrices magnify by their condition; or, should something else stall it, at this iteration.
_SINGLE_FROM, _SINGLE_ROUNDING, _SINGLE_UNTIL = 6_000, 1.5e-6, 100
_SINGLE_REACH = 1e-3  # it is not worth starting in single precision if that cannot reach this error
_SINGLE_RANGE = 1e6  # of ‖√τ G‖ and √τ, either side of 1: fourth powers must stay within the range of float32


class DataProx(ABC):
    """The prox of F: it maps fibres S to G, such that S + τG minimises F + ‖W − S‖² / (2τ).

    It may keep `n_state` numbers of its own in the state, under its own step size σ.
    """

    n_state = 0
    sigma = 1.0

    @abstractmethod
    def step(self, fibres: Reals) -> Reals: ...

    def nearest(self, tau: float, sigma: float) -> tuple[float, float]:
        """The step sizes near these that suit this prox."""
        return tau, sigma

    def prepare(self, tau: float, sigma: float, segment: Segment) -> None:
        self.tau, self.sigma = tau, sigma

    def shrink(self) -> None:
        """x ← prox(u), on its own segment."""
        return

    def revise(self) -> bool:
        """Change the metric of its segment, if that pays; say whether it changed."""
        return False

    def curvature(self, fibres: Floats) -> float:
        """The quadratic form of F's Hessian, for σ = 1, at the tensor with these fibres; 0 if it has none."""
        return 0.0

    def balanced_sigma(self) -> float:
        return 1.0


class Admm:
    """Iterating yields an error that falls with the gap. `reflection` and `descent` are S and G at that time."""

    def __init__(self, data: DataProx, split: Splitting, form: Form, descent: Floats) -> None:
        self.data, self.split, self.form = data, split, form
        self.reflection = self.descent = descent
        self._count, self._review, self._bias = 0, _FIRST_REVIEW, 1.0
        self._single = not data.n_state and len(split.active) * split.grid.size >= _SINGLE_FROM

    def __iter__(self) -> Iterator[float]:
        sizes = self._first_sizes()
        while True:
            sizes = yield from self._run(sizes)

    def _run(self, sizes: list[float]) -> Generator[float, None, list[float]]:
        """Iterate under the step sizes (τ_1, …, τ_K, σ) until others look much better, and return those."""
        data, split, grid = self.data, self.split, self.split.grid
        wanted = split.total(sizes[:-1])
        tau, sigma = data.nearest(wanted, sizes[-1])
        steps = [step * tau / wanted for step in sizes[:-1]]
        self._single = self._single and self._fits_single(tau)
        u, x, f = self._allocate(steps, tau, sigma)
        memory, earlier = self._memory(len(u)), None
        anderson = Anderson(len(u), memory, _RELAXATION)
        while True:
            split.shrink(self.form)
            data.shrink()
            if self._count == self._review * 3 // 5 >= _WATCH_FROM:  # to see the movement up to the review
                earlier = x.copy(), u - x
            if self._count == self._review:
                self._review = int(self._count * _REVIEW_GROWTH)
                if split.revise(self.descent) | data.revise():
                    return self._balanced_sizes()
                if earlier is not None:
                    self._bias = revised_bias(self._bias, x - earlier[0], u - x - earlier[1])
                    for copy in split.active:  # a tracked subspace can miss a direction for good
                        copy.thresholding.forget()
                proposed = self._balanced_sizes()
                change = max(max(new / old, old / new) for new, old in zip(proposed, sizes, strict=True))
                if change > _WORTH_CHANGING or self._memory(len(u)) > memory:
                    return proposed
            self.reflection = split.reflection()
            self.descent = grid.fill(data.step(grid.fibres(self.reflection)))
            split.write_residual(self.reflection, self.descent)
            length, residual = math.sqrt(np.dot(u, u)), math.sqrt(np.dot(f, f))
            self._count, error = self._count + 1, residual / (length or 1.0)
            yield split.gap_per_error * error
            anderson.advance(u, f, length, residual)
            if self._single and self._needs_double(error):
                self._single = False
                u, x, f = self._allocate(steps, tau, sigma)

    def _allocate(self, steps: list[float], tau: float, sigma: float) -> Reals:
        own = len(steps) * self.split.grid.size
        state = np.empty((3, own + self.data.n_state), np.float32 if self._single else float)
        self.split.move(steps, Segment(*state[:, :own]))
        self.data.prepare(tau, sigma, Segment(*state[:, own:]))
        return state

    def _fits_single(self, tau: float) -> bool:
        sizes = math.sqrt(tau), math.sqrt(tau) * float(np.linalg.norm(self.descent))
        in_range = all(1 / _SINGLE_RANGE < size < _SINGLE_RANGE for size in sizes)
        return in_range and not self._needs_double(_SINGLE_REACH)

    def _needs_double(self, error: float) -> bool:
        condition = max(1.0, *(copy.thresholding.condition for copy in self.split.active))
        return not error > _SINGLE_ROUNDING * condition or self._count >= _SINGLE_UNTIL

    def _first_sizes(self) -> list[float]:
        """Take one proximal gradient step, and size the steps by the X and Y that it finds."""
        split, count = self.split, len(self.split.active)
        cold = not any(copy.x.any() for copy in split.active)
        if count:
            length = self.data.balanced_sigma() / (self._curvature(self.descent) or 1.0)
            segment = Segment(*np.empty((3, count * split.grid.size)))
            split.move([length / split.total([1.0] * count)] * count, segment)
            split.shrink(self.form)
            split.narrow()
        *steps, sigma = self._balanced_sizes()
        return [*(step * (_COLD if cold else 1) for step in steps), sigma]

    def _balanced_sizes(self) -> list[float]:
        sigma, steps = self.data.balanced_sigma(), []
        if self.split.active:
            tensor = self.split.tensor()
            curvature = self._curvature(tensor if tensor.any() else self.descent) / sigma
            steps = balanced_steps(self.split, curvature, self._count)
        return [*(self._bias * step for step in steps), self._bias * sigma if self.data.n_state else sigma]

    def _curvature(self, direction: Reals) -> float:
        direction = np.asarray(direction, float)
        return self.data.curvature(self.split.grid.fibres(direction)) / (float(direction @ direction) or 1.0)

    def _memory(self, size: int) -> int:
        if size > _HISTORY_ENTRIES:
            return _LEAST_MEMORY
        affordable = min(_LONG_MEMORY, _HISTORY_ENTRIES // (size or 1))
        return affordable if self._count >= _SLOW_FROM and affordable >= 2 * _SHORT_MEMORY else _SHORT_MEMORY
