"""The leading factors of the low-rank part that predicts."""

from convexmtl.core.tensors import Factors
from convexmtl.multilinear.model import Fit


def leading_factors(fit: Fit) -> tuple[Factors, ...]:
    """One for each mode of W."""
    return fit.tuned.solution.factors
