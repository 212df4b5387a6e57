"""Judge someone else's answer from its weights alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from convexmtl import fast, reference
from convexmtl.core.arrays import as_floats, as_positive
from convexmtl.core.norms import Norm, Penalty, Ridge, as_form
from convexmtl.core.problem import Problem
from convexmtl.reference.certificate import gap
from convexmtl.reference.formulation import norm_for
from convexmtl.reference.refit import least_fit
from convexmtl.reference.rescaling import Rescaling

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Verdict:
    """`objective` is at most `objective − lower_bound` above the optimum; `gap` is that, made relative.

    `violation` is how far ‖W‖ exceeds the radius. Outside the constraint a small gap means nothing.
    """

    objective: float
    lower_bound: float
    gap: float
    violation: float
    passed: bool

    def __str__(self) -> str:
        return (
            f"objective    {self.objective:.10g}\n"
            f"lower bound  {self.lower_bound:.10g}\n"
            f"gap          {self.gap:.2g}\n"
            f"violation    {self.violation:.2g}\n"
            f"verdict      {'pass' if self.passed else 'FAIL'}"
        )


def judge(
    problem: Problem,
    weights: ArrayLike,
    norm: str | Norm = "scaled_latent",
    *,
    alpha: float | None = None,
    radius: float | None = None,
    tol: float = TOLERANCE,
) -> Verdict:
    """How far from optimal `weights` is, given the best intercept and effects for it.

    It passes if the gap is at most `tol`, and ‖W‖ exceeds the radius by at most the share `tol`. The lower
    bound is the fast solver's dual point, checked by `reference.certify`.
    """
    norm, form, tol = norm_for(problem, norm), as_form(alpha, radius), as_positive(tol, "tol")
    tensor = as_floats(weights, "weights")
    if tensor.shape != problem.shape:
        raise ValueError(f"weights must have shape {problem.shape}, not {tensor.shape}")
    ours = fast.solve(problem, norm, alpha=alpha, radius=radius, tol=min(tol / 10, 1e-6))
    lower = reference.certify(problem, ours).lower_bound

    largest = float(np.abs(tensor).max()) or 1.0
    size = largest * fast.norm_value(tensor / largest, norm)
    with np.errstate(over="ignore"):  # the weights of a solver that has diverged
        objective = least_fit(problem, tensor)
    if isinstance(form, Penalty):
        objective += form.alpha * (size * size / 2 if isinstance(norm, Ridge) else size)
        violation, allowed = 0.0, 0.0
    else:
        # No share of a radius of 0 would leave room for rounding.
        violation, allowed = max(size - form.radius, 0.0), tol * (form.radius or Rescaling(problem).weights)
    found = gap(problem, objective, lower)
    return Verdict(objective, lower, found, violation, found <= tol and violation <= allowed)
