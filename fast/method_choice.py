"""Which method solves which problem."""

import math
import sys

from convexmtl.core.arrays import Shape, describe
from convexmtl.core.errors import TooLargeError
from convexmtl.core.norms import Latent, Norm, Overlapped, Ridge
from convexmtl.core.problem import Problem
from convexmtl.fast import losses

MAX_DENSE_ENTRIES = 20_000_000
_SPARSE_FROM = 100_000  # entries of W
_SPARSE_ENTRIES, _SPARSE_ROWS = 0.25, 1.0  # for each task, in completion and in regression
_PATIENCE = 1_000
METHODS = ("auto", "admm", "factored")


def simplest(norm: Norm, shape: Shape) -> Norm:
    """The same norm with one block where one will do: a matrix has a single trace norm, whichever way it lies."""
    if isinstance(norm, Ridge) or (len(norm.mode_weights) > 1 and len(shape) > 2):
        return norm
    weights = norm.mode_weights
    mode = min(weights, key=weights.__getitem__)
    return Latent({mode: sum(weights.values()) if isinstance(norm, Overlapped) else weights[mode]})


def is_sparse(problem: Problem) -> bool:
    """Whether W is too large to hold, or is large and many of its tasks have no rows."""
    size, filled = math.prod(problem.shape), len(problem.y) / math.prod(problem.task_shape)
    few = _SPARSE_ENTRIES if problem.x is None else _SPARSE_ROWS
    return size > MAX_DENSE_ENTRIES or (size >= _SPARSE_FROM and filled < few)


def plan(problem: Problem, norm: Norm, method: str) -> list[tuple[str, int]]:
    """The methods to run, each with the iteration at which it hands over; or an error, before any work.

    The factored method is far quicker on sparse data, but ADMM is the surer when that is ill-conditioned.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    size = math.prod(problem.shape)
    smooth = not losses.implement(problem.loss, problem.y).kinked
    factorable = smooth and isinstance(norm, Latent)
    needs = (
        "the norm latent, scaled_latent or mode:K, and a smooth loss such as the squared, Huber or logistic"
    )
    if method == "factored" and not factorable:
        raise ValueError(f"the factored method needs {needs}")
    if size > MAX_DENSE_ENTRIES and (method == "admm" or not factorable):
        raise TooLargeError(
            f"W is {describe(problem.shape)}, which is {size:,} entries, and ADMM holds at most "
            f"{MAX_DENSE_ENTRIES:,}. The factored method has no such limit; it needs {needs}"
        )
    if method != "auto":
        return [(method, sys.maxsize)]
    if size > MAX_DENSE_ENTRIES:
        return [("factored", sys.maxsize)]
    first = [("factored", _PATIENCE)] if factorable and is_sparse(problem) else []
    return [*first, ("admm", sys.maxsize)]
