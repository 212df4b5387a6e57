"""How a table's columns map onto a problem: which are tasks, how features are encoded, the target's units."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels
from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.units import Units


@dataclass(frozen=True, eq=False)
class Layout:
    """The task modes are the task columns, then the `targets` of a wide Y. With neither there is one task.

    `targets` is None for a one-dimensional y. With `constant`, the tensor has a last feature equal to 1.
    """

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, Levels]
    targets: tuple[Hashable, ...] | None
    encoder: FeatureEncoder
    constant: bool
    units: Units

    @property
    def n_targets(self) -> int:
        return 1 if self.targets is None else len(self.targets)

    @property
    def has_target_mode(self) -> bool:
        return self.n_targets > 1 or not self.levels

    @property
    def task_labels(self) -> dict[Hashable, "pd.Index[Any]"]:
        labels = {name: levels.labels for name, levels in self.levels.items()}
        if self.has_target_mode:
            labels[_unused("target", labels)] = pd.Index(self.targets or ["y"], tupleize_cols=False)
        return labels

    @property
    def task_shape(self) -> Shape:
        return tuple(map(len, self.task_labels.values()))

    @property
    def mode_names(self) -> list[Hashable]:
        """One name per mode of W."""
        tasks = self.task_labels
        return [_unused("features", tasks), *tasks] if self.encoder.columns else [*tasks]

    def tasks(self, codes: Ints, targets: Ints) -> Ints:
        """The levels of every task mode, from those of the task columns and the positions of targets."""
        return np.column_stack([codes, targets]) if self.has_target_mode else codes

    def rows(self, frame: pd.DataFrame, targets: Floats, weights: Floats, folds: Ints) -> Rows:
        """One row per entry of `targets` that is not NaN, in C order; `weights` and `folds` are per entry."""
        row, target = np.nonzero(~np.isnan(targets))
        codes = np.empty((len(frame), len(self.levels)), np.int64)
        for position, (name, levels) in enumerate(self.levels.items()):
            codes[:, position] = levels.codes(frame[name])
        x = self.encoder.transform(frame)
        return Rows(
            x if self.n_targets == 1 and len(row) == len(x) else x[row],
            self.units.standardise(targets)[row, target],
            self.tasks(codes[row], target),
            weights,
            np.ones(len(row)),
            folds,
            self.task_shape,
            self.constant,
            self.encoder.indicators,
        )


def _unused(name: str, taken: dict[Hashable, Any]) -> str:
    return _unused(name + "_", taken) if name in taken else name
