"""A fitted model as labelled tables, in the data's own units. Each is built when it is asked for."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints, describe, flat_index
from convexmtl.core.errors import TooLargeError
from convexmtl.core.norms import Norm, TraceNorm
from convexmtl.core.problem import Effect
from convexmtl.core.solution import Solution
from convexmtl.multilinear.fitting import Fit
from convexmtl.multilinear.predictor import coefficient_table

MAX_LISTED = 200_000_000  # numbers in a table with one row per task


class Readable:
    """The attributes of an estimator that holds one `Fit`."""

    @property
    def _fitted(self) -> Fit:
        raise NotImplementedError

    @property
    def solution_(self) -> Solution:
        return self._fitted.solution

    @property
    def norm_(self) -> str | Norm:
        return self._fitted.norm

    @property
    def alpha_(self) -> float | None:
        """That of `problem_`; `alpha_max` if W = 0 was best, and None with `radius`."""
        return self._fitted.alpha

    @property
    def effects_(self) -> tuple[Effect, ...]:
        return self.solution_.effect_blocks

    @property
    def cv_results_(self) -> pd.DataFrame:
        """The validation curve: the mean held-out loss of each norm and alpha tried."""
        return self._fitted.cv_results.copy()

    @property
    def coef_(self) -> pd.DataFrame:
        """Each task's slopes. A prediction is its task's offset plus these times the raw features."""
        slopes, _ = self._own_units()
        return pd.DataFrame(slopes, self._grid(), self._fitted.layout.encoder.names)

    @property
    def offsets_(self) -> pd.DataFrame:
        """Each task's prediction where every number and indicator is 0."""
        _, offsets = self._own_units()
        return pd.DataFrame({"offset": offsets}, self._grid())

    @property
    def task_counts_(self) -> "pd.Series[int]":
        """The training rows of each task that has any."""
        fit = self._fitted
        order = np.lexsort(fit.tasks.T[::-1])
        return pd.Series(fit.counts[order], self._index(fit.tasks[order]), name="rows")

    @property
    def imputed_(self) -> "pd.Series[bool]":
        """Whether each task had no training rows."""
        grid = self._grid()
        imputed = np.ones(len(grid), bool)
        imputed[flat_index(self._fitted.tasks, self.solution_.task_shape)] = False
        return pd.Series(imputed, grid, dtype=bool, name="imputed")

    @property
    def variances_(self) -> "pd.Series[float]":
        """What each kind of effect adds to the variance of y, and the noise, before the tensor is fitted."""
        scale = self._fitted.layout.units.scale
        unit = scale[0] ** 2 if len(scale) == 1 else 1.0  # targets in different units share none
        return pd.Series(self._fitted.variances, dtype=float, name="variance") * float(unit)

    @property
    def singular_values_(self) -> dict[Hashable, Floats]:
        names = self._fitted.layout.mode_names
        return {name: each.singular_values for name, each in zip(names, self.solution_.factors, strict=True)}

    @property
    def factors_(self) -> dict[Hashable, pd.DataFrame]:
        """Per mode, its levels' loadings on each factor, strongest first."""
        layout = self._fitted.layout
        labels: list[Any] = [*layout.task_labels.values()]
        if layout.encoder.columns:
            labels.insert(0, layout.encoder.names + ["(constant)"] * layout.constant)
        return {
            name: pd.DataFrame(each.vectors, pd.Index(index, name=name)).rename(
                columns=lambda k: f"factor {k + 1}"
            )
            for name, index, each in zip(layout.mode_names, labels, self.solution_.factors, strict=True)
        }

    @property
    def modes_(self) -> pd.DataFrame:
        """Per mode, its levels, its rank, and its share of the norm: 0 if it takes no part in it."""
        solution = self.solution_
        weights = solution.norm.mode_weights if isinstance(solution.norm, TraceNorm) else {}
        terms = np.array(
            [weights.get(k, 0) * each.singular_values.sum() for k, each in enumerate(solution.factors)]
        )
        columns = {"levels": solution.shape, "rank": solution.ranks, "share": terms / (terms.sum() or 1.0)}
        return pd.DataFrame(columns, pd.Index(self._fitted.layout.mode_names, name="mode"))

    def _own_units(self) -> tuple[Floats, Floats]:
        layout, shape = self._fitted.layout, self.solution_.task_shape
        encoder, units = layout.encoder, layout.units
        self._check_listable(len(encoder.names) + 1)
        table = coefficient_table(self.solution_, len(encoder.names))[:, *map(slice, shape)]
        slopes = (table[:-1] * units.scale).reshape(len(encoder.names), math.prod(shape)).T / encoder.scales
        return slopes, units.restore(table[-1]).ravel() - slopes @ encoder.centres

    def _grid(self) -> "pd.Index[Any]":
        shape = self.solution_.task_shape
        self._check_listable(len(shape))
        return self._index(np.indices(shape).reshape(len(shape), -1).T)

    def _index(self, tasks: Ints) -> "pd.Index[Any]":
        labels = self._fitted.layout.task_labels
        levels: list[Any] = list(labels.values())
        index = pd.MultiIndex(levels, list(tasks.T), names=list(labels))
        return index if len(labels) > 1 else index.get_level_values(0)

    def _check_listable(self, width: int) -> None:
        shape = self.solution_.task_shape
        if width * math.prod(shape) > MAX_LISTED:
            raise TooLargeError(
                f"{describe(shape)} tasks are too many to list ({MAX_LISTED:,} numbers at most): "
                "use predict, task_counts_ or factors_"
            )
