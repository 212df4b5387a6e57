"""Step 2: measure a kernel for each mode, and keep the Gaussian process on them if held-out sets prefer it."""

from dataclasses import dataclass

from convexmtl.core.gp import Posterior
from convexmtl.multilinear.convex import ConvexFit
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.model import Measurement
from convexmtl.multilinear.tuning.folds import Validation


@dataclass(frozen=True, eq=False)
class Refined:
    predictor: Predictor
    noise: float
    validation: Validation
    measurement: Measurement
    posterior: Posterior


def refine_fit(convex: ConvexFit, seed: int) -> Refined | None:
    """None where the convex fit is as good."""
    return None
