"""ADMM in its Douglas-Rachford form, with Anderson acceleration and step sizes that tune themselves.

The state u is the sum of a primal part, which one prox recovers, and a dual part. Each iteration reflects u
through that prox, lets the data's side answer, and moves u by how much the two disagree.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.anderson import Anderson
from convexmtl.fast.forms import Form
from convexmtl.fast.splitting import Splitting

P = dict(relax=1.8, mem=8, cs=2.2, cc=1.0, first=4, grow=2.5, hyst=1.7, move=0.6, late=20, log=0, look=0.6, maxmem=50, s0=1.0, clip=100, drift=1e9)


@dataclass(frozen=True)
class Share:
    """A stretch of the state, of its primal part, and of the change to it."""

    state: Floats
    primal: Floats
    change: Floats


class Side:
    """The data's side: it maps fibres S to G, such that S + τG is the prox of F at S.

    A side may keep `n_state` numbers of its own in the state, under its own step size σ.
    """

    n_state = 0
    sigma = 1.0

    def step(self, fibres: Floats) -> Floats:
        raise NotImplementedError

    def prepare(self, tau: float, sigma: float, share: Share) -> None:
        self.tau, self.sigma = tau, sigma

    def shrink(self) -> None:
        """Write the primal part of this side's share."""

    def curvature(self, fibres: Floats) -> float:
        """The quadratic form of F's Hessian, for σ = 1, at the tensor with these fibres; 0 if it has none."""
        return 0.0

    def balanced_sigma(self) -> float:
        return 1.0


class Admm:
    """Iterating yields the relative fixed-point residual. `reflection` and `descent` are S and G at that time."""

    def __init__(self, side: Side, split: Splitting, form: Form, descent: Floats) -> None:
        self.side, self.split, self.form = side, split, form
        self.reflection = self.descent = descent
        self._count, self._due = 0, P["first"]
        self._drift = 1.0

    def __iter__(self) -> Iterator[float]:
        sizes = self._first_sizes()
        while True:
            sizes = yield from self._run(sizes)

    def _first_sizes(self) -> Floats:
        """Take one proximal gradient step, and size the steps by the X and Y that it finds."""
        split, ones = self.split, np.ones(len(self.split.blocks))
        if split.blocks:
            length = self.side.balanced_sigma() / (self._curvature(self.descent) or 1.0)
            split.move(length / split.total(ones) * ones, *np.empty((2, len(ones) * split.grid.size)))
            split.shrink(self.form)
            split.narrow()
        return self._balanced_sizes()

    def _run(self, sizes: Floats) -> Generator[float, None, Floats]:
        """Iterate under step sizes (τ_1, …, τ_K, σ) until others look much better, and return those."""
        side, split, grid = self.side, self.split, self.split.grid
        own = len(split.blocks) * grid.size
        state, primal, change = np.empty((3, own + side.n_state))
        split.move(sizes[:-1], state[:own], primal[:own])
        side.prepare(split.tau, float(sizes[-1]), Share(state[own:], primal[own:], change[own:]))
        memory = self._memory(len(state))
        anderson = Anderson(len(state), memory)
        if P["log"]:
            print(self._count, [b.unfolding.mode for b in split.blocks], sizes, [b.shrinker.rank for b in split.blocks])
        while True:
            split.shrink(self.form)
            side.shrink()
            if self._count == int(self._due * P["look"]) and self._due >= P["late"]:
                anchor = state.copy(), primal.copy()
            if self._count >= self._due:
                late, self._due = self._due >= P["late"], int(self._count * P["grow"])
                if split.revise(self.descent):
                    return self._balanced_sizes()
                if late:
                    moved = np.linalg.norm(primal - anchor[1])
                    turned = np.linalg.norm(state - primal - anchor[0] + anchor[1])
                    factor = np.clip(moved / turned, 1/P["clip"], P["clip"]) ** P["move"] if moved and turned else 1.0
                    self._drift = np.clip(self._drift * factor, 1 / P["drift"], P["drift"])
                proposed = self._balanced_sizes()
                if np.abs(np.log(proposed / sizes)).max() > np.log(P["hyst"]) or self._memory(len(state)) > memory:
                    return proposed
                split.forget()
            self.reflection = split.reflection()
            self.descent = grid.fill(side.step(grid.fibres(self.reflection)))
            split.disagreement(self.reflection, self.descent, change[:own])
            change *= P["relax"]
            residual = float(change @ change) ** 0.5
            self._count += 1
            yield residual / (float(state @ state) ** 0.5 or 1.0)
            anderson.advance(state, change, residual)

    def _memory(self, size: int) -> int:
        return P["mem"] if self._count < 50 else max(P["mem"], min(P["maxmem"], 300_000 // (size or 1)))

    def _curvature(self, direction: Floats) -> float:
        return self.side.curvature(self.split.grid.fibres(direction)) / (float(direction @ direction) or 1.0)

    def _balanced_sizes(self) -> Floats:
        split, sigma = self.split, self.side.balanced_sigma()
        own = sigma * self._drift if self.side.n_state else sigma
        if not split.blocks:
            return np.array([own])
        tensor = split.tensor()
        h = self._curvature(tensor if tensor.any() else self.descent) / sigma
        xs, ys = np.array([block.sizes() for block in split.blocks]).T
        ys += 1e-12 * xs.max() * (h or 1.0) + 1e-150
        pooled = xs.sum() / ys.sum()
        if not h:
            return np.append(np.full(len(xs), self._drift * (pooled or 1.0)), own)
        ratio = ((xs / ys).clip(pooled / 10, pooled * 10) * h).clip(0.02, 1e8)
        K = len(xs)
        if type(split).__name__ == "Sharing":
            return np.append(self._drift * P["cs"] * ratio**0.5 / h, own)
        return np.append(self._drift * P["cc"] * (ratio * K) ** 0.5 / h, own)
