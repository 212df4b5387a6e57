"""The classifier."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from convexmtl.columns.copies import fingerprints
from convexmtl.core.arrays import Floats, as_weights
from convexmtl.core.errors import warn
from convexmtl.core.losses import Logistic, Loss
from convexmtl.core.problem import Problem
from convexmtl.multilinear import fitting
from convexmtl.multilinear.base import Multilinear, mean_score
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.targets import class_positions, classes_of, target_frame
from convexmtl.multilinear.data.training import Training, prepare
from convexmtl.multilinear.data.weights import as_trials
from convexmtl.multilinear.fitting import Outcome
from convexmtl.multilinear.mixing import multinomial_mixing
from convexmtl.multilinear.model import Model
from convexmtl.multilinear.settings import Settings


@dataclass(eq=False, repr=False)
class MultilinearClassifier(ClassifierMixin, Multilinear):  # type: ignore[misc]
    """`MultilinearRegressor`'s model for the log odds of `classes_[1]`.

    It has the same parameters but `link` and `exposure`, with `loss` "logistic" or "hinge". `tol` is by default 1e-6,
    or 1e-3 for the hinge. Three or more classes are each fitted against the rest, and their attributes are on
    `estimators_`. A multinomial regression on their held-out log odds then gives the probabilities.
    """

    _: KW_ONLY
    loss: str | Loss = "logistic"

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None) -> Self:
        """`y` is one column of labels, or a wide table with one column per task and some labels missing.

        Weights may be counts of trials, or say how much each row or class matters.
        """
        training, settings, classes, units = self._prepare(X, y, sample_weight, groups)
        outcomes = [fitting.fit(training, settings, each) for each in _against_the_rest(units)]
        fits, mixing = tuple(outcome.fit for outcome in outcomes), None
        if len(classes) == 2:
            fits = (
                replace(fits[0], family=replace(fits[0].family, shift=float(np.log(units[1] / units[0])))),
            )
        elif settings.loss == Logistic():
            mixing = _mixing(training, outcomes, units)
        return self._hold(Model(fits, classes, mixing), outcomes)

    def pose(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> list[Problem]:
        """The convex problems that `fit` would solve."""
        training, settings, _, units = self._prepare(X, y, sample_weight, None)
        return [fitting.pose(training, settings, each) for each in _against_the_rest(units)]

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self._model.classes)

    @property
    def estimators_(self) -> list[Self]:
        """One two-class model per fit, whose classes are False and True."""
        return [
            type(self)(**self.get_params(deep=False))._hold(
                Model((fit,), np.array([False, True])), self._outcomes[k : k + 1]
            )
            for k, fit in enumerate(self._model.fits)
        ]

    def decision_function(self, X: Any) -> Floats:
        """z per row; with a wide Y, per row and target; and with three or more classes, per class too."""
        scores = self._model.scores(X)
        return scores[..., 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        return np.asarray(self._model.predict(X))

    @available_if(lambda self: self.loss in ("logistic", Logistic()))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats | list[Floats]:
        """The probability of each of `classes_`, in columns; after a wide Y, a list of those for each target."""
        probabilities = np.asarray(self._model.probabilities(X))
        return probabilities if self.model_.targets is None else list(probabilities.swapaxes(0, 1))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy. For a wide Y, its mean over the targets, each on the rows where it is observed."""
        best = self._model.scores(X).argmax(axis=-1)
        truth = class_positions(target_frame(y, type(self).__name__)[0], self.classes_)
        return mean_score(accuracy_score, truth, best, sample_weight)

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[Training, Settings, NDArray[Any], Floats]:
        """Also the classes, and for each the weight of one trial."""
        settings = Settings.of(self, binary=True)
        frame, names = target_frame(y, type(self).__name__)
        if names is not None and len(names) == 1:
            warn(
                "A column-vector y was passed when a 1d array was expected; it is taken as one",
                DataConversionWarning,
            )
            names = None
        classes = classes_of(frame[as_weights(sample_weight, len(frame)) > 0])
        training = prepare(settings, X, class_positions(frame, classes), names, sample_weight, groups)
        if len(classes) == 1:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}: a classifier needs two")
        if sample_weight is None or settings.wishes is None:
            return training, settings, classes, np.ones(len(classes))
        units = _trial_units(training, len(classes))
        if settings.loss != Logistic():  # only log odds can be shifted by the class weights afterwards
            units[:] = np.exp(np.log(units).mean())
        return training, settings, classes, units


def _trial_units(training: Training, n_classes: int) -> Floats:
    table = training.pilot
    row, target = np.nonzero(table.observed)
    cells = (
        np.unique(fingerprints(table.frame, table.targets)[0], return_inverse=True)[1][row]
        * table.targets.shape[1]
        + target
    )
    present, classes = np.unique(table.targets[row, target].astype(np.int64), return_inverse=True)
    units = np.ones(n_classes)
    units[present] = as_trials(table.weights[row], classes, cells) / training.unit
    return units


def _mixing(training: Training, outcomes: Sequence[Outcome], units: Floats) -> Floats:
    table = training.pilot
    row, target = np.nonzero(table.observed)
    rows = reduce(np.intersect1d, (outcome.held_out[0] for outcome in outcomes))
    z = np.column_stack(
        [
            pd.Series(z, sample).groupby(level=0).first()[rows]
            for sample, z in (each.held_out for each in outcomes)
        ]
    )
    classes = table.targets[row, target][rows].astype(np.int64)
    mixing = multinomial_mixing(z, classes, table.weights[row][rows] / training.unit / units[classes])
    mixing[-1] += np.log(units)
    return mixing


def _against_the_rest(units: Floats) -> list[Callable[[Rows], Rows]]:
    def relabel(k: int, rows: Rows) -> Rows:
        return replace(
            rows, y=np.where(rows.y == k, 1.0, -1.0), weights=rows.weights / units[rows.y.astype(np.int64)]
        )

    return [partial(relabel, k) for k in ([1] if len(units) == 2 else range(len(units)))]
