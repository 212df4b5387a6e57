"""Hand-written solvers for real sizes. Each answer carries a duality gap or a residual."""

from convexmtl.fast.api import path, solve
from convexmtl.fast.gp.solve import solve_gp
from convexmtl.fast.norms import dual_norm, norm_value
from convexmtl.fast.threshold import alpha_max

__all__ = ["alpha_max", "dual_norm", "norm_value", "path", "solve", "solve_gp"]
