"""Weighted scores of predictions, and their standard errors by the delete-a-group jackknife.

Targets and predictions have the shape (rows, targets, classes or 1). A class is one-hot, or a probability.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import xlogy

from convexmtl.columns import Levels
from convexmtl.columns.frames import as_numbers
from convexmtl.core.arrays import Flags, Floats, Ints

type Scores = dict[str, float]

_GROUPS = 30  # of the jackknife: a standard error is then itself good to an eighth
_LEAST_SHARE = 1e-9  # of a probability, or of the mean count, so that one bad row leaves a score finite


@dataclass(frozen=True, eq=False)
class Scoring:
    """What is predicted, and `leading`, the score that suits the model's loss. Lower is better."""

    leading: str
    classes: NDArray[Any] | None = None
    exposure: Hashable | None = None
    quantile: float | None = None
    counts: bool = False  # whether the deviance is scored

    def encode(self, targets: pd.DataFrame) -> Floats:
        """NaN where a target is missing. A class that the model does not know is all zeros."""
        if self.classes is None:
            return np.stack([as_numbers(y, "y") for _, y in targets.items()], axis=1)[:, :, None]
        levels = Levels(self.classes)
        codes = np.stack([levels.codes(y, missing=-2) for _, y in targets.items()], axis=1)[:, :, None]
        return np.where(codes == -2, np.nan, codes == levels.codes(self.classes))

    def exposures(self, X: pd.DataFrame) -> Floats:
        return np.ones(len(X)) if self.exposure is None else as_numbers(X[self.exposure], "the exposure")

    def scores(self, y: Floats, predicted: Floats, weights: Floats) -> Scores:
        """Of one target."""
        w = weights / weights.sum()
        if self.classes is not None:
            return _class_scores(y, predicted, w, probabilities=self.leading == "log_loss")
        y, z = y[:, 0], predicted[:, 0]
        squared, variance = w @ (y - z) ** 2, w @ (y - w @ y) ** 2
        scores = {
            "explained_variance": 1 - squared / variance if np.ptp(y) > 0 < variance else np.nan,
            "rmse": np.sqrt(squared),
            "mae": w @ np.abs(y - z),
        }
        if self.counts:
            mean = z.clip(min=_LEAST_SHARE * (abs(w @ y) or 1.0))
            scores["deviance"] = 2 * w @ (xlogy(y, y / mean) - y + mean)
        if self.quantile is not None:
            scores["pinball"] = w @ np.maximum(self.quantile * (y - z), (self.quantile - 1) * (y - z))
        return {name: float(value) for name, value in scores.items()}


def jackknife(figures: Callable[[Flags], Scores], units: Ints) -> tuple[Scores, int]:
    """The standard errors of `figures(rows)` where rows of one unit are dependent; and their degrees of freedom.

    se² = (g − 1) × the variance of the figure over g samples, each without one group of units. A few units can
    agree by luck, so the errors are then at least those of independent rows.
    """
    unit = np.unique(units, return_inverse=True)[1]
    group = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % _GROUPS
    if (n_groups := int(group.max()) + 1) == 1:
        return dict.fromkeys(figures(group == 0), np.nan), 0
    samples = pd.DataFrame([figures(group != k) for k in range(n_groups)])
    errors = ((n_groups - 1) * samples.var(ddof=0, skipna=False)) ** 0.5
    if n_groups < min(_GROUPS, len(units)):
        errors = errors.combine(pd.Series(jackknife(figures, np.arange(len(units)))[0]), np.fmax)
    return {name: float(errors[name]) for name in samples.columns}, n_groups - 1


def _class_scores(y: Floats, p: Floats, w: Floats, *, probabilities: bool) -> Scores:
    """Balanced accuracy and AUC are means over the classes that occur, each against the rest."""
    right, shares = y[np.arange(len(y)), p.argmax(axis=1)], w @ y
    present = np.flatnonzero(shares)
    recalls = (w * right) @ y[:, present] / shares[present]
    scores: dict[str, Any] = {"accuracy": w @ right}
    scores["balanced_accuracy"] = recalls.mean() if len(present) else np.nan
    if probabilities:
        scores["log_loss"] = -w @ np.log((y * p).sum(axis=1).clip(min=_LEAST_SHARE))
        scores["auc"] = np.mean([_auc(y[:, k], p[:, k], w) for k in present]) if len(present) > 1 else np.nan
    else:
        scores["error_rate"] = 1 - w @ right
    return {name: float(value) for name, value in scores.items()}


def _auc(y: Floats, p: Floats, w: Floats) -> float:
    """The chance that a row of the class outranks one of the rest, with ties counting a half."""
    rank = np.unique(p, return_inverse=True)[1]
    ours, rest = np.bincount(rank, w * y), np.bincount(rank, w * (1 - y))
    return float(ours @ (rest.cumsum() - rest / 2) / (ours.sum() * rest.sum()))
