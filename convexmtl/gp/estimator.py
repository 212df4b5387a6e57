"""The estimator."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from convexmtl.columns import Levels, as_frame, as_target, find_columns, match_columns, task_codes
from convexmtl.columns.summaries import NumberSummary
from convexmtl.core.arrays import Floats, as_integer, as_positive
from convexmtl.core.errors import TooLargeError
from convexmtl.core.gp import GPProblem, Posterior
from convexmtl.fast import solve_gp
from convexmtl.files.atomic import FilePath
from convexmtl.files.models import State, save_model
from convexmtl.gp import auto, slides
from convexmtl.gp.axes import Axis, as_side_table
from convexmtl.gp.observations import Observations
from convexmtl.gp.storage import posterior_from_state, posterior_to_state

KERNELS = ("auto", "side", "self_measuring", "product")
MAX_ROWS = 20_000_000
MAX_LABELS = 500_000  # of both task columns together


class MultitaskGP(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """y = f(row label, column label) + noise, for a Gaussian process f whose kernels are learned.

    Parameters
    ----------
    tasks
        The names or positions of the two columns of X, which hold labels. By default, X's own order.
    side
        For either task column, a table that describes its labels: indexed by label, or with a column of the
        task's name. It may list labels that X lacks, and they are predicted from it.
    kernel
        "auto", or one of the slides' models: "side", "self_measuring" or "product".
    tol
        The final solve's relative residual.
    samples
        Past 4,000 rows, the draws behind the variance of f. Its relative error is √(2 / samples).
    random_state
        Seeds the validation splits, and the draws that learn the weights.

    The fitted attributes are listed in docs/gaussian-process.md.
    """

    def __init__(
        self,
        tasks: Sequence[Hashable] | None = None,
        *,
        side: Mapping[Any, Any] | None = None,
        kernel: str = "auto",
        tol: float = 1e-6,
        samples: int = 64,
        random_state: Any = 0,
    ) -> None:
        self.tasks = tasks
        self.side = side
        self.kernel = kernel
        self.tol = tol
        self.samples = samples
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(map(repr, KERNELS))}, not {self.kernel!r}")
        tol, samples = as_positive(self.tol, "tol"), as_integer(self.samples, "samples", least=1)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        frame = as_frame(X)
        tasks = self._find_tasks(frame)
        if y is None:
            raise ValueError("MultitaskGP requires y to be passed, but the target y is None")
        target = as_target(column_or_1d(np.asarray(y), warn=True), len(frame))
        tables = self._side_tables(frame, tasks)
        axes = {name: Axis.of(frame[name], tables.get(name)) for name in tasks}
        _check_size(len(frame), sum(len(axis.levels) for axis in axes.values()))
        encoded = {name: axes[name].encode(table, name) for name, table in tables.items()}

        summary = NumberSummary.of(target, np.ones(len(target)))
        centre, unit = summary.mean, 0.0 if summary.constant else summary.deviation
        standard = (target - centre) / (unit or np.inf)
        rows, cols = (axis.positions[axis.levels.codes(frame[name])] for name, axis in axes.items())
        shape = (len(axes[tasks[0]]), len(axes[tasks[1]]))
        # Tuning sees y rounded, so that the last bits which its units leave cannot steer a choice.
        data = Observations(rows, cols, standard.round(6), shape)
        sides = [encoded[name][0] if name in encoded else None for name in tasks]
        tuned = (
            auto.tune(data, sides, rng)
            if self.kernel == "auto"
            else slides.tune(self.kernel, data, sides, rng)
        )
        problem = GPProblem(rows, cols, standard, tuned.terms, tuned.noise)
        posterior = solve_gp(problem, tol=tol, start=tuned.start / tuned.noise, samples=samples)
        facts = {
            "columns": frame.columns.tolist(),
            "tasks": tasks,
            "centre": centre,
            "unit": unit,
            "side": [list(encoded[name][1].items()) if name in encoded else None for name in tasks],
            "variances": tuned.variances,
            "history": tuned.history,
            "n_rounds": tuned.n_rounds,
            "bandwidths": tuned.bandwidths,
            "tol": tol,
            "samples": samples,
        }
        return self._hold(facts, list(axes.values()), posterior)

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The posterior mean; with `return_std`, also the deviation of a new observation, noise included."""
        check_is_fitted(self)
        frame = match_columns(X, self._facts["columns"], type(self).__name__)
        levels = {name: axis.levels for name, axis in zip(self.tasks_, self._axes, strict=True)}
        codes = task_codes(frame, levels, consequence="they get the prior, with its wider spread")
        rows, cols = (axis.positions[each] for axis, each in zip(self._axes, codes.T, strict=True))
        mean: Floats = self.y_mean_ + self.y_scale_ * self.posterior_.mean(rows, cols)
        if not return_std:
            return mean
        return mean, self.y_scale_ * np.sqrt(self.posterior_.variance(rows, cols) + self.problem_.noise)

    def save(self, path: FilePath) -> None:
        """Write the model for `convexmtl.load`. The file holds the training labels and targets."""
        save_model(path, self)

    def to_state(self) -> State:
        check_is_fitted(self)
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else None
        return {
            "parameters": {"kernel": self.kernel, "random_state": seed},
            "facts": self._facts,
            "axes": [{"labels": axis.levels.to_json(), "positions": axis.positions} for axis in self._axes],
            "posterior": posterior_to_state(self.posterior_),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        facts = state["facts"]
        model = cls(facts["tasks"], tol=facts["tol"], samples=facts["samples"], **state["parameters"])
        axes = [Axis(Levels(axis["labels"]), axis["positions"]) for axis in state["axes"]]
        return model._hold(facts, axes, posterior_from_state(state["posterior"], model.tol, model.samples))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _hold(self, facts: State, axes: list[Axis], posterior: Posterior) -> Self:
        self._facts, self._axes = facts, axes
        self.posterior_, self.problem_ = posterior, posterior.problem
        self.tasks_: list[Hashable] = facts["tasks"]
        self.n_features_in_, self.n_rows_ = len(facts["columns"]), len(self.problem_.y)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in facts["columns"]):
            self.feature_names_in_ = np.array(facts["columns"], dtype=object)
        self.levels_ = {
            name: axis.levels.labels[np.argsort(axis.positions[:-1])]
            for name, axis in zip(self.tasks_, axes, strict=True)
        }
        self.side_columns_ = {
            name: dict(kinds)
            for name, kinds in zip(self.tasks_, facts["side"], strict=True)
            if kinds is not None
        }
        self.y_mean_, self.y_scale_ = facts["centre"], facts["unit"]
        squared = self.y_scale_ * self.y_scale_
        self.noise_ = squared * self.problem_.noise
        terms = pd.DataFrame(facts["variances"], columns=["row kernel", "column kernel", "variance"])
        terms["variance"] *= squared
        self.terms_ = terms.sort_values("variance", ascending=False, ignore_index=True, kind="stable")
        self.n_rounds_, self.bandwidths_ = facts["n_rounds"], facts["bandwidths"]
        self.history_ = self.y_scale_ * pd.Series(facts["history"], dtype=float, name="rmse").rename_axis(
            "round"
        )
        return self

    def _find_tasks(self, frame: pd.DataFrame) -> list[Hashable]:
        if len(frame) == 0:
            raise ValueError("X has no rows: nothing is observed")
        tasks = frame.columns.tolist() if self.tasks is None else find_columns(frame, self.tasks, "tasks")
        if len(tasks) != 2:
            given = f"X has {len(tasks)} feature(s)" if self.tasks is None else f"tasks names {len(tasks)}"
            raise ValueError(
                f"MultitaskGP takes exactly two task columns, but {given}. Other columns go in side="
            )
        if others := [name for name in frame.columns if name not in tasks]:
            raise ValueError(
                f"MultitaskGP takes only its two task columns, but X also has {others[0]!r}: drop it, or "
                f"move what describes a label into a table for side={{{tasks[0]!r}: table}}"
            )
        return list(tasks)

    def _side_tables(self, frame: pd.DataFrame, tasks: list[Hashable]) -> dict[Hashable, pd.DataFrame]:
        if not isinstance(self.side, Mapping | None):
            raise TypeError(f"side must map task columns to tables, as in side={{{tasks[0]!r}: table}}")
        given = {key: table for key, table in (self.side or {}).items() if table is not None}
        if self.kernel in ("side", "product") and not given:
            raise ValueError(f"kernel={self.kernel!r} needs a side table, as in side={{{tasks[0]!r}: table}}")
        names = find_columns(frame, list(given), "side")
        tables = {name: as_side_table(table, name) for name, table in zip(names, given.values(), strict=True)}
        return {} if self.kernel == "self_measuring" else tables


def _check_size(n_rows: int, n_labels: int) -> None:
    for count, limit, counted in ((n_rows, MAX_ROWS, "rows"), (n_labels, MAX_LABELS, "labels")):
        if count > limit:
            raise TooLargeError(f"MultitaskGP is limited to {limit:,} {counted}, but the data has {count:,}")
