"""How a table's columns map onto the model: tasks, features, categories, orders and the exposure."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels
from convexmtl.columns.features import Number
from convexmtl.columns.frames import as_numbers
from convexmtl.columns.sides import SideTable
from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.order import Order
from convexmtl.multilinear.data.scales import Scales


@dataclass(frozen=True, eq=False)
class Layout:
    """The task modes are the task columns, then the `targets` of a wide Y. With neither there is one task.

    `targets` is None for a one-dimensional y. The groupings are the task modes, then the `categories` among the
    features. `parents[child, parent]` holds each level's parent, where one task mode is nested in another.
    `guesses` holds the variance of z that each feature accounts for, which is in doubt where its value is unknown.
    """

    columns: tuple[Hashable, ...]
    levels: dict[Hashable, Levels]
    targets: tuple[Hashable, ...] | None
    encoder: FeatureEncoder
    constant: bool
    sides: tuple[SideTable, ...] = ()
    exposure: Hashable = None
    categories: dict[Hashable, Levels] = field(default_factory=dict)
    orders: tuple[Order, ...] = ()
    scales: Scales = field(default_factory=Scales)
    parents: dict[tuple[int, int], Ints] = field(default_factory=dict)
    guesses: dict[Hashable, float] = field(default_factory=dict)

    @property
    def n_targets(self) -> int:
        return 1 if self.targets is None else len(self.targets)

    @property
    def has_target_mode(self) -> bool:
        return self.n_targets > 1 or not self.levels

    @property
    def task_labels(self) -> dict[Hashable, pd.Index[Any]]:
        labels = {name: levels.labels for name, levels in self.levels.items()}
        if self.has_target_mode:
            taken = {*labels, *self.categories}
            labels[_unused("target", taken)] = pd.Index(self.targets or ["y"], tupleize_cols=False)
        return labels

    @property
    def groupings(self) -> dict[Hashable, pd.Index[Any]]:
        return self.task_labels | {name: levels.labels for name, levels in self.categories.items()}

    @property
    def task_shape(self) -> Shape:
        return tuple(map(len, self.task_labels.values()))

    @property
    def mode_names(self) -> list[Hashable]:
        """One name per mode of W."""
        tasks = self.task_labels
        return [_unused("features", set(tasks)), *tasks] if self.encoder.columns else [*tasks]

    @property
    def input_names(self) -> list[str]:
        return [*self.encoder.names, *(str(order.name) for order in self.orders)]

    def codes(self, frame: pd.DataFrame) -> Ints:
        """The (rows, task columns) levels."""
        return _codes(frame, self.levels)

    def design(self, frame: pd.DataFrame, codes: Ints, row: Ints | slice, target: Ints | int) -> Design:
        """The entries (`row`, `target`) of a frame whose side tables are joined, and whose levels are `codes`."""
        places = np.empty((len(frame), len(self.orders)))
        for k, order in enumerate(self.orders):
            places[:, k] = order.places(frame[order.name])
        codes = codes[row]
        modes = [codes, np.broadcast_to(target, len(codes))] if self.has_target_mode else [codes]
        return Design(
            self.scales(self.encoder.transform(frame))[row],
            places[row],
            np.column_stack([*modes, _codes(frame, self.categories)[row]]),
            tuple(map(len, self.groupings.values())),
            len(self.task_shape),
            self.constant,
            self._log_exposure(frame)[row],
            self.guessed(frame)[row],
            sum(order.mode < 0 for order in self.orders),
        )

    def at_centre(self, tasks: Ints) -> Design:
        """A row for each of `tasks`, with every feature at its centre, and no category."""
        places = np.full((len(tasks), len(self.orders)), np.nan)
        for k, order in enumerate(self.orders):
            if order.mode >= 0:
                places[:, k] = np.append(order.places(self.levels[order.name].labels), np.nan)[
                    tasks[:, order.mode]
                ]
        levels = np.column_stack([tasks, np.full((len(tasks), len(self.categories)), -1)])
        x, sizes = np.zeros((len(tasks), len(self.encoder.names))), tuple(map(len, self.groupings.values()))
        return Design(x, places, levels, sizes, tasks.shape[1], self.constant, *np.zeros((2, len(tasks))))

    def guessed(self, frame: pd.DataFrame) -> Floats:
        variance = np.zeros(len(frame))
        for column in self.encoder.columns if self.guesses else ():
            values = frame[column.name]
            unknown = values.isna().to_numpy() if isinstance(column, Number) else ~column.knows(values)
            variance += self.guesses[column.name] * unknown
        return variance

    def _log_exposure(self, frame: pd.DataFrame) -> Floats:
        if self.exposure is None:
            return np.zeros(len(frame))
        exposure = as_numbers(frame[self.exposure], f"the exposure {self.exposure!r}")
        if not (exposure >= 0).all():
            row = np.argmin(exposure >= 0)
            raise ValueError(
                f"the exposure {self.exposure!r} must be 0 or more, but a row has {exposure[row]}"
            )
        return np.asarray(np.log(exposure, out=np.full(len(frame), -np.inf), where=exposure > 0))


def _codes(frame: pd.DataFrame, levels: dict[Hashable, Levels]) -> Ints:
    codes = np.empty((len(frame), len(levels)), np.int64)
    for position, (name, known) in enumerate(levels.items()):
        codes[:, position] = known.codes(frame[name])
    return codes


def _unused(name: str, taken: set[Hashable]) -> str:
    return _unused(name + "_", taken) if name in taken else name
