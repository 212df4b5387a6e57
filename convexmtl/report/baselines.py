"""What anyone could predict without a model: a group's mean, or its last value."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.report.labelled import Labelled
from convexmtl.report.scores import Scoring
from convexmtl.report.uses import UseCases

OVERALL = "the overall mean"
_LEAST_COUNT = 0.5  # in a group's total, as under Jeffreys' prior: a mean of 0 has no finite deviance


@dataclass(frozen=True, eq=False)
class Totals:
    """Σ w y and Σ w × exposure over each cell's fitted rows, as (cells, targets, classes or 1)."""

    sums: Floats
    sizes: Floats
    unit: float  # the mean weight of a row

    @classmethod
    def of(cls, kept: Labelled, uses: UseCases, scoring: Scoring) -> Totals:
        cells_of, n_cells = uses.cells_of, uses.n_cells

        def of_part(part: Labelled) -> tuple[Ints, Floats, float, int]:
            y, weights = scoring.encode(part.targets), part.row_weights[:, None, None]
            sizes = weights * scoring.exposures(part.X)[:, None, None] * ~np.isnan(y)
            cells, row = np.unique(cells_of(part), return_inverse=True)
            both = _sums(row, np.stack([np.nan_to_num(weights * y), sizes], axis=1), len(cells))
            return cells, both, weights.sum(), len(weights)

        cells, both, weights, counts = zip(*kept.each(of_part), strict=True)
        totals = _sums(np.concatenate(cells), np.concatenate(both), n_cells)
        return cls(totals[:, 0], totals[:, 1], sum(weights) / sum(counts))

    def rules(self, uses: UseCases, scoring: Scoring, time: Hashable | None) -> Iterator[tuple[str, Floats]]:
        """Each rule in words, and its prediction for every cell, per unit of exposure."""
        tasks = [name for name in uses.tasks if name != time]
        groupings = {f"each {name}'s": [name] for name in tasks}
        if len(tasks) > 1:
            groupings[f"each {'series' if time is not None else 'task'}'s"] = tasks
        mean, average = self._smoothed(scoring), "mean" if scoring.exposure is None else "rate"
        yield OVERALL, mean(uses.groups([]), True)
        for whose, columns in groupings.items():
            yield f"{whose} {average}", mean(uses.groups(columns), True)
        if time is not None:
            place = np.where(self.sizes.any(axis=2), uses.places(time)[:, None], np.nan)
            for whose, columns in (groupings | {"the": []}).items():
                group = uses.groups(columns)
                latest = np.full((group.max() + 1, place.shape[1]), -np.inf)
                np.fmax.at(latest, group, place)
                yield f"{whose} last value", mean(group, (place == latest[group])[:, :, None])

    def _smoothed(self, scoring: Scoring) -> Callable[[Ints, Any], Floats]:
        """A group without rows gets the overall mean. For classes, that counts as one more row in each."""
        overall = self.sums.sum(axis=0) / self.sizes.sum(axis=0)
        prior = self.unit * (scoring.classes is not None)

        def mean(group: Ints, used: Any) -> Floats:
            sums, sizes = (_sums(group, e * used, int(group.max()) + 1) for e in (self.sums, self.sizes))
            if scoring.leading == "deviance":
                sums = sums.clip(min=_LEAST_COUNT * self.unit)
            means = np.broadcast_to(overall, sums.shape).copy()
            return np.divide(sums + prior * overall, sizes + prior, out=means, where=sizes > 0)[group]

        return mean


def _sums(group: Ints, values: Floats, n_groups: int) -> Floats:
    sums = np.zeros((n_groups, *values.shape[1:]))
    np.add.at(sums, group, values)
    return sums
