"""The Gaussian process's solver. Those who learn its kernels build on the names here, and nothing deeper."""

from convexmtl.fast.gp.kernel_algebra import prior_variance
from convexmtl.fast.gp.left_out import leave_one_out
from convexmtl.fast.gp.operator.entries import Cells, Entries
from convexmtl.fast.gp.operator.kronecker_sum import KroneckerSum
from convexmtl.fast.gp.operator.surface import Surfaces
from convexmtl.fast.gp.preconditioners.subspace import Subspace
from convexmtl.fast.gp.spectral import Cosines, DenseBasis, Holes, SpectralSystem, spectrum, term_products
from convexmtl.fast.gp.system import System
from convexmtl.fast.gp.variance import SampledVariance

__all__ = [
    "Cells",
    "Cosines",
    "DenseBasis",
    "Entries",
    "Holes",
    "KroneckerSum",
    "SampledVariance",
    "SpectralSystem",
    "Subspace",
    "Surfaces",
    "System",
    "leave_one_out",
    "prior_variance",
    "spectrum",
    "term_products",
]
