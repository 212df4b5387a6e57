"""(K / noise + I) x = b, by preconditioned conjugate gradients inside iterative refinement.

    r = b − (K / noise + I) x in float64;    d ≈ (K / noise + I)⁻¹ r by CG, in float32 if it can;    x += d

With unequal noise, K, x and b are whitened as `Entries` says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.kernels import Term
from convexmtl.fast.gp.operator.entries import Entries
from convexmtl.fast.gp.operator.kronecker_sum import KroneckerSum
from convexmtl.fast.gp.operator.plan import check_workspace, plan
from convexmtl.fast.gp.preconditioners.cholesky import MAX_FACTORED, Cholesky
from convexmtl.fast.gp.preconditioners.margins import Margins
from convexmtl.fast.gp.preconditioners.subspace import Subspace
from convexmtl.fast.gp.preconditioners.woodbury import Woodbury
from convexmtl.fast.linalg.cg import conjugate_gradients
from convexmtl.fast.linalg.threads import cores, each

MAX_ITER = 10_000
_PATIENCE = 300  # iterations before a larger preconditioner and float64 are worth their cost
_SINGLE_TOL = 2e-5  # past this, a float32 recurrence no longer tracks the true residual
_VISITS = 500  # multiply-adds that an iteration's visits to one observation cost, however narrow the kernels
_CALLS = 500_000  # multiply-adds that take as long as the Python calls of one face
_BATCH = 2**18  # numbers in the arrays of a batch of right-hand sides


@dataclass(frozen=True)
class Solved:
    x: Floats
    residuals: Floats  # ‖(K / noise + I) x − b‖ / ‖b‖ of each right-hand side, both unwhitened
    n_iter: int


class System:
    """Right-hand sides are the rows of an array. The Gaussian process's coef is x / noise, for b = y.

    `subspace` may come from a system with the same entries and similar kernels, which saves finding it.
    Otherwise finding it may cost `effort` products. A `thorough` system iterates in float64.
    """

    def __init__(
        self,
        entries: Entries,
        terms: Sequence[Term],
        noise: float,
        subspace: Subspace | None = None,
        *,
        effort: float = 16,
        thorough: bool = False,
    ) -> None:
        self.entries, self.terms, self.noise, self.thorough = entries, terms, noise, thorough
        cells, orders = entries.cells, [*plan(entries.cells, terms).values()]
        workspace = check_workspace(cells, orders)
        self.batch_size = max(1, _BATCH // max(workspace, len(entries)))
        passes = {o.face: cells.unfolding(o.rows, o.right).cost * o.width(o.right) for o in orders}
        product = sum(passes.values()) + _VISITS * len(cells) + _CALLS * len(passes)  # in multiply-adds
        self._effort = max(effort * product, 1e10 if thorough else 0)
        self.subspace = subspace

    @cached_property
    def covariance(self) -> KroneckerSum:
        """The covariance in the precision of the iterations."""
        if self._precondition.dtype == np.float64:
            return self.exact
        return KroneckerSum(self.entries, self.terms, self.noise, np.float32)

    @cached_property
    def exact(self) -> KroneckerSum:
        """The covariance in float64."""
        return KroneckerSum(self.entries, self.terms, self.noise, np.float64)

    def estimate(self, rhs: Reals, error: float, start: Reals | None = None) -> Floats:
        """x to a residual of root mean square `error`, unchecked and within limits: enough to tune by."""
        residual = rhs if start is None else rhs - self.covariance.system_times(start)
        step, _ = self._iterate(residual, np.full(len(rhs), error * math.sqrt(rhs.shape[1])), _PATIENCE)
        return step if start is None else start + step

    def solve(self, rhs: Floats, tol: float, start: Floats | None = None, max_iter: int = MAX_ITER) -> Solved:
        """x to the relative residual `tol`, by iterative refinement, or as far as that gets."""
        unwhiten = self.entries.unwhiten
        sizes = _norms(unwhiten(rhs))
        x = np.zeros_like(rhs) if start is None else np.where(sizes[:, None] > 0, start, 0)
        residual = rhs if start is None else self._residual(rhs, x)
        # CG sees the whitened residual, which need not fall in step with the plain one.
        system, n_iter, margin = self, 0, 0.9 if self.entries.roots is None else 0.3
        while ((plain := _norms(unwhiten(residual))) > tol * sizes).any() and n_iter < max_iter:
            before = _norms(residual)
            goals = tol * sizes * (before / np.where(plain > 0, plain, 1))
            budget = max_iter - n_iter if system.thorough else min(max_iter - n_iter, _PATIENCE)
            step, used = system._iterate(residual, margin * goals, budget)
            n_iter += used
            x = x + step
            residual = self._residual(rhs, x)
            if (_norms(residual) > np.maximum(before / (2 if system.thorough else 100), goals)).any():
                if system.thorough or n_iter >= max_iter:
                    break
                system = self._thorough
        return Solved(x, _norms(unwhiten(residual)) / np.where(sizes > 0, sizes, 1), n_iter)

    @cached_property
    def _precondition(self) -> Cholesky | Margins | Woodbury:
        if self.thorough and len(self.entries) <= MAX_FACTORED:
            return Cholesky(self.entries, self.terms, self.noise)
        if not self.thorough and (margins := Margins.for_terms(self.entries, self.terms, self.noise)):
            return margins
        self.subspace = self.subspace or Subspace(self.entries, self.terms, self.noise, self._effort)
        return Woodbury(self.subspace, self.terms, self.noise, double=self.thorough)

    @cached_property
    def _thorough(self) -> System:
        return System(self.entries, self.terms, self.noise, effort=100, thorough=True)

    def _residual(self, rhs: Floats, x: Floats) -> Floats:
        batches = np.split(x, range(self.batch_size, len(x), self.batch_size))
        return np.asarray(rhs - np.concatenate(each(self.exact.system_times, batches)))

    def _iterate(self, rhs: Reals, goals: Floats, max_iter: int) -> tuple[Floats, int]:
        sizes = _norms(rhs)
        sizes[sizes == 0] = 1
        floor = _SINGLE_TOL if self.covariance.dtype == np.float32 else 1e-15
        unit, goals = (rhs / sizes[:, None]).astype(self.covariance.dtype), np.maximum(goals / sizes, floor)
        times, precondition = self.covariance.system_times, self._precondition

        def run(first: int) -> tuple[Reals, int]:
            batch = slice(first, first + self.batch_size)
            return conjugate_gradients(times, precondition, unit[batch], goals[batch], max_iter)

        with cores():
            answers, counts = zip(*each(run, range(0, len(rhs), self.batch_size)), strict=True)
        return np.concatenate(answers) * sizes[:, None], max(counts)


def _norms(rows: Reals) -> Floats:
    """Euclidean norms that neither overflow nor underflow."""
    unit = float(np.abs(rows).max(initial=0.0)) or 1.0
    return np.asarray(unit * np.linalg.norm(rows / unit, axis=1), dtype=np.float64)
