"""`solve`, and warm-started paths."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypedDict, Unpack

import numpy as np

from convexmtl.core.arrays import as_integer
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.norms import Form, Latent, Norm, Ridge, as_form, as_norm
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored, Part
from convexmtl.fast import dense, forms, methods
from convexmtl.fast.certificate import Step
from convexmtl.fast.driver import Limits, Proof, drive
from convexmtl.fast.null import Null, null_of
from convexmtl.fast.start import at_solution
from convexmtl.fast.threshold import alpha_max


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
    limits, form = Limits.checked(tol, max_iter, max_seconds), as_form(alpha, radius)
    norm = as_norm(norm, methods.checked(problem).shape)
    _check_start(start, problem)
    simple = methods.simplest(norm, problem.shape)
    plan = methods.plan(problem, simple, method)
    null = null_of(problem)
    proof = null.proof(forms.implement(form, norm))
    answer = partial(_solution, proof, norm, form, tol)
    for name, patience in plan:
        if proof.gap <= tol or (proof.n_iter and limits.spent(proof.n_iter)):
            break
        proof.method = name
        start = answer() if proof.n_iter else start
        steps = null.steps() if radius == 0 else _steps(name, null, simple, proof.form, start, tol)
        stage = replace(limits, max_iter=min(max_iter, patience))
        drive(steps, proof, stage, None if callback is None else lambda: callback(answer()))
    if proof.gap > tol:
        limit = "max_iter" if proof.n_iter >= max_iter else "max_seconds"
        message = (
            f"reached {limit} after {proof.n_iter} iterations, with gap {proof.gap:.2e} above tol {tol:g}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return answer()


class PathOptions(TypedDict, total=False):
    tol: float
    max_iter: int
    max_seconds: float | None
    callback: Callable[[Solution], object] | None
    method: str


def path(
    problem: Problem,
    norm: str | Norm = "scaled_latent",
    *,
    alphas: Iterable[float] | None = None,
    radii: Iterable[float] | None = None,
    n_alphas: int = 20,
    start: Solution | None = None,
    **options: Unpack[PathOptions],
) -> list[Solution]:
    """One Solution for each of `alphas` or `radii`, in the order given, each started from the one before.

    With neither, `n_alphas` values fall geometrically from `alpha_max` to a thousandth of it.
    """
    if radii is None:
        if alphas is None:
            alphas = _default_alphas(problem, norm, as_integer(n_alphas, "n_alphas", least=1))
        settings: list[tuple[float | None, float | None]] = [(alpha, None) for alpha in alphas]
    elif alphas is None:
        settings = [(None, radius) for radius in radii]
    else:
        raise ValueError("give alphas or radii, not both")
    for alpha, radius in settings:
        as_form(alpha, radius)
    solutions = []
    for alpha, radius in settings:
        start = solve(problem, norm, alpha=alpha, radius=radius, start=start, **options)
        solutions.append(start)
    return solutions


def _check_start(start: Solution | None, problem: Problem) -> None:
    if start is not None and not isinstance(start, Solution):
        raise TypeError(f"start must be a Solution, not {type(start).__name__}")
    if start is not None and (start.shape, start.task_shape) != (problem.shape, problem.task_shape):
        raise ValueError(f"start has W of shape {start.shape}, but this problem's is {problem.shape}")


def _steps(
    method: str, null: Null, norm: Norm, form: forms.Form, start: Solution | None, tol: float
) -> Iterable[Step]:
    if method == "factored" and isinstance(norm, Latent):
        from convexmtl.fast.factored.method import Rounds  # loads scipy.sparse, which ADMM can do without

        return Rounds(null, norm, form, start, tol)
    begin = null.start if start is None else at_solution(null.rows, start, null.beta_from(start))
    return dense.steps(null.rows, norm, form, begin)


def _default_alphas(problem: Problem, norm: str | Norm, count: int) -> list[float]:
    top = alpha_max(problem, norm)
    if top == np.inf:  # ridge: start where it outweighs the loss's curvature
        top = 30 * float(null_of(problem).rows.curvatures.sum(axis=1).max())
    return list((top or 1.0) * np.geomspace(1, 1e-3, count))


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
        dual=Dual(
            rows.in_given_order(bound.scale * bound.theta),
            None if split is None else {mode: bound.scale * share for mode, share in split().items()},
        ),
        objective=proof.objective,
        lower_bound=min(bound.value, proof.objective),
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
