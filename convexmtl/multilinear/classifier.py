"""The classifier."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from convexmtl.columns import Levels
from convexmtl.core.arrays import Floats
from convexmtl.core.losses import Logistic, Loss
from convexmtl.core.norms import Norm
from convexmtl.core.problem import Effect
from convexmtl.files.models import State
from convexmtl.multilinear.base import Multilinear, mean_score
from convexmtl.multilinear.fitting import fit
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.training import prepare, target_frame
from convexmtl.multilinear.weights import as_row_counts

MAX_CLASSES = 1_000


class MultilinearClassifier(ClassifierMixin, Multilinear):  # type: ignore[misc]
    """`MultilinearRegressor`'s model for the log odds of `classes_[1]`; beyond two classes, one-vs-rest.

    It has the same parameters, with `loss` "logistic" or "hinge". `tol` is by default 1e-6, or 1e-3 for the
    hinge. With three or more classes, each class's fitted attributes are on `estimators_`.
    """

    classes_: NDArray[Any]

    def __init__(
        self,
        tasks: Hashable | Sequence[Hashable] = None,
        *,
        norm: str | Norm | Sequence[str | Norm] = "auto",
        alpha: float | None = None,
        radius: float | None = None,
        effects: str | Sequence[Effect] | None = "auto",
        standardize: bool = True,
        loss: str | Loss = "logistic",
        weighting: str = "samples",
        solver: str = "fast",
        cv: Any = 5,
        tol: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            tasks,
            norm=norm,
            alpha=alpha,
            radius=radius,
            effects=effects,
            standardize=standardize,
            loss=loss,
            weighting=weighting,
            solver=solver,
            cv=cv,
            tol=tol,
            n_jobs=n_jobs,
            random_state=random_state,
        )

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None) -> Self:
        """`y` is one column of labels, or a wide table with one column per task and some labels missing."""
        settings = Settings.of(self, binary=True)
        frame, names = target_frame(y, type(self).__name__)
        if names is not None and len(names) == 1:
            message = "A column-vector y was passed when a 1d array was expected; it is taken as one"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
            names = None
        classes = _classes(frame[as_row_counts(sample_weight, len(frame)) > 0])
        training = prepare(settings, X, _positions(frame, classes), names, sample_weight, groups)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}: a classifier needs two")
        rows = training.rows
        answers = [
            fit(replace(training, rows=replace(rows, y=np.where(rows.y == k, 1.0, -1.0))), settings)
            for k in ([1] if len(classes) == 2 else range(len(classes)))
        ]
        self.classes_ = classes
        return self._hold(*zip(*answers, strict=True))

    @property
    def estimators_(self) -> list[Self]:
        """One two-class model per fit, whose classes are False and True."""
        check_is_fitted(self)
        models = []
        for k in range(len(self._fits)):
            model = type(self)(**self.get_params(deep=False))
            model.classes_ = np.array([False, True])
            models.append(model._hold(self._fits[k : k + 1], self._problems[k : k + 1]))
        return models

    def decision_function(self, X: Any) -> Floats:
        """z per row; with a wide Y, per row and target; and with three or more classes, per class too."""
        z = self._per_row(self._decide(X))
        return z[..., 0] if len(self.classes_) == 2 else z

    def predict(self, X: Any) -> NDArray[Any]:
        best = self._per_class(self._decide(X)).argmax(axis=-1)
        return np.asarray(self.classes_[best])

    @available_if(lambda self: self.loss in ("logistic", Logistic()))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, along the last axis. The hinge loss gives none."""
        return np.asarray(softmax(log_expit(self._per_class(self._decide(X))), axis=-1))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy. For a wide Y, its mean over the targets, each on the rows where it is observed."""
        best = self._per_class(self._decide(X)).argmax(axis=-1)
        truth = _positions(target_frame(y, type(self).__name__)[0], self.classes_)
        return mean_score(accuracy_score, truth, best, sample_weight)

    def to_state(self) -> State:
        return super().to_state() | {"classes": self.classes_}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = super().from_state(state)
        model.classes_ = state["classes"]
        return model

    def _per_row(self, z: Floats) -> Floats:
        return z[:, 0] if self._layout.targets is None else z

    def _per_class(self, z: Floats) -> Floats:
        return self._per_row(np.concatenate([-z, z], axis=-1) if len(self.classes_) == 2 else z)


def _classes(frame: pd.DataFrame) -> NDArray[Any]:
    """The distinct labels, in the order of `numpy.unique` where they have one."""
    labels = pd.Series(pd.Series(frame.to_numpy().ravel()).dropna().unique().tolist())
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported, but y holds it")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError("y contains infinity")
    if labels.dtype.kind == "f" and len(labels) > 2 and not all(map(float.is_integer, labels)):
        raise ValueError("Unknown label type: y is continuous. Use MultilinearRegressor for numbers")
    if len(labels) > MAX_CLASSES:
        raise ValueError(f"y has {len(labels):,} different labels, past the limit of {MAX_CLASSES:,} classes")
    classes = Levels(labels).labels
    return np.asarray(classes if classes.inferred_type.startswith("mixed") else classes.sort_values())


def _positions(frame: pd.DataFrame, classes: NDArray[Any]) -> Floats:
    """Each label's position among `classes`: NaN if it is missing, and −1 if it is not among them."""
    levels = Levels(classes)
    position = np.concatenate([np.argsort(levels.codes(classes)), [np.nan, -1]])
    return np.column_stack([position[levels.codes(column, missing=-2)] for _, column in frame.items()])
