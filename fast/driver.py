"""The one loop that owns stopping: it runs any method's steps, and decides when to ask for a certificate."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import as_integer, as_positive, as_seconds
from convexmtl.core.solution import check_weak_duality, relative_gap
from convexmtl.fast import certificate
from convexmtl.fast.certificate import Bound, DualNorm, Point, Proposal, Step
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.penalties import Form

_ROUNDING = 1e-13  # a smaller gain does not displace the point in hand, so W = 0 stays exactly 0
_FIRST_RECHECK = 32  # the iteration by which a certificate has measured the ratio of gap to error


@dataclass(frozen=True)
class Limits:
    tol: float
    max_iter: int
    deadline: float = np.inf  # on the clock of time.monotonic

    @classmethod
    def checked(cls, tol: float, max_iter: int, max_seconds: float | None) -> Limits:
        deadline = time.monotonic() + as_seconds(max_seconds)
        return cls(as_positive(tol, "tol"), as_integer(max_iter, "max_iter", least=1), deadline)

    def spent(self, n_iter: int) -> bool:
        return n_iter >= self.max_iter or time.monotonic() >= self.deadline


class Proof:
    """The best primal point and the best dual point seen so far."""

    def __init__(self, rows: GroupedRows, form: Form, point: Point, objective: float) -> None:
        """`point` has W = 0, and its `objective` is taken for F₀."""
        self.rows, self.form = rows, form
        self.point, self.objective, self._null_objective = point, objective, objective
        self.bound = Bound(0.0, np.zeros(len(rows.weights)), DualNorm(0.0))
        self.n_iter, self.method = 0, "null model"

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.bound.value, self._null_objective)

    def consider(self, proposal: Proposal) -> float:
        """Keep whichever half of the proposal is an improvement, and return the proposal's own gap."""
        objective, point = certificate.upper(self.rows, self.form, proposal.point)
        bound = certificate.lower(self.rows, self.form, proposal.theta, proposal.dual_norm)
        if objective < self.objective * (1 - _ROUNDING * (point.norm > 0)):
            self.objective, self.point = objective, point
        if bound.value > self.bound.value:
            self.bound = bound
        if self.bound.value > self.objective:
            z = self.rows.predict(self.point.scale * self.point.fibres, self.point.beta)
            terms = self.rows.weights @ (np.abs(self.bound.theta) * (self.rows.target_size + np.abs(z)))
            check_weak_duality(self.objective, self.bound.value, float(terms))
        return relative_gap(self.objective, bound.value, self._null_objective)


def drive(
    steps: Iterable[Step], proof: Proof, limits: Limits, on_check: Callable[[], object] | None = None
) -> None:
    """Run until the proof's gap is within tolerance, or a limit is reached.

    A certificate costs more than an iteration. It is taken when the step's error, times the ratio of gap to
    error at the last certificate, predicts success; and at growing intervals, in case that ratio has gone stale.
    """
    ratio, recheck = 1.0, _FIRST_RECHECK
    for step in steps:
        proof.n_iter += 1
        spent = limits.spent(proof.n_iter)
        stale = proof.n_iter >= recheck and (step.error < np.inf or on_check is not None)
        if spent or step.error * ratio <= limits.tol or stale:
            gap = proof.consider(step.propose())
            if on_check is not None:
                on_check()
            if spent or proof.gap <= limits.tol:
                return
            ratio = gap / step.error if 0 < step.error < np.inf and gap else ratio
            recheck = max(_FIRST_RECHECK, proof.n_iter * 4 // 3)
