"""Accuracy on held-out rows, beside that of one model pooled over all tasks."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from convexmtl import progress
from convexmtl.columns import UnseenLabelWarning, as_frame, find_columns
from convexmtl.multilinear.base import Multilinear
from convexmtl.multilinear.regressor import MultilinearRegressor

Scores = dict[str, float]


@dataclass(frozen=True, eq=False)
class Holdout:
    """The held-out targets, one column each, and two models' predictions of the same shape."""

    observed: pd.DataFrame
    predicted: NDArray[Any]
    pooled: NDArray[Any]
    classifying: bool

    def scores(self) -> dict[str, dict[str, Scores]]:
        """For each target, the scores of the "model" and of the "pooled" one."""
        score = _class_scores if self.classifying else _number_scores
        return {
            str(name): {
                "model": score(column.dropna().to_numpy(), self.predicted[column.notna(), k]),
                "pooled": score(column.dropna().to_numpy(), self.pooled[column.notna(), k]),
            }
            for k, (name, column) in enumerate(self.observed.items())
            if column.notna().any()
        }


def hold_out(model: Any, X: Any, y: Any, share: float = 0.2, *, seed: int = 0) -> Holdout:
    """Fit a copy of `model` without a random `share` of the rows, and predict those.

    The pooled model sees the columns of X that are not tasks. A GP sees the others.
    """
    frame, targets = as_frame(X), pd.Series(y) if np.ndim(y) == 1 else as_frame(y, "y")
    order, n_held = np.random.default_rng(seed).permutation(len(frame)), round(share * len(frame))
    if not 2 <= n_held <= len(frame) - 2:
        raise ValueError(f"holding out {share} of {len(frame):,} rows leaves too few to fit or to score")
    if is_classifier(model) and targets.ndim == 1:  # one row of each class goes last, and so is fitted
        order = order[np.argsort(~targets.iloc[order].duplicated().to_numpy(), kind="stable")]
    held, kept = np.sort(order[:n_held]), np.sort(order[n_held:])
    return score_split(model, (frame.iloc[kept], targets.iloc[kept]), (frame.iloc[held], targets.iloc[held]))


def score_split(model: Any, kept: tuple[Any, Any], held: tuple[pd.DataFrame, Any]) -> Holdout:
    """The same for a given split into (X, y) pairs. The kept pair may be lazy, if `model` takes Dask."""
    (X, y), X_held, observed = kept, held[0], pd.DataFrame(held[1])
    tasks = find_columns(X_held, model.tasks, "tasks")
    multilinear = isinstance(model, Multilinear)
    seen = list(X.columns) if multilinear else tasks
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnseenLabelWarning)  # a rare label may be in the held rows only
        predicted = clone(model).fit(X[seen], y).predict(X_held[seen])

    progress.report("fitting a pooled model")
    if X.shape[1] == len(tasks):
        pooled = DummyClassifier() if is_classifier(model) else DummyRegressor()
    elif multilinear:
        pooled = type(model)(loss=model.loss, random_state=model.random_state)
    else:
        pooled = MultilinearRegressor()
    features, features_held = X.drop(columns=tasks), X_held.drop(columns=tasks)
    pairs = [(features, y)] if y.ndim == 1 else [_with_target(features, column) for _, column in y.items()]
    baseline = [pooled.fit(*pair).predict(features_held) for pair in pairs]
    return Holdout(
        observed, predicted.reshape(observed.shape), np.column_stack(baseline), is_classifier(model)
    )


def _with_target(features: pd.DataFrame, y: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    return features[y.notna().to_numpy()], y.dropna()


def _number_scores(observed: NDArray[Any], predicted: NDArray[Any]) -> Scores:
    """Explained variance is 1 − mean squared error / variance of the held-out targets."""
    errors, variance = predicted - observed, observed.var()
    return {
        "explained_variance": float(1 - np.mean(errors**2) / variance) if variance > 0 else np.nan,
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.mean(np.abs(errors))),
    }


def _class_scores(observed: NDArray[Any], predicted: NDArray[Any]) -> Scores:
    """Balanced accuracy is the mean over the observed classes of the share that is predicted rightly."""
    right = pd.Series(observed == predicted)
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(right.groupby(observed).mean().mean()),
    }
