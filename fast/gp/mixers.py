"""G ↦ A G diag(weights): one side of the vec trick, for each structure that the kernel A can have.

`draw` is its square root applied to white noise, which is that side of a sample from the prior.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Reals
from convexmtl.fast.gp.entries import Entries
from convexmtl.fast.gp.kernels import root
from convexmtl.fast.gp.loops import padded
from convexmtl.fast.linalg.threads import each

_STRIP = 128  # columns


@dataclass
class Scaling:
    values: Reals  # (levels, 1)
    weights: Reals

    def times(self, matrices: Reals) -> Reals:
        product = matrices * self.weights
        product *= self.values
        return product

    def draw(self, rng: np.random.Generator) -> Reals:
        noise = _white(rng, len(self.values), self.weights)
        noise *= np.sqrt(self.values)
        return noise


@dataclass
class Thin:
    """All terms on one pair of factors together: `weights` has a row for each column of `factor`."""

    factor: Reals
    weights: Reals

    def times(self, matrices: Reals) -> Reals:
        return np.asarray(self.factor @ ((self.factor.T @ matrices) * self.weights))

    def draw(self, rng: np.random.Generator) -> Reals:
        return self.factor @ _white(rng, len(self.weights), self.weights)


@dataclass
class Full:
    matrix: Reals
    weights: Reals

    def times(self, matrices: Reals) -> Reals:
        return np.asarray((self.matrix @ matrices) * self.weights)

    def draw(self, rng: np.random.Generator) -> Reals:
        return self.root @ _white(rng, len(self.matrix), self.weights)

    def times_observed(self, entries: Entries, values: Reals, axis: int) -> Reals:
        """A S diag(weights) as (Sᵀ A)ᵀ, in which S can stay sparse, by strips of A that fit the cache."""
        if entries.dense:
            return self.times(entries.grid(values, axis))
        out = np.empty((len(values), len(self.matrix), len(self.weights)), values.dtype)

        def strip(start: int) -> None:
            part = out[:, start : start + _STRIP]
            turned = entries.times(values, self._strips[start // _STRIP], 1 - axis)
            np.multiply(turned[:, :, : part.shape[1]].swapaxes(1, 2), self.weights, out=part)

        each(strip, range(0, len(self.matrix), _STRIP))
        return out

    @cached_property
    def _strips(self) -> list[Reals]:
        return [
            padded(self.matrix[:, start : start + _STRIP]) for start in range(0, len(self.matrix), _STRIP)
        ]

    @cached_property
    def root(self) -> Reals:
        return root(self.matrix.astype(np.float64)).astype(self.matrix.dtype)


Mixer = Scaling | Thin | Full


def _white(rng: np.random.Generator, n_rows: int, variances: Reals) -> Reals:
    noise = rng.standard_normal((n_rows, variances.shape[-1]), np.float32).astype(variances.dtype, copy=False)
    noise *= np.sqrt(variances)
    return noise
