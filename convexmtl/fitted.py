"""What the command line, the report and the plots ask of a fitted estimator, whichever it is."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import pandas as pd

from convexmtl.core.arrays import Floats


class Predicts(Protocol):
    """An estimator's `model_`: what a model file holds. It needs neither scikit-learn nor a solver.

    Results have the shape (rows,), or with several `targets` (rows, targets).
    """

    targets: Sequence[Hashable] | None
    classes: Any  # None for a regressor
    column_kinds: dict[Hashable, str]  # of X: "number", "ignored", or any other word for labels
    categories: dict[Hashable, list[Any]]  # the known labels of each category among the features

    def predict(self, table: Any, return_std: bool = False) -> Any: ...

    def predict_interval(self, table: Any, level: float) -> tuple[Floats, Floats]: ...

    def probabilities(self, table: Any) -> Floats | None:
        """Of each class, along one more axis. Only a classifier is asked, and the hinge loss has none."""


class Fitted(Protocol):
    model_: Predicts
    tasks_: list[Hashable]
    levels_: dict[Hashable, pd.Index]
    task_counts_: pd.Series
    n_rows_: int

    def summary(self) -> Any:
        """Prints well, and has `to_dict()`, `terms`, `choices` and `certificates`."""


def tensor_fits(model: Any) -> dict[str, Any]:
    """The estimators that hold a tensor: one for each of three or more classes, none in a GP, and else one."""
    from convexmtl.multilinear.base import Multilinear

    if not isinstance(model, Multilinear):
        return {}
    classes = model.model_.classes
    if classes is None or len(classes) == 2:
        return {"": model}
    return dict(zip(map(str, classes), model.estimators_, strict=True))


def crossed_modes(model: Fitted) -> list[Hashable]:
    """The task modes that make a grid. One that another is nested in adds no tasks."""
    modes = list(model.levels_)
    for fit in list(tensor_fits(model).values())[:1]:
        for child, parent in sorted(fit.nested_.items(), key=lambda pair: len(model.levels_[pair[0]])):
            if child in modes and parent in modes:
                modes.remove(parent)
    return modes
