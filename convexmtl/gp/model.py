"""A fitted Gaussian process, from labels to predictions. It needs no scikit-learn."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexmtl.columns import match_columns, task_codes
from convexmtl.core.arrays import Floats, Ints
from convexmtl.gp.axes import Axis
from convexmtl.gp.storage import StoredPosterior
from convexmtl.intervals import Calibration


@dataclass(frozen=True, eq=False)
class GPModel:
    """y = centre + unit × (f + ε), where ε has the variance `noise`, and f is the stored posterior's.

    `calibration` is the shape of the errors for labels that have rows.
    """

    columns: list[Hashable]
    axes: dict[Hashable, Axis]
    centre: float
    unit: float
    noise: float
    stored: StoredPosterior
    calibration: Calibration

    targets = classes = None  # there is one target, and it is a number

    @cached_property
    def column_kinds(self) -> dict[Hashable, str]:
        return dict.fromkeys(self.columns, "task")

    def predict(self, frame: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The posterior mean; with `return_std`, also the deviation of a new observation, noise included."""
        places = self._places(frame)
        return (self._mean(places), self._std(places)) if return_std else self._mean(places)

    def predict_interval(self, frame: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        low, high = self.calibration.quantiles(level)
        places = self._places(frame)
        mean, std = self._mean(places), self._std(places)
        return mean + low * std, mean + high * std

    def _places(self, table: Any) -> Ints:
        frame = match_columns(table, self.columns, "MultitaskGP")
        levels = {name: axis.levels for name, axis in self.axes.items()}
        codes = task_codes(frame, levels, consequence="they get the prior, with its wider spread")
        return np.column_stack(
            [axis.positions[each] for axis, each in zip(self.axes.values(), codes.T, strict=True)]
        )

    def _mean(self, places: Ints) -> Floats:
        return self.centre + self.unit * self.stored.posterior.entries(places)

    def _std(self, places: Ints) -> Floats:
        return self.unit * np.sqrt(self.stored.posterior.variance(*places.T) + self.noise)
