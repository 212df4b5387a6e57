"""What each way of choosing kernels hands to the estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import SampledVariance, System
from convexmtl.gp.observations import Observations
from convexmtl.intervals import Calibration

_SOLVED_ROWS = 400_000  # rows × draws that a variance for calibration may cost
_DRAWS = (2, 16)  # least and most. Where rows are many, f is a small part of the variance


@dataclass(frozen=True)
class TunedKernels:
    """All in the units of standardised y."""

    terms: list[Term]
    noise: float
    variances: dict[tuple[str, ...], float]  # each term's prior variance, by the names of its kernels
    history: Sequence[float]  # the held-out root mean squared error after each round, from round 0
    n_rounds: int
    residuals: Floats  # y − f, nearly
    calibrations: dict[str | int, Calibration]  # as in `GPModel`
    bandwidths: dict[str, float] = field(default_factory=dict)
    noise_factors: dict[int, Floats] = field(default_factory=dict)


def standardised_errors(system: System, test: Observations, errors: Floats, precisions: Floats) -> Floats:
    """Held-out errors over the deviations that the model states for them."""
    draws = int(np.clip(_SOLVED_ROWS // len(system.entries), *_DRAWS))
    of_f = SampledVariance(system, draws, rough=True)(test.levels)
    variances = of_f + system.noise / precisions
    # Sampling error in a variance raises the mean of its inverse; this undoes that to second order.
    return np.asarray(errors / np.sqrt(variances + 2 / draws * of_f**2 / variances))


def calibrated(z: Floats) -> tuple[float, Calibration]:
    """The multiple of the covariance that gives z a mean square of 1, and the shape that z then has."""
    found = Calibration.of(z)
    return found.scale**2, Calibration(1.0, found.grid / found.scale)
