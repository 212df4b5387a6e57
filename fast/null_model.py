"""The null model: the best intercept and effects with W = 0. It gives F₀, `alpha_max` and every cold start."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.fast.admm.data_prox import data_prox
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.admm.iteration import Admm
from convexmtl.fast.admm.least_squares import factoriser
from convexmtl.fast.admm.sharing import Sharing
from convexmtl.fast.admm.start import Start, at_zero
from convexmtl.fast.certificate import DualNorm, Point, Proposal, Step
from convexmtl.fast.driver import Limits, Proof, drive
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.penalties import Ball, Form

_KINKED_TOL, _MAX_ITER = 1e-4, 200


@dataclass(frozen=True)
class NullModel:
    """Shared by every solve of one problem, from any thread; never changed."""

    rows: GroupedRows
    start: Start
    objective: float  # F₀

    def proof(self, form: Form) -> Proof:
        return Proof(self.rows, form, _point(self.rows, self.start.beta), self.objective)

    def beta_from(self, earlier: Solution | None) -> Floats:
        """The earlier solution's intercept and effects if its blocks have the same shapes, else the null model's."""
        effects = self.rows.effects
        shapes = [block.shape(self.rows.shape) for block in effects.blocks]
        if earlier is None or [beta.shape for beta in earlier.effects] != shapes:
            return self.start.beta
        return effects.pack(earlier.intercept, earlier.effects)

    def steps(self) -> Iterator[Step]:
        """This model itself; then ADMM with no tensor, on a grid that holds only the tasks with rows."""
        rows, start = self.rows, self.start
        yield Step(0.0, lambda: _proposal(rows, start.beta, start.theta))
        n_tasks, fit = len(rows.cells), data_prox(rows, start, factoriser(rows))
        grid = Grid((rows.n_features, n_tasks), (n_tasks,), rows.cells)
        for error in Admm(fit, Sharing(grid, []), Ball(0.0), start.descent.ravel()):
            yield Step(error, lambda: _proposal(rows, fit.beta, fit.theta()))

    def refined(self, limits: Limits) -> NullModel:
        proof = self.proof(Ball(0.0))
        drive(self.steps(), proof, limits)
        theta = proof.bound.theta if self.rows.loss.kinked else None
        start = at_zero(self.rows, proof.point.beta, theta)
        return NullModel(self.rows.near(start.z), start, proof.objective)


def null_model(problem: Problem) -> NullModel:
    return problem.derived(_fit)


def _fit(problem: Problem) -> NullModel:
    rows, perfect = GroupedRows(problem), problem.perfect_intercept()
    beta = np.zeros(rows.effects.size)
    if problem.intercept:
        beta[0] = rows.loss.centre(rows.weights) if perfect is None else perfect
    if perfect is not None:  # iterating would leave rounding error in F₀, or chase the intercept to infinity
        return NullModel(rows, at_zero(rows, beta, np.zeros(len(rows.weights))), 0.0)
    start = at_zero(rows, beta)
    rows = rows.near(start.z)
    null = NullModel(rows, start, rows.fit(start.z, beta))
    if null.objective == 0 or not len(beta):
        return null
    # θ has half the digits of the gap, so a smooth loss goes as far as rounding in a sum over the rows allows.
    rounding = 1e-15 * max(len(start.z), 100) ** 0.5
    return null.refined(Limits(_KINKED_TOL if rows.loss.kinked else rounding, _MAX_ITER))


def _point(rows: GroupedRows, beta: Floats) -> Point:
    return Point(rows.zeros(), 0.0, beta, tuple)


def _proposal(rows: GroupedRows, beta: Floats, theta: Floats) -> Proposal:
    return Proposal(_point(rows, beta), theta, lambda _: DualNorm(0.0))
