"""The estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from convexmtl.columns import as_frame, as_target, find_columns
from convexmtl.columns.sides import side_tables
from convexmtl.core.arrays import Floats, as_integer, as_positive, as_weights
from convexmtl.core.gp import GPProblem
from convexmtl.fast import solve_gp
from convexmtl.files.atomic import FilePath
from convexmtl.files.models import State, save_model
from convexmtl.gp import slides
from convexmtl.gp.auto import schedule
from convexmtl.gp.auto.level_noise import precisions
from convexmtl.gp.auto.offsets import LargeOffsets
from convexmtl.gp.blocks.side_features import SIDE_RANK
from convexmtl.gp.describing import describe_fit
from convexmtl.gp.predictive import GPModel
from convexmtl.gp.storage import StoredPosterior
from convexmtl.gp.training_grid import TrainingGrid, standardise
from convexmtl.summary import ModelSummary

KERNELS = ("auto", "side", "self_measuring", "product")
_DIGITS = 6  # of y that tuning sees, so that the last bits which its units leave cannot steer a choice


class MultitaskGP(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """y = f(the labels of a row) + noise, for a Gaussian process f whose kernels are learned.

    Parameters
    ----------
    tasks
        The names or positions of the columns of X, which hold labels. By default, X's own order.
    side
        For any task column, a table that describes its labels: indexed by label, or with a column of the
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` holds precisions: a row of twice the weight has half the noise. Only ratios matter."""
        if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(map(repr, KERNELS))}, not {self.kernel!r}")
        tol, samples = as_positive(self.tol, "tol"), as_integer(self.samples, "samples", least=1)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        frame, auto = as_frame(X), self.kernel == "auto"
        grid = self._grid(frame, y, sample_weight)
        data, centre, whole_unit = standardise(grid.data)
        offsets = LargeOffsets.of(data) if auto else LargeOffsets({}, {})
        data, shift, unit = standardise(offsets.taken_from(data)) if offsets.shares else (data, 0.0, 1.0)

        rounded = replace(data, y=data.y.round(_DIGITS))
        if auto:
            tuned = schedule.tune(rounded, grid.matrices, rng)
        else:
            tuned = slides.tune(self.kernel, rounded, grid.matrices, rng)
        noise = tuned.noise / precisions(data, tuned.noise_factors)
        terms = tuned.terms + offsets.cold_terms(data, tuned.terms)
        problem = GPProblem.from_entries(
            np.column_stack(data.levels), data.y, terms, noise if np.ptp(noise) else noise[0]
        )
        posterior = solve_gp(problem, tol=tol, start=tuned.residuals / noise, samples=samples)

        model = GPModel(
            [*frame.columns],
            grid.axes,
            centre + whole_unit * shift,
            whole_unit * unit,
            tuned.noise,
            StoredPosterior.of(posterior, tol, samples),
            tuned.calibrations,
            grid.groups,
            offsets.for_all_levels(data, posterior, unit),
            tuned.noise_factors,
        )
        facts = {
            "side": {name: side.kinds for name, side in grid.sides.items()},
            "variances": grid.by_task(offsets.restored(tuned.variances)),
            "history": tuned.history,
            "n_rounds": tuned.n_rounds,
            "bandwidths": tuned.bandwidths,
            "copies": grid.copies,
        }
        return self._hold(model, facts)

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The posterior mean; with `return_std`, also the deviation of a new observation, noise included."""
        check_is_fitted(self)
        return self.model_.predict(X, return_std)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """(low, high), between which a new observation lies with probability `level`."""
        check_is_fitted(self)
        return self.model_.predict_interval(X, level)

    def summary(self) -> ModelSummary:
        """The variance of each term, what was chosen, and the certificate. It renders in a notebook."""
        check_is_fitted(self)
        return describe_fit(self)

    def pose(self, X: Any, y: Any) -> list[GPProblem]:
        """The problem that `fit` ends in. Its kernels are learned, so this takes as long as a fit."""
        return [clone(self).fit(X, y).problem_]

    @property
    def task_counts_(self) -> pd.Series[int]:
        """The training rows of each task that has any."""
        check_is_fitted(self)
        places, copies = self.problem_.tasks, self._facts["copies"]
        rows = pd.Series(1 if copies is None else copies, range(len(places)), name="rows")
        counts = rows.groupby([*places.T[: len(self.tasks_)]]).sum()
        labels = [each[counts.index.get_level_values(k)] for k, each in enumerate(self.levels_.values())]
        return counts.set_axis(pd.MultiIndex.from_arrays(labels, names=self.tasks_))

    def save(self, path: FilePath) -> None:
        """Write the model for `convexmtl.load`. The file holds the training labels and targets."""
        save_model(path, self)

    def to_state(self) -> State:
        check_is_fitted(self)
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else None
        stored = self.model_.stored
        parameters = {
            "tasks": self.tasks_,
            "kernel": self.kernel,
            "tol": stored.tol,
            "samples": stored.samples,
        }
        return {"parameters": parameters | {"random_state": seed}, "model": self.model_, "facts": self._facts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state["parameters"])._hold(state["model"], state["facts"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _hold(self, model: GPModel, facts: State) -> Self:
        self.model_, self._facts = model, facts
        self.posterior_ = model.stored.posterior
        self.problem_ = self.posterior_.problem
        self.tasks_ = list(model.axes)
        self.n_features_in_ = len(model.columns)
        self.n_rows_ = len(self.problem_.y) if facts["copies"] is None else int(facts["copies"].sum())
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in model.columns):
            self.feature_names_in_ = np.array(model.columns, dtype=object)
        self.levels_ = {
            name: axis.levels.labels[np.argsort(axis.positions[:-1])] for name, axis in model.axes.items()
        }
        self.side_columns_, self.n_rounds_ = facts["side"], facts["n_rounds"]
        self.bandwidths_ = facts["bandwidths"]
        self.y_mean_, self.y_scale_ = model.centre, model.unit
        squared = model.unit * model.unit
        self.noise_ = squared * model.noise
        self.noise_factors_ = {
            name: pd.Series(
                model.noise_factors[mode].take(range(len(labels)), mode="clip"), labels, name=name
            )
            for mode, (name, labels) in enumerate(self.levels_.items())
            if mode in model.noise_factors
        }
        modes = ["row", "column"] if len(self.tasks_) == 2 else self.tasks_
        terms = pd.DataFrame(list(facts["variances"]), columns=[f"{mode} kernel" for mode in modes])
        terms["variance"] = squared * np.array([*facts["variances"].values()])
        self.terms_ = terms.sort_values("variance", ascending=False, ignore_index=True, kind="stable")
        self.history_ = pd.Series(model.unit * np.array(facts["history"]), name="rmse").rename_axis("round")
        return self

    def _grid(self, frame: pd.DataFrame, y: Any, sample_weight: Any) -> TrainingGrid:
        tasks = self._find_tasks(frame)
        if y is None:
            raise ValueError("MultitaskGP requires y to be passed, but the target y is None")
        target = as_target(column_or_1d(np.asarray(y), warn=True), len(frame))
        weights = as_weights(sample_weight, len(frame))
        if not (kept := weights > 0).any():
            raise ValueError("every sample_weight is zero")
        tables = {side.column: side.attributes for side in side_tables(self.side, frame)}
        if self.kernel in ("side", "product") and not tables:
            raise ValueError(f"kernel={self.kernel!r} needs a side table, as in side={{{tasks[0]!r}: table}}")
        return TrainingGrid.of(
            frame.loc[kept, tasks],
            target[kept],
            weights[kept],
            {} if self.kernel == "self_measuring" else tables,
            SIDE_RANK if self.kernel == "auto" else np.inf,
        )

    def _find_tasks(self, frame: pd.DataFrame) -> list[Hashable]:
        if len(frame) == 0:
            raise ValueError("X has no rows: nothing is observed")
        tasks = frame.columns.tolist() if self.tasks is None else find_columns(frame, self.tasks, "tasks")
        if not tasks:
            raise ValueError(
                f"X has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
                if self.tasks is None
                else "tasks is empty: name at least one column of labels"
            )
        if others := [name for name in frame.columns if name not in tasks]:
            raise ValueError(
                f"MultitaskGP takes only its task columns, but X also has {others[0]!r}: drop it, or "
                f"move what describes a label into a table for side={{{tasks[0]!r}: table}}"
            )
        return list(tasks)
