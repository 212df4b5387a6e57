"""Which method solves which problem."""

import math

from convexmtl.core.arrays import Shape, describe
from convexmtl.core.errors import TooLargeError
from convexmtl.core.norms import Latent, Norm, Overlapped, Ridge
from convexmtl.core.problem import Problem
from convexmtl.fast import losses

MAX_DENSE_ENTRIES = 20_000_000
METHODS = ("auto", "admm", "factored")


def simplest(norm: Norm, shape: Shape) -> Norm:
    """The same norm with one block where one will do: a matrix has a single trace norm, whichever way it lies."""
    if isinstance(norm, Ridge) or (len(norm.mode_weights) > 1 and len(shape) > 2):
        return norm
    weights = norm.mode_weights
    mode = min(weights, key=weights.__getitem__)
    return Latent({mode: sum(weights.values()) if isinstance(norm, Overlapped) else weights[mode]})


def choose(problem: Problem, norm: Norm, method: str) -> str:
    """ "admm" or "factored", for a norm in its simplest form; or an error, before any work."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    size = math.prod(problem.shape)
    smooth = losses.implement(problem.loss, problem.y).curvature < math.inf
    factorable = smooth and isinstance(norm, Latent)
    needs = "the norm latent, scaled_latent or mode:K, and the squared, Huber or logistic loss"
    if method == "factored" and not factorable:
        raise ValueError(f"the factored method needs {needs}")
    if size > MAX_DENSE_ENTRIES and (method == "admm" or not factorable):
        raise TooLargeError(
            f"W is {describe(problem.shape)}, which is {size:,} entries, and ADMM holds at most "
            f"{MAX_DENSE_ENTRIES:,}. The factored method has no such limit; it needs {needs}"
        )
    if method != "auto":
        return method
    return "admm"
