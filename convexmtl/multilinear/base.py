"""What the regressor and the classifier share: holding a fit, applying it to new rows, and saving it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from convexmtl.columns import FeatureEncoder
from convexmtl.core.arrays import Floats
from convexmtl.core.gp import Posterior
from convexmtl.core.norms import Norm
from convexmtl.core.problem import Effect, Problem
from convexmtl.core.solution import Dual
from convexmtl.files.atomic import FilePath
from convexmtl.files.models import State, save_model
from convexmtl.multilinear.fitting import Outcome
from convexmtl.multilinear.model import Fit, Measurement, Model
from convexmtl.multilinear.named import Term
from convexmtl.multilinear.reading.attributes import Readable, task_index
from convexmtl.multilinear.reading.explaining import explanation, summarise_model
from convexmtl.multilinear.reading.slopes import importances
from convexmtl.summary import ModelSummary


@dataclass(eq=False, repr=False)
class Multilinear(Readable, BaseEstimator):  # type: ignore[misc]
    """An estimator made of one fit, or of one per class. `MultilinearRegressor` describes the parameters."""

    tasks: Hashable | Sequence[Hashable] = None
    _: KW_ONLY
    norm: str | Norm | Sequence[str | Norm] = "auto"
    alpha: float | None = None
    radius: float | None = None
    effects: str | Sequence[Term] | Sequence[Effect] | None = "auto"
    refine: str | bool = "auto"
    curves: str | Sequence[Hashable] | None = "auto"
    ordered: str | Sequence[Hashable] | None = "auto"
    side: Mapping[Hashable, Any] | None = None
    standardize: bool = True
    weighting: str = "samples"
    solver: str = "fast"
    cv: Any = 5
    tol: float | None = None
    n_jobs: int | None = None
    random_state: Any = 0

    # For the parameter of that name in scikit-learn's `check_estimator`.
    expected_failed_checks: ClassVar[dict[str, str]] = {
        "check_sample_weight_equivalence_on_dense_data": "a weight is a precision, and copies of a row count once"
    }

    @property
    def problem_(self) -> Problem:
        """The convex problem that `solution_` solves, on encoded features and the standardised target."""
        self._check_one_fit()
        if not self._outcomes:
            raise AttributeError("a loaded model has no problem_: model files hold no training rows")
        return self._outcomes[0].problem

    @property
    def posterior_(self) -> Posterior | Measurement | None:
        """The refinement's last solve, or None. A loaded model holds no rows, and keeps only its ranks and residual."""
        measurement = self._fitted.measurement
        return self._outcomes[0].posterior if self._outcomes else measurement

    @property
    def tasks_(self) -> list[Hashable]:
        return list(self._model.layout.levels)

    @property
    def levels_(self) -> dict[Hashable, pd.Index[Any]]:
        """The labels along each task mode."""
        return self._model.layout.task_labels

    @property
    def task_counts_(self) -> pd.Series[int]:
        """The training rows of each task that has any."""
        fit = self._model.fits[0]
        return pd.Series(fit.counts, task_index(fit, fit.tasks), name="rows")

    @property
    def encoder_(self) -> FeatureEncoder:
        return self._model.layout.encoder

    @property
    def n_rows_(self) -> int:
        """The number of target values fitted."""
        return int(self._model.fits[0].counts.sum())

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X, about the deviation of what it adds to z. A column that is no feature ranks first."""
        return np.asarray(np.mean([importances(fit) for fit in self._model.fits], axis=0))

    def summary(self) -> ModelSummary:
        """The shared effects, the variance of each term, what was chosen, and the certificates."""
        return summarise_model(self._model, type(self).__name__)

    def explain(self, X: Any) -> pd.DataFrame:
        """A column per term, which sum to the prediction on the link's scale. A wide Y has a row for each target."""
        self._check_one_fit()
        return explanation(self.model_, X)

    def save(self, path: FilePath) -> None:
        """Write the model, but none of its training rows, for `convexmtl.load`."""
        save_model(path, self)

    def to_state(self) -> State:
        parameters = self.get_params(deep=False)
        for name in ("cv", "random_state"):  # splitters and generators are objects, and only serve `fit`
            if not isinstance(parameters[name], Integral | None):
                del parameters[name]
        if isinstance(parameters["side"], Mapping):
            parameters["side"] = {side.column: side.attributes for side in self._model.layout.sides}
        return {"parameters": parameters, "model": self._without_rows()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state["parameters"])._hold(state["model"], ())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    @property
    def _fitted(self) -> Fit:
        self._check_one_fit()
        return self.model_.fits[0]

    def _check_one_fit(self) -> None:
        if len(self._model.fits) > 1:
            raise AttributeError("with three or more classes there is one fit per class: see estimators_")

    def _without_rows(self) -> Model:
        empty = Dual(np.zeros(0))  # the dual point holds a residual for every training row
        tuned = (
            replace(fit.tuned, solution=replace(fit.tuned.solution, dual=empty)) for fit in self._model.fits
        )
        return replace(
            self.model_,
            fits=tuple(replace(fit, tuned=each) for fit, each in zip(self.model_.fits, tuned, strict=True)),
        )

    def _hold(self, model: Model, outcomes: Sequence[Outcome]) -> Self:
        self.model_, self._outcomes = model, tuple(outcomes)
        columns = model.layout.columns
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.array(columns, dtype=object)
        return self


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
