"""Exact CVXPY formulations: the ground truth."""

from convexmtl.reference.certificate import Certificate as Certificate
from convexmtl.reference.certificate import certify as certify
from convexmtl.reference.evaluation import dual_norm as dual_norm
from convexmtl.reference.evaluation import norm_value as norm_value
from convexmtl.reference.formulation import Formulation as Formulation
from convexmtl.reference.formulation import formulate as formulate
from convexmtl.reference.gaussian_process import log_marginal_likelihood as log_marginal_likelihood
from convexmtl.reference.gaussian_process import solve_gp as solve_gp
from convexmtl.reference.solver import alpha_max as alpha_max
from convexmtl.reference.solver import path as path
from convexmtl.reference.solver import solve as solve
