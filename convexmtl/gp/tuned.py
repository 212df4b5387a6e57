"""What each way of choosing kernels hands to the estimator."""

from dataclasses import dataclass

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import SampledVariance, System
from convexmtl.gp.observations import Observations


@dataclass(frozen=True)
class Tuned:
    """All in the units of standardised y."""

    terms: list[Term]
    noise: float
    variances: list[tuple[str, str, float]]  # row kernel, column kernel, and that term's prior variance
    history: list[float]  # the held-out root mean squared error after each round, from round 0
    n_rounds: int
    bandwidths: dict[str, float]
    start: Floats  # y − f, nearly


def predictive_variance(system: System, test: Observations) -> float:
    """The model's mean variance for the held-out observations. Few samples do, as it averages over them."""
    variance = SampledVariance(system, 4 if len(test) > 1_000 else 12, rough=True)
    return system.noise + float(variance((test.rows, test.cols)).mean())
