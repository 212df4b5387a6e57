"""`solve` and warm-started paths: each runs the chosen methods in turn, under one proof."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from convexmtl.core.errors import ConvergenceWarning, warn
from convexmtl.core.norms import Form, Latent, Norm, Ridge, as_form, as_forms, as_norm
from convexmtl.core.problem import Problem, as_problem
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored, Part
from convexmtl.fast import penalties
from convexmtl.fast.admm.least_squares import Factorise, factoriser
from convexmtl.fast.admm.proposals import admm_steps
from convexmtl.fast.admm.start import at_solution
from convexmtl.fast.alpha_range import alpha_max, ridge_ceiling
from convexmtl.fast.certificate import Step
from convexmtl.fast.driver import Limits, Proof, drive
from convexmtl.fast.factored.burer_monteiro import BurerMonteiro
from convexmtl.fast.factored.rank_growth import MAX_FACTOR_ENTRIES
from convexmtl.fast.method_choice import plan, simplest
from convexmtl.fast.null_model import null_model


def solve(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alpha: float | None = None,
    radius: float | None = None,
    tol: float = 1e-6,
    start: Solution | None = None,
    max_iter: int = 50_000,
    max_seconds: float | None = None,
    callback: Callable[[Solution], object] | None = None,
    method: str = "auto",
) -> Solution:
    """Minimise F + alpha ‖W‖, or F subject to ‖W‖ ≤ radius, to a relative duality gap of `tol`.

    `start` is an earlier solution with the same shape. `callback` gets the best Solution so far whenever the
    gap is measured. `method` is "admm", "factored", or "auto" to choose by size and sparsity. If `max_iter` or
    `max_seconds` comes first, the answer has `converged=False`, and a ConvergenceWarning states its gap.
    """
    forms = [as_form(alpha, radius)]
    return _in_turn(problem, norm, forms, start, (tol, max_iter, max_seconds), callback, method)[0]


def path(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alphas: Iterable[float] | None = None,
    radii: Iterable[float] | None = None,
    n_alphas: int = 20,
    tol: float = 1e-6,
    start: Solution | None = None,
    max_iter: int = 50_000,
    max_seconds: float | None = None,
    callback: Callable[[Solution], object] | None = None,
    method: str = "auto",
) -> list[Solution]:
    """One Solution for each of `alphas` or `radii`, in the order given, each started from the one before.

    With neither, `n_alphas` values fall geometrically from `alpha_max` to a thousandth of it.
    The limits hold for each solve.
    """
    forms = as_forms(alphas, radii, n_alphas, lambda: _top(problem, norm))
    return _in_turn(problem, norm, forms, start, (tol, max_iter, max_seconds), callback, method)


def _in_turn(
    problem: Problem,
    norm: str | Norm,
    forms: list[Form],
    start: Solution | None,
    limits: tuple[float, int, float | None],
    callback: Callable[[Solution], object] | None,
    method: str,
) -> list[Solution]:
    norm = as_norm(norm, as_problem(problem).shape)
    _check_start(start, problem)
    solver, solutions = Solver(problem, kept=1), []
    for form in forms:
        checked = Limits.checked(*limits)
        start = solver(norm, form, checked, start, callback, method)
        if not start.converged:
            warn(_why_stopped(start, checked), ConvergenceWarning)
        solutions.append(start)
    return solutions


def _why_stopped(solution: Solution, limits: Limits) -> str:
    where = f"after {solution.n_iter} iterations, with gap {solution.gap:.2e} above tol {limits.tol:g}"
    if limits.spent(solution.n_iter):
        return f"reached {'max_iter' if solution.n_iter >= limits.max_iter else 'max_seconds'} {where}"
    return (
        f"stopped {where}: the answer is not of low rank, and its factors would pass the limit of "
        f"{MAX_FACTOR_ENTRIES:,} numbers. A larger alpha or a smaller radius gives a lower rank"
    )


def _check_start(start: Solution | None, problem: Problem) -> None:
    if start is not None and not isinstance(start, Solution):
        raise TypeError(f"start must be a Solution, not {type(start).__name__}")
    if start is not None and (start.shape, start.task_shape) != (problem.shape, problem.task_shape):
        raise ValueError(f"start has W of shape {start.shape}, but this problem's is {problem.shape}")


def _top(problem: Problem, norm: str | Norm) -> float:
    top = alpha_max(problem, norm)
    return ridge_ceiling(problem) if top == np.inf else top


class Solver:
    """Solves of one problem, from any thread. They share the last `kept` factorisations, and never warn."""

    def __init__(self, problem: Problem, kept: int) -> None:
        self.problem, self._kept = problem, kept

    def __reduce__(self) -> tuple[type, tuple[Problem, int]]:
        return Solver, (self.problem, self._kept)

    def __call__(
        self,
        norm: Norm,
        form: Form,
        limits: Limits,
        start: Solution | None,
        callback: Callable[[Solution], object] | None = None,
        method: str = "auto",
    ) -> Solution:
        simple = simplest(norm, self.problem.shape)
        methods = plan(self.problem, simple, method)
        null = null_model(self.problem)
        proof = null.proof(penalties.implement(form, norm))
        answer = partial(_solution, proof, norm, form, limits.tol)
        for name, patience in methods:
            if proof.gap <= limits.tol or (proof.n_iter and limits.spent(proof.n_iter)):
                break
            proof.method = name
            start = answer() if proof.n_iter else start
            steps = self._steps(name, simple, proof.form, start, limits.tol)
            stage = replace(limits, max_iter=min(limits.max_iter, patience))
            drive(steps, proof, stage, None if callback is None else lambda: callback(answer()))
        return answer()

    @cached_property
    def _factorise(self) -> Factorise:
        rows = null_model(self.problem).rows
        return factoriser(rows, self._kept if rows.effects.size else 0)

    def _steps(
        self, method: str, norm: Norm, form: penalties.Form, start: Solution | None, tol: float
    ) -> Iterable[Step]:
        null = null_model(self.problem)
        if isinstance(form, penalties.Ball) and form.radius == 0:
            return null.steps()
        if method == "factored" and isinstance(norm, Latent):
            return BurerMonteiro(null, norm, form, start, tol, self._factorise)
        begin = null.start if start is None else at_solution(null.rows, start, null.beta_from(start))
        return admm_steps(null.rows, norm, form, begin, self._factorise, tol)


def _solution(proof: Proof, norm: Norm, form: Form, tol: float) -> Solution:
    rows, point, bound = proof.rows, proof.point, proof.bound
    intercept, effects = rows.effects.unpack(point.beta)
    parts = tuple(_scaled(part, point.scale) for part in point.parts())
    split = bound.dual_norm.split
    return Solution(
        norm=norm,
        form=form,
        shape=rows.shape,
        task_shape=rows.task_shape,
        parts=parts or (Factored.zero(rows.shape, 0 if isinstance(norm, Ridge) else min(norm.mode_weights)),),
        intercept=intercept,
        effect_blocks=rows.effects.blocks,
        effects=effects,
        n_bases=rows.n_bases,
        dual=Dual(
            rows.in_given_order(bound.scale * bound.theta),
            None if split is None else {mode: bound.scale * share for mode, share in split().items()},
        ),
        objective=rows.least_loss + proof.objective,
        lower_bound=rows.least_loss + min(bound.value, proof.objective),  # any excess is rounding
        gap=proof.gap,
        converged=proof.gap <= tol,
        n_iter=proof.n_iter,
        method=proof.method,
        failure_probability=bound.dual_norm.failure_probability,
    )


def _scaled(part: Part, scale: float) -> Part:
    if isinstance(part, Dense):
        return Dense(scale * part.array)
    return replace(part, singular_values=scale * part.singular_values)
