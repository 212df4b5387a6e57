"""The scikit-learn transformer."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from convexmtl.columns.frames import as_frame, has_names, match_columns
from convexmtl.completion.api import seed_of
from convexmtl.completion.blending import widening
from convexmtl.completion.bounds import Bounds
from convexmtl.completion.canonical import canonical_rows
from convexmtl.completion.columns import Columns
from convexmtl.completion.holdout import hold_out
from convexmtl.completion.tables.table_model import TableModel, TableRows
from convexmtl.completion.tables.table_trials import rehearse
from convexmtl.core.arrays import Floats
from convexmtl.fast import cores
from convexmtl.files.atomic import FilePath
from convexmtl.files.models import State, save_model


@dataclass(frozen=True, eq=False)
class Imputation:
    """A fitted imputer, as it is saved. `widening` is the calibration's factor on the error bars."""

    names: list[Hashable]
    columns: Columns
    table: TableModel
    bounds: Bounds
    widening: float

    @classmethod
    def fit(cls, frame: pd.DataFrame, rng: np.random.Generator) -> Self:
        """Every number column is prepared for, since new rows may have holes anywhere."""
        columns = Columns.of(frame)
        values, labels = columns.read(frame)
        if np.isnan(values[:, : len(columns.numbers)]).all():
            raise ValueError("every value is missing: there is nothing to complete from")
        rows, wanted = (
            TableRows.of(values, labels)[canonical_rows(values, labels)],
            [*range(len(columns.numbers))],
        )
        held, bounds = hold_out(np.isnan(rows.values), rng), Bounds.of(values, 1)
        start, tried = rehearse(rows, held, wanted, rng)
        factor = widening(bounds.place(tried.mean, held, rows.values) - rows.values[held], tried.std)
        return cls([*frame.columns], columns, TableModel.fit(rows, wanted, rng, start), bounds, factor)

    def fill(self, frame: pd.DataFrame) -> tuple[Floats, Floats]:
        """The number columns, and their error bars."""
        values, labels = self.columns.read(frame)
        missing, std = np.isnan(values), np.zeros(values.shape)
        mean, std[missing], _ = self.table.predict(TableRows.of(values, labels))
        values[missing] = self.bounds.place(mean, missing, values)
        return values[:, : len(self.columns.numbers)], self.widening * std[:, : len(self.columns.numbers)]


class MultitaskImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fills each NaN in a table's number columns from the rest of its row, by the model that `complete` has for tables.

    The columns are jointly normal, after powers that it chooses, and a Gaussian process over the training rows corrects
    each. Text, yes/no and date columns inform the filling, and stay as they are. A row's answer does not depend on
    the rows that come with it.

    Parameters
    ----------
    random_state
        Seeds the held-out entries, and the batches on which the kernels are tuned.
    """

    def __init__(self, *, random_state: Any = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = as_frame(X) if has_names(X) else as_frame(self._checked(X))
        if not len(frame):
            raise ValueError("X has no rows: nothing is observed")
        with cores():
            return self._hold(Imputation.fit(frame, np.random.default_rng(seed_of(self.random_state))))

    def transform(self, X: Any, return_std: bool = False) -> Any:
        """An array; or a frame like X, if X is one and has columns that are not numbers.

        With `return_std`, also the error bars of the number columns, as `complete` gives them.
        """
        check_is_fitted(self)
        model, columns = self.model_, self.model_.columns
        frame = match_columns(X if has_names(X) else self._checked(X), model.names, type(self).__name__)
        with cores():
            filled, std = model.fill(frame)
        if len(columns.numbers) < len(model.names):
            table = X[model.names] if has_names(X) and not isinstance(X, np.ndarray) else frame
            filled, std = columns.written(table, frame, filled), columns.alone(table, std)
        return (filled, std) if return_std else filled

    def save(self, path: FilePath) -> None:
        """Write the model for `convexmtl.load`. The file holds the training rows, or 20,000 of them."""
        save_model(path, self)

    def to_state(self) -> State:
        check_is_fitted(self)
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else None
        return {"parameters": {"random_state": seed}, "model": self.model_}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state["parameters"])._hold(state["model"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any) -> Floats:
        given = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X
        return np.asarray(
            check_array(given, dtype=float, ensure_all_finite="allow-nan", estimator=self, input_name="X")
        )

    def _hold(self, model: Imputation) -> Self:
        self.model_, self.n_features_in_ = model, len(model.names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in model.names):
            self.feature_names_in_ = np.array(model.names, dtype=object)
        return self
