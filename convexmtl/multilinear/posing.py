"""The mixed model as the effects of a convex `Problem`, and that problem's answer as a predictor.

Near its optimum a loss is a quadratic of curvature E[ℓ″]. So a term of variance τ² beside noise σ² gets the ridge
E[ℓ″] σ² / (τ² Σ weights), which shrinks as much as REML's posterior does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexmtl.core.coefficients import Coefficients
from convexmtl.core.losses import Loss
from convexmtl.core.problem import Effect, Problem
from convexmtl.fast import implement
from convexmtl.multilinear.data.design import Basis, Design
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.units import robust_location_and_scale
from convexmtl.multilinear.effects.additive import FittedTerm, effect_as_term
from convexmtl.multilinear.effects.bases import Linear
from convexmtl.multilinear.effects.candidates import MOST_COEFFICIENTS
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.predictor import Predictor, tensor_of

LEAST_DEVIATION = 0.1  # of the residuals, as a share of the target's: an exact fit has no usable curvature
HINGE_CURVATURE = 2.0  # the hinge at z is about half the logistic loss at 2 z
LEAST_RIDGE = 1e-12  # of the mean loss: below it a fit without noise cannot be certified in float64


@dataclass(frozen=True, eq=False)
class Pose:
    """`effects` stand for the terms of `mixed` at `positions`, and may use the columns of `bases`.

    A term per category, or on too large a grid, is no `Effect`. Those are `fixed`, and enter as the offset.
    """

    loss: Loss
    intercept: bool
    effects: tuple[Effect, ...]
    bases: tuple[Basis, ...]
    mixed: Effects
    positions: tuple[int, ...]
    fixed: Predictor

    @classmethod
    def of(cls, mixed: Effects) -> Self:
        design = mixed.rows.design
        first = 0 if design.features is None else design.features.shape[1]
        scale = _curvature(mixed) * mixed.noise / loss_rows(mixed).weights.sum()
        effects, starts, positions, fixed = [], dict[Basis, range](), [], []
        for position, fitted in enumerate(mixed.predictor(covariance=False).terms):
            term, width = fitted.term, fitted.coefficients.shape[1]
            size = width * math.prod(design.sizes[k] for k in term.per)
            if fitted.variance and (max(term.per, default=0) >= design.n_modes or size > MOST_COEFFICIENTS):
                fixed.append(fitted)
            elif fitted.variance:
                if term.basis and type(term.basis) is not Linear and term.basis not in starts:
                    start = first + sum(map(len, starts.values()))
                    starts[term.basis] = range(start, start + width)
                columns = None if term.basis is None else starts.get(term.basis, term.reads)
                ridge = max(scale / fitted.variance, LEAST_RIDGE)
                effects.append(Effect([k + bool(first) for k in term.per], ridge, columns))
                positions.append(position)
        return cls(
            mixed.family.loss,
            True,
            tuple(effects),
            tuple(starts),
            mixed,
            tuple(positions),
            Predictor(0.0, tuple(fixed)),
        )

    @classmethod
    def given(cls, rows: Rows, family: Family, effects: Sequence[Effect], intercept: bool) -> Self:
        bare = cls(family.loss, intercept, tuple(effects), (), None, (), Predictor(0.0, ()))  # type: ignore[arg-type]
        bare.problem(rows.take(slice(1)))  # which checks the effects against the table
        terms = [
            effect_as_term(each, number, bool(rows.design.x.shape[1])) for number, each in enumerate(effects)
        ]
        mixed = Effects.given(rows, family, terms, np.array([each.ridge for each in effects]))
        return replace(bare, mixed=mixed, positions=tuple(range(len(effects))))

    @property
    def rows(self) -> Rows:
        """The problem's rows: those of the mixed model, with the fixed terms in their offset."""
        rows = loss_rows(self.mixed)
        return replace(rows, design=replace(rows.design, offset=rows.design.offset + self.fixed(rows.design)))

    def problem(self, rows: Rows, share: float = 1.0) -> Problem:
        """The loss is a mean, so on a `share` of the weight the same prior is a larger ridge."""
        design = rows.design
        return Problem(
            design.features,
            rows.y,
            design.tasks,
            design.task_shape,
            loss=self.loss,
            sample_weight=rows.weights,
            intercept=self.intercept,
            effects=[replace(effect, ridge=effect.ridge / share) for effect in self.effects],
            offset=design.offset,
            bases=self.columns(design),
        )

    def columns(self, design: Design) -> np.ndarray | None:
        return np.hstack([design.columns(basis) for basis in self.bases]) if self.bases else None

    def predict(self, answer: Coefficients, design: Design) -> np.ndarray:
        """z with the offset."""
        return answer.predict(design.features, design.tasks, bases=self.columns(design), offset=design.offset)

    def predictor(self, answer: Coefficients) -> Predictor:
        """The answer's coefficients, with the mixed model's covariance."""
        predictor = self.mixed.predictor()
        terms: list[FittedTerm] = list(predictor.terms)
        for position, beta in zip(self.positions, answer.effects, strict=True):
            fitted = terms[position]
            terms[position] = replace(
                fitted, coefficients=beta.reshape(fitted.coefficients.shape[1], -1).T[fitted.keys]
            )
        return replace(predictor, intercept=answer.intercept, terms=tuple(terms), tensor=tensor_of(answer))


def loss_rows(mixed: Effects) -> Rows:
    """Poisson's loss with the weights 1 / (1 + dispersion μ) has the score equations of the negative binomial."""
    rows, family = mixed.rows, mixed.family
    if not (family.poisson and family.dispersion):
        return rows
    return replace(
        rows, weights=rows.weights / (1 + family.dispersion * np.exp(mixed.fitted + rows.design.offset))
    )


def _curvature(mixed: Effects) -> float:
    """Of the loss, over that of the working rows."""
    loss, rows = mixed.family.loss, mixed.rows
    if loss.robust:
        least = LEAST_DEVIATION * robust_location_and_scale(rows.y, rows.weights)[1] or 1.0
        return implement(loss, rows.y).mean_curvature(max(math.sqrt(mixed.noise), least))
    return HINGE_CURVATURE if loss.name == "hinge" else 1.0
