"""ADMM in its Douglas-Rachford form, with Anderson acceleration and step sizes that tune themselves.

The state u is the sum of a primal part, which one prox recovers, and a dual part. Each iteration reflects u
through that prox, lets the data's side answer, and moves u by how much the two disagree.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.admm.anderson import Anderson
from convexmtl.fast.admm.norm_prox import Share, Splitting
from convexmtl.fast.penalties import Form

_RELAXATION = 1.8
_FIRST_REVIEW = 5  # the step sizes are reviewed at this iteration, and at geometrically later ones
_REVIEW_GROWTH = 2.4
_WATCH_FROM = 15  # the iteration from which the iterates' movement is a guide to the step size
_WORTH_CHANGING = 1.9  # new step sizes cost a factorisation, and Anderson's history
_SHORT_MEMORY, _LONG_MEMORY = 8, 50  # a small problem that proves slow gets the long one


class DataProx(ABC):
    """The data's side: it maps fibres S to G, such that S + τG is the prox of F at S.

    A side may keep `n_state` numbers of its own in the state, under its own step size σ.
    """

    n_state = 0
    sigma = 1.0

    @abstractmethod
    def step(self, fibres: Floats) -> Floats: ...

    def nearest(self, size: float) -> float:
        """The τ or σ near `size` that this side would rather have."""
        return size

    def prepare(self, tau: float, sigma: float, share: Share) -> None:
        self.tau, self.sigma = tau, sigma

    def shrink(self) -> None:
        """Write the primal part of this side's share."""
        return

    def revise(self) -> bool:
        """Change the metric of this side's share, if that pays; say whether it changed."""
        return False

    def curvature(self, fibres: Floats) -> float:
        """The quadratic form of F's Hessian, for σ = 1, at the tensor with these fibres; 0 if it has none."""
        return 0.0

    def balanced_sigma(self) -> float:
        return 1.0


class Admm:
    """Iterating yields an error that falls with the gap. `reflection` and `descent` are S and G at that time."""

    def __init__(self, side: DataProx, split: Splitting, form: Form, descent: Floats) -> None:
        self.side, self.split, self.form = side, split, form
        self.reflection = self.descent = descent
        self._count, self._review = 0, _FIRST_REVIEW
        self._bias = 1.0  # what watching the iterates has added to the balanced step sizes

    def __iter__(self) -> Iterator[float]:
        sizes = self._first_sizes()
        while True:
            sizes = yield from self._run(sizes)

    def _run(self, sizes: Floats) -> Generator[float, None, Floats]:
        """Iterate under the step sizes (τ_1, …, τ_K, σ) until others look much better, and return those."""
        side, split, grid = self.side, self.split, self.split.grid
        own = len(split.blocks) * grid.size
        state, primal, change = np.empty((3, own + side.n_state))
        wanted = split.total(sizes[:-1])
        tau, sigma = side.nearest(wanted), side.nearest(float(sizes[-1]))
        split.move(sizes[:-1] * (tau / (wanted or 1.0)), Share(state[:own], primal[:own], change[:own]))
        side.prepare(tau, sigma, Share(state[own:], primal[own:], change[own:]))
        memory, earlier = self._memory(len(state)), None
        anderson = Anderson(len(state), memory, _RELAXATION)
        while True:
            split.shrink(self.form)
            side.shrink()
            if self._count == self._review * 3 // 5 >= _WATCH_FROM:
                earlier = primal.copy(), state - primal
            if self._count == self._review:
                self._review = int(self._count * _REVIEW_GROWTH)
                if split.revise(self.descent) | side.revise():
                    return self._balanced_sizes()
                if earlier is not None:
                    factor = _imbalance(primal - earlier[0], state - primal - earlier[1])
                    self._bias = max(self._bias * factor, 1e-2)
                proposed = self._balanced_sizes()
                change_of_size = np.maximum(proposed / sizes, sizes / proposed).max()
                if change_of_size > _WORTH_CHANGING or self._memory(len(state)) > memory:
                    return proposed
                split.forget()
            self.reflection = split.reflection()
            self.descent = grid.fill(side.step(grid.fibres(self.reflection)))
            split.disagree(self.reflection, self.descent)
            residual = float(change @ change) ** 0.5
            self._count += 1
            yield split.gap_per_error * residual / (float(state @ state) ** 0.5 or 1.0)
            anderson.advance(state, change, residual)

    def _first_sizes(self) -> Floats:
        """Take one proximal gradient step, and size the steps by the X and Y that it finds."""
        split, ones = self.split, np.ones(len(self.split.blocks))
        if split.blocks:
            length = self.side.balanced_sigma() / (self._curvature(self.descent) or 1.0)
            split.move(length / split.total(ones) * ones, Share(*np.empty((3, len(ones) * split.grid.size))))
            split.shrink(self.form)
            split.narrow()
        return self._balanced_sizes()

    def _balanced_sizes(self) -> Floats:
        """1/τ_k is about the geometric mean of two curvatures: the loss's along W, and the norm's, ‖Y‖/‖X‖."""
        split, sigma = self.split, self.side.balanced_sigma()
        steps = np.zeros(0)
        if split.blocks:
            tensor = split.tensor()
            curvature = self._curvature(tensor if tensor.any() else self.descent) / sigma
            primal, dual = np.array([block.sizes() for block in split.blocks]).T
            slack = not dual.any()
            dual += 1e-12 * (curvature or 1.0) * primal.max() + 1e-150
            pooled = primal.sum() / dual.sum()
            if curvature:
                ratios = (primal / dual).clip(pooled / 10, pooled * 10) * curvature
                # A constraint may not bind at first, which says little: the steps then grow review by review.
                ceiling = 30.0 * 100 ** min(self._count // 3, 4) if slack else 1e8
                steps = split.step_factor * np.sqrt(ratios.clip(0.02, ceiling)) / curvature
            else:
                steps = np.full(len(primal), pooled or 1.0)
        return np.append(self._bias * steps, self._bias * sigma if self.side.n_state else sigma)

    def _curvature(self, direction: Floats) -> float:
        return self.side.curvature(self.split.grid.fibres(direction)) / (float(direction @ direction) or 1.0)

    def _memory(self, size: int) -> int:
        affordable = min(_LONG_MEMORY, 200_000 // (size or 1))
        return affordable if self._count >= 50 and affordable >= 2 * _SHORT_MEMORY else _SHORT_MEMORY


def _imbalance(primal_move: Floats, dual_move: Floats) -> float:
    """Above 1 if it is the primal part that still has far to go, which longer steps help; below 1 if the dual."""
    primal, dual = np.linalg.norm(primal_move), np.linalg.norm(dual_move)
    return float(np.clip(primal / dual, 0.01, 100) ** 0.6) if primal and dual else 1.0
