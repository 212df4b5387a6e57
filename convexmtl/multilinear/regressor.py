"""The regressor."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from convexmtl.columns.frames import is_dask
from convexmtl.multilinear import distributed
from convexmtl.multilinear.base import Multilinear, mean_score
from convexmtl.multilinear.fitting import fit
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.training import numeric_targets, prepare


class MultilinearRegressor(RegressorMixin, Multilinear):  # type: ignore[misc]
    """y ≈ x · W[:, task] + intercept + effects, with a trace norm that keeps the tensor W of low rank.

    Parameters
    ----------
    tasks
        The names or positions of the columns of X that label the tasks. Every other column is a feature.
    norm
        "auto" (scaled latent, latent and each single mode), one norm, or a list to cross-validate.
        A single mode is "mode:features", or "mode:" and a task column.
    alpha, radius
        The penalty or the constraint of `problem_`. With neither, alpha is cross-validated.
    effects
        "auto" for an intercept, shared slopes, and offsets and slopes per level, with ridges by marginal
        likelihood; a list of `Effect`, beside an intercept; or None for the tensor alone.
    standardize
        Whether to centre and scale the features and y, and give the tensor a constant feature.
    loss
        "squared", "absolute", "huber" or `Huber(delta)`, with delta in the units of `problem_`.
    weighting
        "samples" weighs rows equally, and "tasks" tasks.
    solver
        "fast", or "reference" to solve the final problem in CVXPY.
    cv
        A number of folds, a scikit-learn splitter, or (train, test) pairs.
    tol
        The final fit's relative gap: by default 1e-6, or 1e-3 for the absolute loss.
    n_jobs
        How many folds and norms are solved at once, through joblib. By default, as many as BLAS has threads.
    random_state
        Seeds the folds.

    The fitted attributes are listed in docs/estimators.md.
    """

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None) -> Self:
        """`y` is one column, or a wide table with one column per task and NaN where nothing was observed.

        Rows with the same label in `groups` stay in one fold. X, y and `sample_weight` may be Dask
        collections with the same partitions.
        """
        settings = Settings.of(self, binary=False)
        if is_dask(X):
            training = distributed.prepare(settings, X, y, sample_weight, groups)
        else:
            training = prepare(settings, X, *numeric_targets(y, type(self).__name__), sample_weight, groups)
        fitted, problem = fit(training, settings)
        return self._hold([fitted], [problem])

    def predict(self, X: Any) -> Any:
        """One number per row; after a wide Y, one per row and target. For a Dask DataFrame they are lazy."""
        if is_dask(X):
            without_rows = self.from_state(self.to_state())
            return distributed.predict(without_rows.predict, self._layout.targets, X)
        z = self._decide(X)[..., 0]
        predictions = self._layout.units.restore(z)
        return predictions[:, 0] if self._layout.targets is None else predictions

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R². For a wide Y, its mean over the targets, each on the rows where it is observed."""
        return mean_score(
            r2_score, numeric_targets(y, type(self).__name__)[0], self.predict(X), sample_weight
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
