"""Solve with CVXPY, and keep tightening until the returned point proves its own gap."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import cvxpy as cp
import numpy as np

from convexmtl.core.arrays import Floats, as_positive, as_seconds
from convexmtl.core.coefficients import Coefficients
from convexmtl.core.errors import ConvergenceWarning, warn
from convexmtl.core.norms import Constraint, Form, Norm
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored, Part
from convexmtl.reference import primal
from convexmtl.reference.certificate import gap
from convexmtl.reference.conic import Program, attempts, check_program
from convexmtl.reference.dual import Bound, lower_bound
from convexmtl.reference.formulation import formulate
from convexmtl.reference.norms import implement_norm
from convexmtl.reference.rescaling import Rescaling

_MAX_LEVEL = 1e12  # of the unit problem: more breaks the conic solvers. The proof uses the true level


class ConicSolver:
    """One problem and norm, formulated once, for any number of alphas or of radii."""

    def __init__(self, problem: Problem, norm: Norm, form: Form, solver: str, max_size: float) -> None:
        own = implement_norm(norm, problem.shape)
        check_program(own, max_size, problem)
        tries = attempts(solver, own.cone_sides(), max_size)
        self.problem, self.norm, self.units = problem, norm, Rescaling(problem)
        self.model = formulate(self.units.problem, norm, **asdict(form), max_size=max_size)
        # Each row's loss, and so its multiplier, is then of size 1.
        self.gain = len(problem.y) / (primal.loss_at(self.units.problem, 0.0) or 1.0)
        self.program = Program(self.gain * self.model.objective, self.model.constraints, tries)

    def solve(self, form: Form, tol: float, max_seconds: float | None = None) -> Solution:
        """The best point and the best bound over all attempts, which may come from different solvers."""
        problem, tol, n_iter, method = self.problem, as_positive(tol, "tol"), 0, "cvxpy"
        seconds = as_seconds(max_seconds)
        value = partial(primal.objective, problem, norm=self.norm, form=form)
        # W = 0 and θ = 0 are feasible in every problem, and optimal where F₀ is 0.
        perfect = problem.perfect_intercept()
        point = self._point(0.0, perfect or 0.0, [np.zeros(e.shape(problem.shape)) for e in problem.effects])
        bound = Bound(primal.least_loss(problem), Dual(np.zeros(len(problem.y))), False)
        found = float(perfect is None)
        self.model.level.value = min(self.units.level(self.norm, form), _MAX_LEVEL)
        for solver, count in self.program.answers(seconds) if found else ():
            n_iter, method = n_iter + count, f"cvxpy/{solver}"
            point = min(point, *self._points(form), key=value)
            proposed = lower_bound(problem, self.norm, form, self._dual())
            bound = max(bound, proposed, key=lambda each: each.value)
            bound.check(problem, value(point))
            if (found := gap(problem, value(point), bound.value)) <= tol:
                break
        if found > tol:
            limit = "" if max_seconds is None else f", with max_seconds={max_seconds:g}"
            message = f"the conic solvers reached a gap of {found:.2g}, short of tol={tol:g}{limit}"
            warn(message, ConvergenceWarning)
        return Solution(
            **vars(point),
            norm=self.norm,
            form=form,
            dual=bound.dual,
            objective=value(point),
            lower_bound=bound.value,
            gap=found,
            converged=found <= tol,
            n_iter=n_iter,
            method=method.lower(),
        )

    def _points(self, form: Form) -> Iterator[Coefficients]:
        """Feasible points from the solver's answer, which only ever approaches W = 0 or the radius."""
        units, model = self.units, self.model
        intercept = units.origin + units.y * float(_value(model.intercept))
        effects = [unit * _value(beta) for unit, beta in zip(units.effects, model.effects, strict=True)]
        size = primal.norm_at(self._point(units.weights, intercept, effects), self.norm)
        reach = 1.0
        if isinstance(form, Constraint) and size > 0:
            reach = min(form.radius, _MAX_LEVEL * units.weights) / size
        yield self._point(0.0, intercept, effects)
        yield self._point(min(reach, 1.0) * units.weights, intercept, effects)
        if self.problem.loss.binary:  # the loss of separable classes falls all the way out to the radius
            yield self._point(reach * units.weights, reach * intercept, effects)

    def _point(self, scale: float, intercept: float, effects: list[Floats]) -> Coefficients:
        """With the solver's W times `scale`."""
        return Coefficients(
            shape=self.problem.shape,
            task_shape=self.problem.task_shape,
            parts=self._parts(scale),
            intercept=intercept,
            effect_blocks=self.problem.effects,
            effects=tuple(effects),
            n_bases=self.problem.n_bases,
        )

    def _parts(self, scale: float) -> tuple[Part, ...]:
        def read(tensor: cp.Expression) -> Floats:
            return scale * _value(tensor) if scale else np.zeros(self.problem.shape)

        if self.model.components:
            return tuple(Factored.from_array(read(part), k) for k, part in self.model.components.items())
        return (Dense(read(self.model.weights)),)

    def _dual(self) -> Dual:
        """The multipliers in the original units: ω θ for the rows, and G^k for each copy of W."""
        omega, unit = self.problem.row_weights, self.units.objective / self.gain
        rows = np.reshape(self.model.rows.dual_value, -1) * unit / self.units.y
        split = {
            mode: np.reshape(copy.dual_value, self.problem.shape) * unit / self.units.weights
            for mode, copy in self.model.copies.items()
        }
        theta = np.divide(rows, omega, out=np.zeros(len(omega)), where=omega > 0)
        return Dual(theta, split if len(split) > 1 else None)


def _value(expression: cp.Expression) -> Floats:
    return np.asarray(expression.value, dtype=float)
