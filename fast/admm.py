"""ADMM in its Douglas-Rachford form, with Anderson acceleration and step sizes that tune themselves."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.anderson import Anderson
from convexmtl.fast.forms import Form
from convexmtl.fast.splitting import Splitting

P = dict(
    relax=1.8,
    mem=8,
    cs=2.2,
    cc=1.0,
    first=4,
    grow=2.5,
    hyst=1.7,
    move=0.5,
    late=50,
    log=0,
    look=0.6,
    maxmem=50,
    sg=0.5,
    sb=1.0,
    s0=1.0,
)


class Side(Protocol):
    """The data's side of the splitting: it maps fibres S to G, such that S + τG is the prox of F at S."""

    n_state: int  # numbers that this side adds to the state

    def curvature(self, fibres: Floats) -> float:
        """The quadratic form of F's Hessian at the tensor with these fibres; 0 if there is none to go by."""

    def retune(self) -> bool:
        """Reconsider this side's own step size; say whether it changed."""

    def prepare(self, tau: float, state: Floats) -> None: ...

    def step(self, fibres: Floats, state: Floats, change: Floats) -> Floats: ...


class Admm:
    """Iterating yields the relative fixed-point residual. `reflection` and `descent` are S and G at that time."""

    def __init__(self, side: Side, split: Splitting, form: Form, descent: Floats) -> None:
        self.side, self.split, self.form = side, split, form
        self.reflection = self.descent = descent
        self._count, self._due = 0, P["first"]

    def __iter__(self) -> Iterator[float]:
        steps = self._first_steps()
        while True:
            steps = yield from self._run(steps)

    def _first_steps(self) -> Floats:
        """Take one proximal gradient step, and size the steps by the X and Y that it finds."""
        split = self.split
        if not split.blocks:
            return np.zeros(0)
        ones = np.ones(len(split.blocks))
        length = 1 / (self._curvature(self.descent) or 1.0)
        split.move(length / split.total(ones) * ones, np.empty(len(ones) * split.grid.size))
        split.shrink(self.form)
        split.narrow()
        return self._balanced_steps()

    def _run(self, steps: Floats):
        """Iterate under these step sizes until others look much better, and return those."""
        side, split, grid = self.side, self.split, self.split.grid
        size = len(steps) * grid.size
        state, change = np.empty((2, size + side.n_state))
        split.move(steps, state[:size])
        side.prepare(split.tau, state[size:])
        memory = (
            P["mem"] if self._count < 50 else max(P["mem"], min(P["maxmem"], 300_000 // (len(state) or 1)))
        )
        anderson = Anderson(len(state), memory)
        if P["log"]:
            print(
                self._count,
                [b.unfolding.mode for b in split.blocks],
                steps,
                getattr(side, "sigma", 0),
                [b.shrinker.rank for b in split.blocks],
            )
        while True:
            split.shrink(self.form)
            if self._count == int(self._due * P["look"]):
                for b in split.blocks:
                    b.anchor = (b.x.copy(), b.u - b.x)
            if self._count >= self._due:
                self._due = int(self._count * P["grow"])
                changed = split.revise(self.descent) | side.retune()
                proposed = self._balanced_steps()
                if self._count >= P["late"] and not changed and len(steps):
                    dx = sum(np.sum((b.x - b.anchor[0]) ** 2) for b in split.blocks) + 1e-300
                    dy = sum(np.sum((b.u - b.x - b.anchor[1]) ** 2) for b in split.blocks) + 1e-300
                    proposed = steps * np.clip(np.sqrt(dx / dy), 1e-2, 1e2) ** P["move"]
                if (
                    changed
                    or np.abs(np.log(proposed / steps)).max(initial=0) > np.log(P["hyst"])
                    or (self._count >= 50 and memory == P["mem"] and len(state) < 20000)
                ):
                    return proposed
                for b in split.blocks:
                    b.shrinker.forget()
            self.reflection = split.reflection()
            self.descent = grid.fill(side.step(grid.fibres(self.reflection), state[size:], change[size:]))
            split.disagreement(self.reflection, self.descent, change[:size])
            change *= P["relax"]
            residual = float(change @ change) ** 0.5
            self._count += 1
            yield residual / (float(state @ state) ** 0.5 or 1.0)
            anderson.advance(state, change, residual)

    def _curvature(self, direction: Floats) -> float:
        return self.side.curvature(self.split.grid.fibres(direction)) / (float(direction @ direction) or 1.0)

    def _balanced_steps(self) -> Floats:
        split = self.split
        if not split.blocks:
            return np.zeros(0)
        tensor = split.tensor()
        h = self._curvature(tensor if tensor.any() else self.descent)
        xs, ys = np.array([b.sizes() for b in split.blocks]).T
        pooled = xs.sum() / (ys.sum() or 1e-300)
        if not h:
            return np.full(len(xs), pooled or 1.0)
        ratio = ((xs / ys.clip(1e-300)).clip(pooled / 10, pooled * 10) * h).clip(0.02, 1e8)
        K = len(xs)
        if type(split).__name__ == "Sharing":
            return P["cs"] * ratio**0.5 / h
        return P["cc"] * (ratio * K) ** 0.5 / h
