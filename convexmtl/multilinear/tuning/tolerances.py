"""How exactly to fit, and which differences in the loss count."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from convexmtl.core.losses import Loss
from convexmtl.fast import implement
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.units import winsorised
from convexmtl.multilinear.tuning.folds import enough_held_out

FAR = 10.0  # robust deviations, past which a target may be an outlier
LEAST_GAP = 1e-12


@dataclass(frozen=True)
class Tolerances:
    start: bool  # whether the answer is only the start of a refinement
    final_gap: float
    fold_gap: float  # at which a fold's fit is good enough to score
    step: float  # from one alpha to the next
    change: float  # the least relative change in the held-out loss that counts
    worth: float  # the least relative gain over W = 0 for which a tensor is kept
    patience: int  # the steps past the best one before a rise is believed
    negligible: float  # a held-out loss that is not worth lowering
    exact: float  # an objective that leaves the tensor nothing to explain

    @classmethod
    def of(cls, rows: Rows, loss: Loss, n_held_out: float, *, start: bool, automatic: bool) -> Self:
        """Gaps and changes are shares of the loss, so they shrink with the part of it that outliers leave."""
        inlying, share = rows.y, 1.0
        if loss.robust:
            inlying = winsorised(rows.y, rows.weights, FAR)
            centre = np.average(inlying, weights=rows.weights)
            kept, whole = (float(rows.weights @ np.abs(y - centre)) for y in (inlying, rows.y))
            share = kept / whole if whole > kept else 1.0
        variance = np.cov(inlying, aweights=rows.weights, ddof=0).item() if len(rows) > 1 else 0.0
        if loss.name == "poisson":  # whose loss grows like y, not like its square
            variance /= np.average(rows.y, weights=rows.weights) or 1.0
        # Where few rows stand for many, precision is cheap and pays.
        fineness = share * float(np.clip(10 * len(rows) / rows.counts.sum(), 1e-3, 1))
        # On many rows the curve is smooth, and each needless step is dear.
        many = round(n_held_out) >= enough_held_out(rows.design.x.shape[1], start=start)
        kinked = implement(loss, rows.y).kinked  # then the gap closes slowly
        return cls(
            start=start,
            final_gap=max((1e-3 if kinked else 1e-6) * share, LEAST_GAP),
            fold_gap=max(1e-3 * fineness, LEAST_GAP),
            step=0.5 if start else 2**-0.5,
            change=2e-4 * fineness if many else 1e-3 * share,
            worth=2e-3 if automatic else 0.0,
            patience=1 if many or start else 2,
            negligible=(1e-3 if loss.binary else 1e-10) * variance,
            exact=1e-9 * variance,
        )
