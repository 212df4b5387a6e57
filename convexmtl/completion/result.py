"""What a model predicts, and what `completion_of` reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats

type Mask = NDArray[np.bool_]

LEVEL = 0.9  # of the interval mean ± REACH × std, to which error bars are calibrated
REACH = NormalDist().inv_cdf((1 + LEVEL) / 2)
_BATCHES = 30


class Prediction(NamedTuple):
    """In the data's units, at the entries of some mask in C order. `residual` is that of the solve behind it."""

    mean: Floats
    std: Floats
    residual: float = 0.0


class Finished(NamedTuple):
    held_out: Prediction
    holes: Prediction


@dataclass(frozen=True, eq=False)
class FillingTrial:
    """A model fitted without the held-out entries, and its `mean` there. `finish` is only called if it is chosen."""

    name: str
    mean: Floats
    finish: Callable[[], Finished]
    choices: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class HeldOutEntries:
    """The entries that were hidden, in the shape that `kind` names, to choose the models and scale the error bars.

    `baseline` is the mean of the entry's column or level, and `unit` the deviation in which errors are counted.
    """

    kind: str
    truth: Floats
    predicted: Floats
    std: Floats
    baseline: Floats
    unit: Floats

    @property
    def error(self) -> float:
        return rms((self.predicted - self.truth) / self.unit)

    @property
    def baseline_error(self) -> float:
        return rms((self.baseline - self.truth) / self.unit)

    @property
    def coverage(self) -> float:
        """Of the 90 % intervals. They were scaled on these same entries."""
        return float(np.mean(np.abs(self.predicted - self.truth) <= REACH * self.std))


@dataclass(frozen=True, eq=False)
class Completion:
    """`std` is 0 where a value was observed. `residual` is the largest relative residual of the last solves.

    A convex fit has NaN there, and its gap among the `choices`. `held_out` is None for it, and if nothing is
    missing, or too little is observed to spare any.
    """

    filled: Floats
    std: Floats
    missing: Mask
    choices: dict[str, str] = field(default_factory=dict)
    residual: float = 0.0
    held_out: HeldOutEntries | None = None


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def standard_error(terms: Floats) -> float:
    """Of their sum, by batch means: neighbouring entries err together."""
    batches = np.add.reduceat(terms - terms.mean(), np.arange(0, len(terms), -(-len(terms) // _BATCHES)))
    return float(np.linalg.norm(batches))
