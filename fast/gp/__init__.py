"""The Gaussian process's solver. Those who learn its kernels build on the names here, and nothing deeper."""

from convexmtl.fast.gp.operator.covariance import Covariance
from convexmtl.fast.gp.operator.entries import Cells, Entries
from convexmtl.fast.gp.operator.surface import Surfaces
from convexmtl.fast.gp.preconditioners.subspace import Subspace, leading_span
from convexmtl.fast.gp.system import System
from convexmtl.fast.gp.variance import SampledVariance

__all__ = [
    "Cells",
    "Covariance",
    "Entries",
    "SampledVariance",
    "Subspace",
    "Surfaces",
    "System",
    "leading_span",
]
