"""Solve with CVXPY, and keep tightening until the returned point proves its own gap."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace

import cvxpy as cp
import numpy as np

from convexmtl.core.arrays import Floats, as_positive
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.norms import Form, Norm
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored, Part
from convexmtl.reference import primal
from convexmtl.reference.certificate import gap
from convexmtl.reference.conic import Program, attempts, check_program
from convexmtl.reference.dual import lower_bound
from convexmtl.reference.formulation import formulate
from convexmtl.reference.losses import implement
from convexmtl.reference.norms import implement_norm
from convexmtl.reference.units import Units

_MAX_LEVEL = 1e12  # of the unit problem: more breaks the conic solvers. The proof uses the true level


class Solver:
    """One problem and norm, formulated once, for any number of alphas or of radii."""

    def __init__(self, problem: Problem, norm: Norm, form: Form, solver: str, max_size: float) -> None:
        own = implement_norm(norm, problem.shape)
        check_program(own, max_size, problem)
        tries = attempts(solver, own.cone_sides(), max_size)
        self.problem, self.norm, self.units = problem, norm, Units(problem)
        self.model = formulate(self.units.problem, norm, **asdict(form), max_size=max_size)
        # Each row's loss, and so its multiplier, is then of size 1.
        self.gain = len(problem.y) / (primal.loss_at(self.units.problem, 0.0) or 1.0)
        self.program = Program(self.gain * self.model.objective, self.model.constraints, tries)

    def solve(self, form: Form, tol: float) -> Solution:
        """The best point and the best bound over all attempts, which may come from different solvers."""
        tol, best = as_positive(tol, "tol"), self._origin(form)
        self.model.level.value = min(self.units.level(self.norm, form), _MAX_LEVEL)
        for solver, n_iter in () if best.gap == 0 else self.program.answers():
            point = min(best, *self._points(best), key=lambda point: point.objective)
            best = replace(point, n_iter=best.n_iter + n_iter, method=f"cvxpy/{solver.lower()}")
            bound = lower_bound(self.problem, self.norm, form, self._dual())
            if bound.value > best.lower_bound:
                best = replace(best, dual=bound.dual, lower_bound=bound.value)
            best = replace(best, gap=gap(self.problem, best.objective, best.lower_bound))
            if best.gap <= tol:
                break
        if best.gap > tol:
            message = f"the conic solvers reached a gap of {best.gap:.2g}, short of tol={tol:g}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return replace(best, converged=best.gap <= tol)

    def _origin(self, form: Form) -> Solution:
        """W = 0 and θ = 0, which are feasible in every problem, and optimal where F₀ is 0."""
        problem, trivial = self.problem, primal.is_trivial(self.problem)
        target = problem.y[problem.row_weights.argmax()]
        point = Solution(
            norm=self.norm,
            form=form,
            shape=problem.shape,
            task_shape=problem.task_shape,
            parts=self._parts(0.0),
            intercept=implement(problem.loss).best(float(target)) if trivial and problem.intercept else 0.0,
            effect_blocks=problem.effects,
            effects=tuple(np.zeros(effect.shape(problem.shape)) for effect in problem.effects),
            dual=Dual(np.zeros(len(problem.y))),
            objective=math.inf,
            lower_bound=0.0,
            gap=0.0 if trivial else 1.0,
            converged=False,
            n_iter=0,
            method="cvxpy",
        )
        return replace(point, objective=primal.objective(problem, point))

    def _points(self, best: Solution) -> Iterator[Solution]:
        """Feasible points from the solver's answer, which only ever approaches W = 0 or the radius."""
        units, model = self.units, self.model
        intercept = units.origin + units.y * float(_value(model.intercept))
        effects = tuple(unit * _value(beta) for unit, beta in zip(units.effects, model.effects, strict=True))
        size = primal.norm_at(replace(best, parts=self._parts(units.weights)))
        radius = None if best.radius is None else min(best.radius, _MAX_LEVEL * units.weights)
        reach = radius / size if radius is not None and size > 0 else 1.0
        # The last serves separable classes, whose loss falls all the way out to the radius.
        for of_weights, of_intercept in ((0.0, 1.0), (min(reach, 1.0), 1.0), (reach, reach)):
            parts = self._parts(of_weights * units.weights)
            point = replace(best, parts=parts, intercept=of_intercept * intercept, effects=effects)
            yield replace(point, objective=primal.objective(self.problem, point))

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
