"""A fitted model, as it is saved: no training rows, and nothing that needs scikit-learn or a solver."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexmtl.columns import match_columns, task_codes
from convexmtl.columns.sides import join
from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.norms import Norm
from convexmtl.core.solution import Solution
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.error_bars import ErrorBars

_BLOCK_CELLS = 2**19  # of x, encoded at a time


@dataclass(frozen=True, eq=False)
class Tuned:
    """The convex problem's certified answer, and how its `norm` and `alpha` were chosen."""

    solution: Solution
    norm: str | Norm
    alpha: float | None
    cv_results: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the refinement found: the rank along each mode of W, its rounds, and its last solve's residual."""

    ranks: tuple[int, ...]
    rounds: int
    residual: float


@dataclass(frozen=True, eq=False)
class Fit:
    """The model of one target or class. `terms` has each term's variance and freedom, in the problem's units.

    `counts` holds the rows of each of `tasks`. A fit from a file of version 1 has no `error_bars`.
    """

    layout: Layout
    family: Family
    predictor: Predictor
    error_bars: ErrorBars | None
    tuned: Tuned
    measurement: Measurement | None
    terms: pd.DataFrame
    tasks: Ints
    counts: Ints
    ceiling: float = math.inf

    def z(self, design: Design) -> Floats:
        """Held below the `ceiling`, but in later periods: a log link multiplies what is extreme in several ways."""
        z = self.predictor(design)
        if self.ceiling < math.inf:
            ends = {k: order.last for k, order in enumerate(self.layout.orders, design.x.shape[1])}
            ends |= {index: last for index, (_, last, _) in self.bars.later.items()}
            later = np.any(
                [np.zeros(len(z)), *(design.input(index) > last for index, last in ends.items())], axis=0
            )
            z = np.where(later, z, z.clip(max=self.ceiling))
        return z

    def linked(self, design: Design, z: Floats | None = None) -> Floats:
        """The link of the mean."""
        linked = self.family.linked(self.z(design) if z is None else z, design)
        return (
            linked
            if self.family.link == "identity"
            else self.family.averaged(linked, self.predictor.unknown(design))
        )

    def mean(self, design: Design) -> Floats:
        return self.family.inverse(self.linked(design), design)

    def mean_and_std(self, design: Design) -> Floats:
        z = self.z(design)
        mean = self.family.inverse(self.linked(design, z), design)
        return np.array([mean, self.bars.std(self.family, design, z, self.predictor.variance(design), mean)])

    def interval(self, design: Design, level: float) -> Floats:
        return self.bars.interval(self.family, design, self.z(design), self.predictor.variance(design), level)

    @property
    def bars(self) -> ErrorBars:
        if self.error_bars is None:
            raise ValueError(
                "this model was saved in format version 1, which has no error bars: fit it again"
            )
        return self.error_bars


@dataclass(frozen=True, eq=False)
class Model:
    """One fit, or with three or more `classes` one for each against the rest.

    Their log odds z become those of a multinomial model as [z, 1] `mixing`. Without it, each is taken on its own.
    """

    fits: tuple[Fit, ...]
    classes: NDArray[Any] | None = None
    mixing: Floats | None = None

    @property
    def layout(self) -> Layout:
        return self.fits[0].layout

    @property
    def targets(self) -> tuple[Hashable, ...] | None:
        return self.layout.targets

    @property
    def column_kinds(self) -> dict[Hashable, str]:
        """Each column of X as "number", "category" or "ignored"."""
        kinds = self.layout.encoder.kinds | {self.layout.exposure: "number"}
        return {name: kinds.get(name, "category") for name in self.layout.columns}

    @property
    def categories(self) -> dict[Hashable, list[Any]]:
        """The labels that each category among the features was fitted on."""
        encoded = {each.name: each.labels for each in self.layout.encoder.columns if hasattr(each, "labels")}
        return encoded | {name: levels.labels.tolist() for name, levels in self.layout.categories.items()}

    def predict(self, table: Any, return_std: bool = False) -> Any:
        if self.classes is not None and return_std:
            raise ValueError("a classifier has probabilities, and no standard deviation")
        if self.classes is not None:
            return self.classes[self.scores(table).argmax(axis=-1)]
        return tuple(self.map(table, Fit.mean_and_std)[0]) if return_std else self.map(table, Fit.mean)[0]

    def predict_interval(self, table: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        if self.classes is not None:
            raise ValueError("a classifier has probabilities, and no intervals")
        low, high = self.map(table, lambda fit, design: fit.interval(design, level))[0]
        return low, high

    def scores(self, table: Any) -> Floats:
        """A classifier's score for each class, along the last axis."""
        z = np.stack(self.map(table, Fit.linked), axis=-1)
        if len(self.fits) == 1:
            return np.concatenate([-z, z], axis=-1)
        return z if self.mixing is None else z @ self.mixing[:-1] + self.mixing[-1]

    def probabilities(self, table: Any) -> Floats | None:
        """Of each class, along the last axis. None for a regressor, and for the hinge loss."""
        if self.fits[0].family.loss.name != "logistic":
            return None
        logs = self.scores(table)
        logs = -np.logaddexp(0, -logs) if self.mixing is None else logs
        odds = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def map(self, table: Any, job: Callable[[Fit, Design], Floats]) -> list[Floats]:
        """For each fit, `job` on the table's rows, which it returns along its last axis; then a wide Y's targets."""
        layout = self.layout
        frame = match_columns(
            table, layout.columns, "MultilinearRegressor" if self.classes is None else "MultilinearClassifier"
        )
        codes = task_codes(frame, layout.levels, consequence="they are predicted from the other columns")
        for side in layout.sides:
            side.check_covers(frame[side.column], fitting=False)
        frame, found = join(frame, layout.sides), []
        for fit in self.fits:
            values = np.concatenate(
                [job(fit, design) for design in _designs(fit.layout, frame, codes)], axis=-1
            )
            found.append(
                values
                if self.targets is None
                else values.reshape(*values.shape[:-1], len(frame), layout.n_targets)
            )
        return found


def _designs(layout: Layout, frame: pd.DataFrame, codes: Ints) -> Iterator[Design]:
    step = max(_BLOCK_CELLS // (max(len(layout.encoder.names), 8) * layout.n_targets), 1)
    for start in range(0, len(frame) or 1, step):
        part, own = frame.iloc[start : start + step], codes[start : start + step]
        if layout.n_targets == 1:
            yield layout.design(part, own, slice(None), 0)
        else:
            yield layout.design(
                part, own, *np.divmod(np.arange(len(part) * layout.n_targets), layout.n_targets)
            )
