"""z for new rows, and its posterior variance. A row's answer does not depend on the other rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.coefficients import Coefficients
from convexmtl.core.covariance import Covariance
from convexmtl.core.tensors import Dense
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.effects.additive import FittedTerm
from convexmtl.multilinear.effects.bases import Measured


@dataclass(frozen=True, eq=False)
class Newcomer:
    """What a level of the groupings `per` that is not among `keys` gets in place of its own terms."""

    name: str
    per: tuple[int, ...]
    keys: Ints
    terms: tuple[FittedTerm, ...]

    def applies(self, design: Design) -> Floats:
        return np.asarray(~np.isin(design.keys(self.per), self.keys))


@dataclass(frozen=True, eq=False)
class Persistence:
    """A new label of an ordered `mode` takes `share` of the low-rank part of its nearest level.

    `places` holds the levels' places, which a design has in its column `column`.
    """

    mode: int
    column: int
    places: Floats
    share: float

    def nearest(self, design: Design) -> Design:
        order, levels = np.argsort(self.places), design.levels.copy()
        middles = (self.places[order][1:] + self.places[order][:-1]) / 2
        levels[:, self.mode] = order[np.searchsorted(middles, design.places[:, self.column])]
        return design.changed(levels=levels)


@dataclass(frozen=True, eq=False)
class Predictor:
    """z = intercept + Σ terms + x · W[:, task], where `tensor` holds W. `covariance` is that of the terms."""

    intercept: float
    terms: tuple[FittedTerm, ...]
    tensor: Coefficients | None = None
    covariance: Covariance | None = None
    newcomers: tuple[Newcomer, ...] = ()
    persistences: tuple[Persistence, ...] = ()

    def __call__(self, design: Design) -> Floats:
        z = np.full(len(design), self.intercept)
        for _, part in self.parts(design):
            z += part
        return z

    def parts(self, design: Design) -> Iterator[tuple[str, Floats]]:
        """All but the intercept. A name may come twice."""
        for fitted in self.terms:
            yield fitted.term.name, fitted(design)
        if self.tensor is not None:
            yield "tensor", self.tensor.predict(design.features, design.tasks, unseen=True)
        for each in self.persistences:
            placed = np.isfinite(design.places[:, each.column])
            rows, part = np.flatnonzero(placed & (design.levels[:, each.mode] < 0)), np.zeros(len(design))
            if len(new := design.take(rows)):
                part[rows] = each.share * (self.low_rank(each.nearest(new)) - self.low_rank(new))
            yield "tensor", part
        waiting = np.ones(len(design), bool)
        for newcomer in self.newcomers:
            rows, part = np.flatnonzero(waiting * newcomer.applies(design)), np.zeros(len(design))
            if len(new := design.take(rows)):
                part[rows], waiting[rows] = sum(fitted(new) for fitted in newcomer.terms), False
            yield newcomer.name, part

    def low_rank(self, design: Design) -> Floats:
        """The tensor, or the terms that the refinement measured."""
        measured = tuple(fitted for fitted in self.terms if isinstance(fitted.term.basis, Measured))
        return Predictor(0.0, measured, self.tensor)(design)

    def unknown(self, design: Design) -> Floats | float:
        """The variance of the terms that have no coefficients for a row's levels."""
        return sum((fitted.unknown(design) for fitted in self.terms), 0.0)

    def variance(self, design: Design) -> Floats:
        variance = np.zeros(len(design))
        if self.covariance is not None and len(design):
            variance += self.covariance.variance(
                [each.block(design) for each in self.terms], n_rows=len(design)
            )
        return variance + self.doubt(design)

    def doubt(self, design: Design) -> Floats | float:
        """The part of the variance that the terms' columns leave out, and that of unknown feature values."""
        return sum(
            (each.variance * each.term.basis.doubt(design) for each in self.terms if each.term.basis),
            design.guessed,
        )


def tensor_of(answer: Coefficients) -> Coefficients | None:
    """W alone, or None if it is 0."""
    parts = tuple(
        part
        for part in answer.parts
        if (part.array if isinstance(part, Dense) else part.singular_values).any()
    )
    return Coefficients(shape=answer.shape, task_shape=answer.task_shape, parts=parts) if parts else None
