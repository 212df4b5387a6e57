"""One additive term of the mixed model, before and after it is fitted."""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.covariance import Block
from convexmtl.core.problem import Effect
from convexmtl.multilinear.data.design import Basis, Design
from convexmtl.multilinear.effects.bases import Linear


@dataclass(frozen=True, eq=False)
class Additive:
    """z_i += basis(row i) · b[levels of the groupings `per`], with b independent N(0, variance).

    With no basis it is an offset. It is kept if it adds `hurdle` to the log evidence. `prior` holds the centre
    and deviation of a normal prior on log(variance / noise).
    """

    name: str
    per: tuple[int, ...] = ()
    basis: Basis | None = None
    hurdle: float = 0.0
    prior: tuple[float, float] | None = None

    @property
    def reads(self) -> tuple[int, ...]:
        return () if self.basis is None else self.basis.reads

    def columns(self, design: Design) -> Floats | None:
        return None if self.basis is None else design.columns(self.basis)

    def block(self, design: Design) -> Block:
        """On training rows, whose levels are those that occur."""
        if not self.per:
            return Block(None, 1, self.columns(design))
        levels, keys = design.groups(self.per)
        return Block(levels, len(keys), self.columns(design))


@dataclass(frozen=True, eq=False)
class FittedTerm:
    """`coefficients` has a row for each of the ascending `keys`, which name combinations of levels."""

    term: Additive
    keys: Ints
    coefficients: Floats
    variance: float = 0.0

    def levels(self, design: Design) -> Ints:
        """The row of `coefficients` for each row of the design; −1 where there is none."""
        keys = design.keys(self.term.per)
        if self.keys[-1] == len(self.keys) - 1:  # no gaps
            return np.where(keys < len(self.keys), keys, -1)
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[found] == keys, found, -1)

    def block(self, design: Design) -> Block:
        return Block(
            self.levels(design) if self.term.per else None, len(self.keys), self.term.columns(design)
        )

    def __call__(self, design: Design) -> Floats:
        columns = self.term.columns(design)
        if not self.term.per:
            return (
                np.full(len(design), self.coefficients[0, 0])
                if columns is None
                else np.vecdot(columns, self.coefficients[0])
            )
        levels = self.levels(design)
        own = self.coefficients.take(levels, axis=0)
        return np.asarray(
            (levels >= 0) * (own[:, 0] if columns is None else np.einsum("np,np->n", own, columns))
        )

    def unknown(self, design: Design) -> Floats | float:
        """The prior variance, on the rows whose level has no coefficients."""
        if not self.term.per or not (new := self.levels(design) < 0).any():
            return 0.0
        columns = self.term.columns(design)
        return np.asarray(self.variance * new * (1.0 if columns is None else np.vecdot(columns, columns)))


def effect_as_term(effect: Effect, number: int, has_features: bool) -> Additive:
    basis = None if effect.columns is None else Linear(tuple(effect.columns))
    return Additive(f"effect {number + 1}", tuple(mode - has_features for mode in effect.modes), basis)
