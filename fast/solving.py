"""A checked request's way to its Solution: the methods of the plan in turn, under one proof."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial

from convexmtl.core.norms import Constraint, Form, Latent, Norm, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored, Part
from convexmtl.fast import dense, forms, methods
from convexmtl.fast.certificate import Step
from convexmtl.fast.driver import Limits, Proof, drive
from convexmtl.fast.fitting import Factorise, factoriser
from convexmtl.fast.null import null_of
from convexmtl.fast.start import at_solution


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
        simple = methods.simplest(norm, self.problem.shape)
        plan = methods.plan(self.problem, simple, method)
        null = null_of(self.problem)
        proof = null.proof(forms.implement(form, norm))
        answer = partial(_solution, proof, norm, form, limits.tol)
        for name, patience in plan:
            if proof.gap <= limits.tol or (proof.n_iter and limits.spent(proof.n_iter)):
                break
            proof.method = name
            start = answer() if proof.n_iter else start
            steps = (
                null.steps()
                if form == Constraint(0.0)
                else self._steps(name, simple, proof.form, start, limits.tol)
            )
            stage = replace(limits, max_iter=min(limits.max_iter, patience))
            drive(steps, proof, stage, None if callback is None else lambda: callback(answer()))
        return answer()

    @cached_property
    def _factorise(self) -> Factorise:
        rows = null_of(self.problem).rows
        return factoriser(rows, self._kept if rows.effects.size else 0)

    def _steps(
        self, method: str, norm: Norm, form: forms.Form, start: Solution | None, tol: float
    ) -> Iterable[Step]:
        null = null_of(self.problem)
        if method == "factored" and isinstance(norm, Latent):
            from convexmtl.fast.factored.method import Rounds  # loads scipy.sparse, which ADMM can do without

            return Rounds(null, norm, form, start, tol, self._factorise)
        begin = null.start if start is None else at_solution(null.rows, start, null.beta_from(start))
        return dense.steps(null.rows, norm, form, begin, self._factorise)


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
        lower_bound=rows.least_loss
        + min(bound.value, proof.objective),  # which it passes by rounding at most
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
