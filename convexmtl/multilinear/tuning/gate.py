"""Whether a tensor is worth tuning: a permutation test on the spectrum of each unfolding of the residuals."""

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats
from convexmtl.fast import implement
from convexmtl.multilinear.data.nesting import free_modes
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.effects.bases import Linear
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.remainder import remainder
from convexmtl.multilinear.refinement.spectrum import Spectrum

REMAINDER = 0.01  # of the residuals' variance, in slopes per task: on small tables the spectrum misses some
REPLACEABLE = 0.02  # of the rows. Slopes and pair offsets with less freedom leave a tensor nothing to save


def low_rank_modes(mixed: Effects, layout: Layout, seed: int) -> list[int]:
    """The modes of W in which the residuals show low rank. Terms that a tensor could take over count as residuals."""
    design, weights = mixed.rows.design, mixed.weights
    has_features = bool(design.x.shape[1])
    free = [k for k in free_modes(design.task_shape, layout.parents) if design.task_shape[k] > 1]
    if len(free) + has_features < 2:
        return []
    residuals = mixed.response - mixed.fitted
    rivals = [
        (fitted, freedom)
        for fitted, freedom in zip(mixed.predictor(covariance=False).terms, mixed.fit.freedom, strict=True)
        if len(fitted.term.per) > (not isinstance(fitted.term.basis, Linear))
        and isinstance(fitted.term.basis, Linear | None)
        and max(fitted.term.per) < design.n_modes
    ]
    if sum(freedom for _, freedom in rivals) > REPLACEABLE * len(design):
        residuals = residuals + sum(fitted(design) for fitted, _ in rivals)
    observed = ObservedTensor(
        design.features, design.tasks[:, free], tuple(design.task_shape[k] for k in free), weights
    )
    modes = (
        observed.modes if len(observed.modes) > 2 else [min(observed.modes, key=observed.size)]
    )  # a matrix has one spectrum
    rng = np.random.default_rng(seed)
    shown = [mode for mode in modes if Spectrum(observed, mode).spike(weights * residuals, rng)]
    if not shown and remainder(mixed) > REMAINDER:
        shown = list(modes)
    return [0 if mode < 0 else free[mode] + has_features for mode in shown]
