"""What the regressor and the classifier share: holding a fit, applying it to new rows, and saving it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from convexmtl.columns import FeatureEncoder, match_columns, task_codes
from convexmtl.core.arrays import Floats
from convexmtl.core.losses import Loss
from convexmtl.core.norms import Norm
from convexmtl.core.problem import Effect, Problem
from convexmtl.core.solution import Dual
from convexmtl.files.atomic import FilePath
from convexmtl.files.models import State, save_model
from convexmtl.multilinear.fitting import Fit
from convexmtl.multilinear.layout import Layout
from convexmtl.multilinear.predictor import Predictor
from convexmtl.multilinear.readable import Readable


class Multilinear(Readable, BaseEstimator):  # type: ignore[misc]
    """An estimator made of one fit, or of one per class, on one layout."""

    _fits: tuple[Fit, ...]

    def __init__(
        self,
        tasks: Hashable | Sequence[Hashable] = None,
        *,
        norm: str | Norm | Sequence[str | Norm] = "auto",
        alpha: float | None = None,
        radius: float | None = None,
        effects: str | Sequence[Effect] | None = "auto",
        standardize: bool = True,
        loss: str | Loss = "squared",
        weighting: str = "samples",
        solver: str = "fast",
        cv: Any = 5,
        tol: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.tasks = tasks
        self.norm = norm
        self.alpha = alpha
        self.radius = radius
        self.effects = effects
        self.standardize = standardize
        self.loss = loss
        self.weighting = weighting
        self.solver = solver
        self.cv = cv
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def problem_(self) -> Problem:
        """The convex problem that `solution_` solves, on encoded features and the standardised target."""
        self._check_one_fit()
        if not self._problems:
            raise AttributeError("a loaded model has no problem_: model files hold no training rows")
        return self._problems[0]

    @property
    def levels_(self) -> dict[Hashable, "pd.Index[Any]"]:
        """The labels along each task mode."""
        return self._layout.task_labels

    @property
    def encoder_(self) -> FeatureEncoder:
        return self._layout.encoder

    @property
    def n_rows_(self) -> int:
        """The number of target values fitted."""
        check_is_fitted(self)
        return int(self._fits[0].counts.sum())

    def save(self, path: FilePath) -> None:
        """Write the model, but none of its training rows, for `convexmtl.load`."""
        save_model(path, self)

    def to_state(self) -> State:
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        for name in ("cv", "random_state"):  # splitters and generators are objects, and only serve `fit`
            if not isinstance(parameters[name], Integral | None):
                del parameters[name]
        no_rows = Dual(np.zeros(0))  # the dual point holds a residual for every training row
        fits = tuple(replace(fit, solution=replace(fit.solution, dual=no_rows)) for fit in self._fits)
        return {"parameters": parameters, "fits": fits}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state["parameters"])._hold(state["fits"], ())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _fitted(self) -> Fit:
        self._check_one_fit()
        return self._fits[0]

    @property
    def _layout(self) -> Layout:
        check_is_fitted(self)
        return self._fits[0].layout

    def _check_one_fit(self) -> None:
        check_is_fitted(self)
        if len(self._fits) > 1:
            raise AttributeError("with three or more classes there is one fit per class: see estimators_")

    def _hold(self, fits: Sequence[Fit], problems: Sequence[Problem]) -> Self:
        self._predictors = tuple(Predictor(fit.layout, fit.solution) for fit in fits)
        self._fits, self._problems = tuple(fits), tuple(problems)
        columns = fits[0].layout.columns
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.array(columns, dtype=object)
        return self

    def _decide(self, table: Any) -> Floats:
        """z of shape (rows, targets, fits)."""
        layout = self._layout
        frame = match_columns(table, layout.columns, type(self).__name__)
        codes = task_codes(
            frame, layout.levels, consequence="the terms that involve them are zero"
        )
        return np.stack([predictor(frame, codes) for predictor in self._predictors], axis=-1)


def mean_score(metric: Callable[..., float], truth: Any, predictions: Any, sample_weight: Any) -> float:
    """The mean of `metric` over the columns of `truth`, each on the rows where it is not missing."""
    predictions = predictions.reshape(len(predictions), -1)
    if truth.shape != predictions.shape:
        raise ValueError(f"y has shape {truth.shape}, but the predictions have shape {predictions.shape}")
    weights = np.ones(len(truth)) if sample_weight is None else np.asarray(sample_weight)
    scores = [
        metric(true[seen], predicted[seen], sample_weight=weights[seen])
        for true, predicted, seen in zip(truth.T, predictions.T, pd.notna(truth).T, strict=True)
        if seen.sum() >= min(2, len(truth))
    ]
    if not scores:
        raise ValueError("y has no column with two values to score")
    return float(np.mean(scores))
