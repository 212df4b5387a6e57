"""ADMM's step on the norm: singular-value thresholding of one copy of the tensor for each mode.

How the copies make up W is the splitting: they sum to it in `sharing.py`, and equal it in `consensus.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.admm.mode_copies import Copy, gather
from convexmtl.fast.certificate import DualNorm, Point
from convexmtl.fast.penalties import Form


class Segment(NamedTuple):
    """A stretch of ADMM's state u, of its primal part x, and of the fixed-point residual f."""

    u: Reals
    x: Reals
    f: Reals


class Splitting(ABC):
    tau: float  # the step that the loss sees
    step_factor: float  # from a balanced step to the one that did best on random problems
    gap_per_error: float  # a first guess at the gap, per unit of relative fixed-point residual

    def __init__(self, grid: Grid, weights: Iterable[tuple[int | None, float]]) -> None:
        self.grid = grid
        self.every = [Copy(grid, mode, weight) for mode, weight in weights]
        self.active = self.every[:]

    def move(self, steps: list[float], segment: Segment) -> None:
        """Take new step sizes, and new memory for the active copies."""
        self._u, self._x, self._f = (each.reshape(-1, self.grid.size) for each in segment)
        for copy, step, u, x in zip(self.active, steps, self._u, self._x, strict=True):
            copy.move(step, u, x)
        self.tau = self.total(steps)
        self._rates = [copy.weight * copy.root for copy in self.active]
        self._swaps = np.array([copy.swap for copy in self.active], np.int64).reshape(-1, 3)
        self._roots = np.array([copy.root for copy in self.active], segment.u.dtype)
        self._shares = self._share_of_tensor()
        self._reflect, self._factors = (2 * self._shares, -self._shares), self._residual_factors()

    def shrink(self, form: Form) -> None:
        """x ← prox(u). `level` is then the multiplier on the norm."""
        spectra = [copy.thresholding.decompose(copy.wide_u) for copy in self.active]
        self.level = form.shrink(spectra, self._rates) if spectra else 0.0
        for copy, rate in zip(self.active, self._rates, strict=True):
            copy.thresholding.shrink(copy.wide_u, self.level * rate, copy.wide_x)

    def penalty(self) -> float:
        """The level times the norm of the copies."""
        pairs = zip(self.active, self._rates, strict=True)
        return self.level * sum(rate * copy.thresholding.trace_norm for copy, rate in pairs)

    def tensor(self) -> Reals:
        """W, as the copies have it."""
        return self._gather(self._shares, 0 * self._shares)

    def reflection(self) -> Reals:
        """S, from 2x − u: the point at which the prox of the loss is taken."""
        return self._gather(*self._reflect)

    def narrow(self) -> None:
        """Drop from the active set the copies that the first step shows no use for."""
        return

    def revise(self, descent: Reals) -> bool:
        """Update the active set, given G; say whether it changed."""
        return False

    @abstractmethod
    def total(self, steps: list[float]) -> float:
        """τ, from the copies' step sizes."""

    @abstractmethod
    def write_residual(self, reflection: Reals, descent: Reals) -> None:
        """f, from the prox of the loss, which is S + τG."""

    @abstractmethod
    def point(self, reflection: Reals, descent: Reals, beta: Floats) -> Point: ...

    @abstractmethod
    def dual_norm(self, flat: Floats) -> DualNorm: ...

    @abstractmethod
    def _share_of_tensor(self) -> Reals:
        """The factors with which the x sum to W."""

    @abstractmethod
    def _residual_factors(self) -> Reals:
        """Three rows, for `scatter`."""

    def _gather(self, a: Reals, b: Reals) -> Reals:
        total = np.zeros(self.grid.size, a.dtype)
        gather(a, self._x, b, self._u, self._swaps, total)
        return total
