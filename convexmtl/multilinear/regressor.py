"""The regressor."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from convexmtl.columns.frames import is_dask
from convexmtl.core.losses import Loss
from convexmtl.core.problem import Problem
from convexmtl.multilinear import fitting
from convexmtl.multilinear.base import Multilinear, mean_score
from convexmtl.multilinear.data import distributed
from convexmtl.multilinear.data.targets import numeric_targets
from convexmtl.multilinear.data.training import Training, prepare
from convexmtl.multilinear.model import Model
from convexmtl.multilinear.settings import Settings


@dataclass(eq=False, repr=False)
class MultilinearRegressor(RegressorMixin, Multilinear):  # type: ignore[misc]
    """link(E y) = intercept + effects + x · W[:, task], where the tensor W is of low rank.

    Parameters
    ----------
    tasks
        The names or positions of the columns of X that label the tasks. Every other column is a feature.
    norm
        "auto", one norm, or a list to cross-validate. A single mode is "mode:features", or "mode:" and a task column.
    alpha, radius
        The penalty or the constraint of `problem_`. With neither, alpha is cross-validated.
    effects
        "auto" to select offsets, slopes and curves by their evidence; a list of `Term`, whose ridges are estimated;
        a list of `Effect`, with given ridges; or None for the tensor alone, with no intercept.
    refine
        Whether to refit the tensor as a Gaussian process, where held-out error prefers that. "auto" does unless
        alpha, radius or effects is given.
    curves
        The number features that may act through a curve: "auto", a list, or None.
    ordered
        The task columns whose labels have an order: "auto" for numbers and dates that show one, a list, or None.
    side
        {column: table about its labels}. The tables' columns become features, also for new labels.
    link
        "identity" or "log". "auto" chooses by held-out error in the target's own units.
    exposure
        The column of X that the target is proportional to.
    standardize
        Whether to centre and scale the features and y, and give the tensor a constant feature.
    loss
        "squared", "poisson", "absolute", "huber", `Huber(delta)` with delta in the units of `problem_`, or
        `Quantile(q)`. Under a log link, "squared" becomes Poisson's loss for counts.
    weighting
        "samples" weighs rows equally, and "tasks" tasks.
    solver
        "fast", or "reference" to solve the convex problem in CVXPY.
    cv
        A number of folds, a scikit-learn splitter, or (train, test) pairs.
    tol
        The convex fit's relative gap: by default 1e-6, or 1e-3 for the absolute and quantile losses.
    n_jobs
        How many folds and norms are solved at once, through joblib. By default, as many as BLAS has threads.
    random_state
        Seeds the folds.

    The fitted attributes are listed in docs/estimators.md.
    """

    _: KW_ONLY
    link: str = "auto"
    exposure: Hashable = None
    loss: str | Loss = "squared"

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None) -> Self:
        """`y` is one column, or a wide table with one column per task and NaN where nothing was observed.

        Weights are precisions. Rows with the same label in `groups` stay in one fold. X, y and `sample_weight` may
        be Dask collections with the same partitions.
        """
        outcome = fitting.fit(*self._prepare(X, y, sample_weight, groups))
        return self._hold(Model((outcome.fit,)), [outcome])

    def pose(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> list[Problem]:
        """The convex problem that `fit` would solve."""
        return [fitting.pose(*self._prepare(X, y, sample_weight, None))]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean for each row; after a wide Y, for each row and target. For a Dask DataFrame it is lazy.

        With `return_std`, also the standard deviation of a new observation of average weight.
        """
        if not is_dask(X):
            return self._model.predict(X, return_std)
        job, names = (
            partial(self._without_rows().predict, return_std=return_std),
            ("prediction", "prediction_std"),
        )
        found = distributed.predict(job, self._model.targets, X, names[: 1 + return_std])
        return found if return_std else found[0]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Any, ...]:
        """(low, high), between which a new observation of average weight lies with probability `level`."""
        if not is_dask(X):
            return self._model.predict_interval(X, level)
        job = partial(self._without_rows().predict_interval, level=level)
        return distributed.predict(job, self._model.targets, X, ("prediction_low", "prediction_high"))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R². For a wide Y, its mean over the targets, each on the rows where it is observed."""
        return mean_score(
            r2_score, numeric_targets(y, type(self).__name__)[0], self.predict(X), sample_weight
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _prepare(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Training, Settings]:
        settings = Settings.of(self, binary=False)
        if is_dask(X):
            return distributed.prepare(settings, X, y, sample_weight, groups), settings
        return prepare(settings, X, *numeric_targets(y, type(self).__name__), sample_weight, groups), settings
