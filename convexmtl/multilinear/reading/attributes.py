"""A fitted model as labelled tables, in the data's own units. Each is built when it is asked for."""

import math
import re
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints, describe, flat_index
from convexmtl.core.errors import TooLargeError
from convexmtl.core.norms import Norm, TraceNorm
from convexmtl.core.problem import Effect
from convexmtl.core.solution import Solution
from convexmtl.multilinear.data.nesting import free_modes, possible_tasks
from convexmtl.multilinear.model import Fit
from convexmtl.multilinear.reading.curves import level_table, shared_curves
from convexmtl.multilinear.reading.explaining import ordered_columns, variance_table
from convexmtl.multilinear.reading.factors import leading_factors
from convexmtl.multilinear.reading.slopes import shared_slopes, task_slopes

MAX_LISTED = 200_000_000  # numbers in a table with one row per task


class Readable:
    """The attributes of an estimator that holds one `Fit`."""

    @property
    def _fitted(self) -> Fit:
        raise NotImplementedError

    @property
    def solution_(self) -> Solution:
        return self._fitted.tuned.solution

    @property
    def norm_(self) -> str | Norm:
        return self._fitted.tuned.norm

    @property
    def alpha_(self) -> float | None:
        """That of `problem_`; `alpha_max` if W = 0 was best, and None with `radius`."""
        return self._fitted.tuned.alpha

    @property
    def effects_(self) -> tuple[Effect, ...]:
        """The effects of `problem_` that need no columns but the features."""
        width = self.solution_.shape[0] if self._fitted.layout.encoder.columns else 0
        return tuple(each for each in self.solution_.effect_blocks if max(each.columns or [-1]) < width)

    @property
    def cv_results_(self) -> pd.DataFrame:
        """The validation curve: the mean held-out loss of each norm and alpha tried."""
        return self._fitted.tuned.cv_results.copy()

    @property
    def coef_(self) -> pd.DataFrame:
        """Each task's slopes. Without curves, a prediction is its task's offset plus these times the raw features."""
        # scikit-learn's selectors would take these columns for those of X. Refused, they use feature_importances_.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection"):
            raise AttributeError("coef_ has a column per encoded feature, not per column of X")
        tasks, names = (
            self._possible(len(self._fitted.layout.encoder.names) + 1),
            self._fitted.layout.encoder.names,
        )
        return pd.DataFrame(task_slopes(self._fitted, tasks)[0], self._index(tasks), names)

    @property
    def offsets_(self) -> pd.DataFrame:
        """Each task's prediction, on the link's scale, where every number and indicator is 0."""
        tasks = self._possible(len(self._fitted.layout.encoder.names) + 1)
        return pd.DataFrame({"offset": task_slopes(self._fitted, tasks)[1]}, self._index(tasks))

    @property
    def shared_(self) -> pd.DataFrame:
        """Each feature's slope in the average task: estimate, std_error, and the low and high of a 95 % interval."""
        return shared_slopes(self._fitted)

    @property
    def curves_(self) -> dict[Hashable, pd.DataFrame]:
        """For each curved feature and ordered column, what all tasks share: value, estimate, low and high."""
        return shared_curves(self._fitted)

    def level_effects(self, column: Hashable) -> pd.DataFrame:
        """For each label of a task column: its rows, its offset with a 95 % interval, and its part of each slope."""
        return level_table(self._fitted, column)

    @property
    def link_(self) -> str:
        return self._fitted.family.link

    @property
    def counts_(self) -> bool:
        """Whether the target was fitted as counts, by Poisson's loss."""
        return self._fitted.family.poisson

    @property
    def ordered_(self) -> list[Any]:
        return ordered_columns(self._fitted)

    @property
    def nested_(self) -> dict[Hashable, Hashable]:
        """The smallest task column that each nested one lies in."""
        layout = self._fitted.layout
        names, pairs = (
            list(layout.task_labels),
            sorted(layout.parents, key=lambda pair: layout.task_shape[pair[1]]),
        )
        return {names[child]: names[parent] for child, parent in pairs}

    @property
    def imputed_(self) -> pd.Series[bool]:
        """Whether each task had no training rows."""
        tasks, shape = self._possible(len(self.solution_.task_shape)), self.solution_.task_shape
        observed = np.isin(flat_index(tasks, shape), flat_index(self._fitted.tasks, shape))
        return pd.Series(~observed, self._index(tasks), dtype=bool, name="imputed")

    @property
    def variances_(self) -> pd.Series[float]:
        """What each kind of term adds to the variance of y on the link's scale, and the noise."""
        found, layout = variance_table(self._fitted)["variance"].rename_axis(None), self._fitted.layout
        found = found.groupby(lambda name: re.sub(r" slopes? on .*", " slopes", name), sort=False).sum()
        unused = [f"{name} slopes" for name in layout.task_labels if layout.encoder.columns and len(found)]
        return found.reindex(
            list(dict.fromkeys([*found.index[:-1], *unused, *found.index[-1:]])), fill_value=0.0
        )

    @property
    def singular_values_(self) -> dict[Hashable, Floats]:
        names, factors = self._fitted.layout.mode_names, leading_factors(self._fitted)
        return {name: each.singular_values for name, each in zip(names, factors, strict=True)}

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
            for name, index, each in zip(
                layout.mode_names, labels, leading_factors(self._fitted), strict=True
            )
        }

    @property
    def modes_(self) -> pd.DataFrame:
        """Per mode, its levels, its rank, and its share of the convex fit's norm: 0 if it takes no part in it."""
        solution = self.solution_
        weights = solution.norm.mode_weights if isinstance(solution.norm, TraceNorm) else {}
        terms = np.array(
            [weights.get(k, 0) * each.singular_values.sum() for k, each in enumerate(solution.factors)]
        )
        ranks = [len(each.singular_values) for each in leading_factors(self._fitted)]
        columns = {"levels": solution.shape, "rank": ranks, "share": terms / (terms.sum() or 1.0)}
        return pd.DataFrame(columns, pd.Index(self._fitted.layout.mode_names, name="mode"))

    def _possible(self, width: int) -> Ints:
        shape, parents = self.solution_.task_shape, self._fitted.layout.parents
        if width * math.prod(shape[k] for k in free_modes(shape, parents)) > MAX_LISTED:
            raise TooLargeError(
                f"{describe(shape)} tasks are too many to list ({MAX_LISTED:,} numbers at most): "
                "use predict, task_counts_ or factors_"
            )
        return possible_tasks(shape, parents)

    def _index(self, tasks: Ints) -> pd.Index[Any]:
        return task_index(self._fitted, tasks)


def task_index(fit: Fit, tasks: Ints) -> pd.Index[Any]:
    labels = fit.layout.task_labels
    levels: list[Any] = list(labels.values())
    index = pd.MultiIndex(levels, list(tasks.T), names=list(labels))
    return index if len(labels) > 1 else index.get_level_values(0)
