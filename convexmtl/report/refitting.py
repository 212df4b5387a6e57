"""Fitting copies of an estimator to part of a table, and asking them about the rest."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from convexmtl import progress
from convexmtl.columns import UnseenLabelWarning, find_columns
from convexmtl.columns.sides import join, side_tables
from convexmtl.core.arrays import Flags, Floats
from convexmtl.core.losses import Quantile, as_loss
from convexmtl.fitted import tensor_fits
from convexmtl.multilinear.base import Multilinear
from convexmtl.multilinear.regressor import MultilinearRegressor
from convexmtl.report.labelled import Labelled
from convexmtl.report.scores import Scoring

LEVEL = 0.9  # of the intervals whose coverage is scored

_LEADING = {
    "absolute": "mae",
    "huber": "mae",
    "quantile": "pinball",
    "logistic": "log_loss",
    "hinge": "error_rate",
}
_POOLED_KEEPS = ("loss", "link", "exposure", "random_state")


class Refitter:
    """A GP sees the task columns alone. The pooled model sees all others, and those of the side tables."""

    def __init__(self, model: Any, data: Labelled, hidden: Sequence[Hashable]) -> None:
        head, options = data.head, model.get_params(deep=False)
        shown = [name for name in head if name not in hidden]
        self._model, self._multilinear = model, isinstance(model, Multilinear)
        self.classifying = is_classifier(model)
        if model.tasks is None:
            self.tasks = [] if self._multilinear else shown
        else:
            self.tasks = find_columns(head, model.tasks, "tasks")
        self._seen = shown if self._multilinear else [name for name in shown if name in self.tasks]
        self._shown, self._sides = shown, side_tables(model.side, head)
        self._loss = as_loss(options.get("loss", "squared"))
        exposure = options.get("exposure")
        self.exposure = None if exposure is None else find_columns(head, exposure, "exposure")[0]
        kept = {name: options[name] for name in _POOLED_KEEPS if name in options}
        self._pooled = (type(model) if self._multilinear else MultilinearRegressor)(**kept)
        self.ordered: list[Hashable] = []  # the task columns whose order some fit has used

    def fit(self, kept: Labelled) -> Any:
        fitted = clone(self._model).fit(kept.X[self._seen], kept.y, sample_weight=kept.weights)
        self.ordered += [name for fit in tensor_fits(fitted).values() for name in fit.ordered_]
        return fitted

    def scoring(self, fitted: Any, held: Labelled) -> Scoring:
        """Whole numbers of 0 or more get the deviance.

        It leads if the user said that they are counts, or if they reach 0 and were fitted as counts.
        """
        leading = _LEADING.get(self._loss.name, "rmse")
        if self.classifying:
            return Scoring(leading, fitted.model_.classes)
        y = Scoring(leading).encode(held.targets)
        whole = not ((y < 0) | (y % 1 > 0)).any()
        said = self.exposure is not None or self._loss.name == "poisson"
        counts = self._multilinear and fitted.counts_ and (said or (whole and bool((y == 0).any())))
        leading = "deviance" if counts else leading
        quantile = self._loss.q if isinstance(self._loss, Quantile) else None
        return Scoring(leading, exposure=self.exposure, quantile=quantile, counts=counts or whole)

    def forecast(self, fitted: Any, held: Labelled, scoring: Scoring) -> tuple[Floats, Flags | None]:
        """The predictions, and whether each interval holds its target."""
        X, y = held.X[self._seen], scoring.encode(held.targets)[:, :, 0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnseenLabelWarning)  # new labels are the very point
            forecast = _forecast(fitted, X, scoring)
            if self.classifying:
                return forecast, None
            low, high = (end.reshape(y.shape) for end in fitted.model_.predict_interval(X, LEVEL))
        return forecast, (low <= y) & (y <= high)

    def pooled(self, kept: Labelled, held: Labelled, scoring: Scoring) -> Floats | None:
        """None if there are no features, so that the pooled model is the overall mean."""
        shown, sides = self._shown, self._sides
        labels = list({*self.tasks, *(side.column for side in sides)})

        def features(X: pd.DataFrame) -> pd.DataFrame:
            return join(X[shown], sides).drop(columns=labels)

        new = features(held.X)
        if set(new.columns) <= {self.exposure}:
            return None
        progress.report("fitting a pooled model")
        X = kept.X.map_partitions(features, meta=new.head(0)) if kept.is_lazy else features(kept.X)
        forecasts = []
        for y in [kept.y] if kept.y.ndim == 1 else [kept.y[name] for name in kept.y.columns]:
            rows = Labelled(X, y, kept.weights)
            rows = rows if kept.y.ndim == 1 else rows.where(lambda part: part.y.notna().to_numpy())
            fitted = clone(self._pooled).fit(rows.X, rows.y, sample_weight=rows.weights)
            forecasts.append(_forecast(fitted, new, scoring))
        return np.concatenate(forecasts, axis=1)


def _forecast(fitted: Any, X: pd.DataFrame, scoring: Scoring) -> Floats:
    model = fitted.model_
    if scoring.classes is None or (probabilities := model.probabilities(X)) is None:
        return scoring.encode(pd.DataFrame(model.predict(X)))
    known = np.nan_to_num(scoring.encode(pd.DataFrame(model.classes)))[:, 0]  # a copy may lack a class
    return np.asarray(probabilities.reshape(len(X), -1, len(known)) @ known)
