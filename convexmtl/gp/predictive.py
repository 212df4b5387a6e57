"""A fitted Gaussian process, from labels to predictions. It needs no scikit-learn."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import match_columns, task_codes
from convexmtl.core.arrays import Floats, Ints
from convexmtl.gp.axes import Axis
from convexmtl.gp.storage import StoredPosterior
from convexmtl.intervals import Calibration


@dataclass(frozen=True, eq=False)
class GPModel:
    """y = centre + unit × (Σ offsets + f + ε), where ε has the variance noise × Π noise_factors.

    f is the stored posterior's. Its modes are the `axes`, and then one for each of `groups`: an axis, and the
    group of each of its places. `offsets` and `noise_factors` have a value for each place, along some modes.

    `calibrations` holds the shape of the errors for a new "cell" of known labels, for a new "row" of a cell that
    has some, and under its mode for a label without rows. Where a kind has none, it is that of "cell".
    """

    columns: list[Hashable]
    axes: dict[Hashable, Axis]
    centre: float
    unit: float
    noise: float
    stored: StoredPosterior
    calibrations: dict[str | int, Calibration]
    groups: list[tuple[int, Ints]] = field(default_factory=list)
    offsets: dict[int, Floats] = field(default_factory=dict)
    noise_factors: dict[int, Floats] = field(default_factory=dict)

    targets = classes = None  # there is one target, and it is a number

    @property
    def categories(self) -> dict[Hashable, Any]:
        """Those of the feature columns, of which there are none."""
        return {}

    @cached_property
    def column_kinds(self) -> dict[Hashable, str]:
        return dict.fromkeys(self.columns, "task")

    def predict(self, frame: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The posterior mean; with `return_std`, also the deviation of a new observation, noise included."""
        places = self._places(frame)
        return (self._mean(places), self._std(places)) if return_std else self._mean(places)

    def predict_interval(self, frame: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        quantiles = {kind: each.quantiles(level) for kind, each in self.calibrations.items()}
        places = self._places(frame)
        bounds = np.tile(quantiles.pop("cell"), (len(places[0]), 1))
        for kind, pair in quantiles.items():
            bounds[self._is_of(kind, places)] = pair
        low, high = self._mean(places) + bounds.T * self._std(places)
        return low, high

    def _places(self, table: Any) -> list[Ints]:
        frame = match_columns(table, self.columns, "MultitaskGP")
        levels = {name: axis.levels for name, axis in self.axes.items()}
        codes = task_codes(frame, levels, consequence="they get the prior, with its wider spread")
        places = [axis.positions[each] for axis, each in zip(self.axes.values(), codes.T, strict=True)]
        return places + [group[places[mode]] for mode, group in self.groups]

    def _is_of(self, kind: str | int, places: list[Ints]) -> Any:
        observed = self.stored.tasks
        if isinstance(kind, int):
            return places[kind] > observed[:, kind].max()
        return pd.MultiIndex.from_arrays(places).isin(pd.MultiIndex.from_arrays([*observed.T]))

    def _mean(self, places: list[Ints]) -> Floats:
        offsets = sum(each[places[mode]] for mode, each in self.offsets.items())
        return self.centre + self.unit * (offsets + self.stored.posterior.mean(*places))

    def _std(self, places: list[Ints]) -> Floats:
        noise = self.noise * factor_at(self.noise_factors, places)
        return self.unit * np.sqrt(self.stored.posterior.variance(*places) + noise)


def factor_at(factors: Mapping[int, Floats], levels: Sequence[Ints]) -> Floats:
    """The product of each row's factors. Levels past the end of a mode's have its last."""
    parts = (each.take(levels[mode], mode="clip") for mode, each in factors.items())
    return math.prod(parts, start=np.ones(len(levels[0])))
