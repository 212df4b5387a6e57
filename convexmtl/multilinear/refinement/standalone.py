"""The Tucker fit on its own, for the entries of an array: y = a constant + low rank + noise."""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.core.losses import Squared
from convexmtl.fast import cores
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.units import Units
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.refinement.backfitting import Backfit
from convexmtl.multilinear.refinement.last_solve import certified, with_measured
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.search import SchemeSearch, refinable
from convexmtl.multilinear.refinement.symptoms import Symptoms
from convexmtl.multilinear.tuning.folds import Mask


@dataclass(frozen=True, eq=False)
class LowRankTrial:
    """A fit to all but the entries held out, which `fit.fitted` predicts too."""

    search: SchemeSearch
    fit: Backfit

    @classmethod
    @cores()
    def of(cls, indices: Ints, shape: Shape, y: Floats, held_out: Mask, seed: int = 0) -> LowRankTrial | None:
        """None, after a few passes over the entries, if no unfolding has a strong leading direction."""
        ones = np.ones(len(y))
        rows = Rows(_design(indices, shape), y, ones, ones, np.zeros(len(y), np.int64))
        if not refinable(rows):
            return None
        effects = Effects.of(rows, Family("identity", Squared(), Units.given()), [])
        symptoms = Symptoms(ObservedTensor(None, indices, shape, ones), effects, 0.0, seed)
        if not symptoms.promising:
            return None
        search = SchemeSearch(symptoms, None)

        def judge(z: Floats) -> float:
            return float(np.mean((y - z)[held_out] ** 2))

        fit = search.choose(~held_out, judge, judge(effects.fitted))[1]
        return cls(search, fit) if fit.components else None

    @cores()
    def fill(self, indices: Ints) -> tuple[Floats, Floats, float]:
        """The mean and variance of y at `indices`, and the last solve's residual. `fit` takes in all the entries."""
        self.fit.keep_all()
        kernels = [each.term(self.fit.noise) for each in self.fit.components]
        mixed = with_measured(self.fit, kernels, range(indices.shape[1]))
        predictor, design = mixed.predictor(), _design(indices, self.search.grid.task_shape)
        return predictor(design), predictor.variance(design) + mixed.noise, certified(mixed).residual


def _design(indices: Ints, shape: Shape) -> Design:
    nothing = np.empty((len(indices), 0))
    return Design(nothing, nothing, indices, shape, len(shape), False, *np.zeros((2, len(indices))))
