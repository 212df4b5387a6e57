"""Hand-written solvers for real sizes. Each answer carries a duality gap or a residual.

`__all__` is for users. The estimators also build on the other names here, and on those of `fast.gp`. An import
contract keeps them from anything deeper.
"""

from convexmtl.core.covariance import Block as Block
from convexmtl.fast.alpha_range import alpha_max
from convexmtl.fast.alpha_range import ridge_ceiling as ridge_ceiling
from convexmtl.fast.driver import Limits as Limits
from convexmtl.fast.effects.mixed_fit import MixedFit as MixedFit
from convexmtl.fast.effects.mixed_model import MixedModel as MixedModel
from convexmtl.fast.gp.solve import solve_gp
from convexmtl.fast.linalg.cg import conjugate_gradients as conjugate_gradients
from convexmtl.fast.linalg.jit import compiled as compiled
from convexmtl.fast.linalg.subspace_iteration import leading_span as leading_span
from convexmtl.fast.linalg.threads import alone as alone
from convexmtl.fast.linalg.threads import cores as cores
from convexmtl.fast.linalg.threads import each as each
from convexmtl.fast.losses import implement as implement
from convexmtl.fast.method_choice import MAX_DENSE_ENTRIES as MAX_DENSE_ENTRIES
from convexmtl.fast.norms import dual_norm, norm_value
from convexmtl.fast.solver import Solver as Solver
from convexmtl.fast.solver import path, solve

__all__ = ["alpha_max", "dual_norm", "norm_value", "path", "solve", "solve_gp"]
