"""From training rows to a certified solution: estimate the ridges, choose the norm and alpha, solve."""

from dataclasses import dataclass

import pandas as pd

from convexmtl import fast, progress
from convexmtl.core.arrays import Ints
from convexmtl.core.losses import Squared
from convexmtl.core.norms import Norm
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.multilinear.folds import splits_of
from convexmtl.multilinear.layout import Layout
from convexmtl.multilinear.mixed.ridges import estimate_effects
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.search import Choice, choose
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.tolerances import Tolerances
from convexmtl.multilinear.training import Training


@dataclass(frozen=True, eq=False)
class Fit:
    """All that a fitted estimator knows but its problem. `variances` are in the problem's units."""

    layout: Layout
    solution: Solution
    norm: str | Norm
    alpha: float | None
    cv_results: pd.DataFrame
    variances: dict[str, float]
    tasks: Ints
    counts: Ints


def fit(training: Training, settings: Settings) -> tuple[Fit, Problem]:
    layout, rows = training.layout, training.rows
    tensor_features = (rows.x.shape[1] + rows.constant,) if rows.x.shape[1] else ()
    candidates = settings.candidates(layout.mode_names, (*tensor_features, *rows.task_shape))
    few = _for_tuning(training, settings)
    effects, variances = settings.effects, dict[str, float]()
    if effects is None:
        effects, variances = estimate_effects(few, settings.loss, [str(name) for name in layout.task_labels])
    problem = rows.problem(settings.loss, settings.intercept, effects)
    whole = problem if few is rows else few.problem(settings.loss, settings.intercept, effects)
    splits = splits_of(few.folds, few.counts, few.x.shape[1]) if training.splits is None else training.splits
    tolerances = Tolerances.of(few, settings.loss, sum(few.counts[held_out].sum() for _, held_out in splits))
    choice = choose(whole, few, splits, candidates, settings.form, tolerances, settings.n_jobs)
    solution = _solve(problem, choice, settings.solver, settings.tol or tolerances.final_gap)
    given, results = choice.candidate.given, choice.results
    return Fit(
        layout, solution, given, choice.alpha, results, variances, training.tasks, training.counts
    ), problem


def _for_tuning(training: Training, settings: Settings) -> Rows:
    """The rows, or pseudo-rows that give the same answers if they are far fewer."""
    rows = training.rows
    if isinstance(settings.loss, Squared) and training.splits is None:
        reduced = rows.reduced()
        if len(reduced) < len(rows) / 2:
            return reduced
    return rows


def _solve(problem: Problem, choice: Choice, solver: str, tol: float) -> Solution:
    norm, form = choice.candidate.norm, vars(choice.form)
    progress.report("solving")
    if solver == "reference":
        from convexmtl import reference  # CVXPY takes a second to import

        return reference.solve(problem, norm, **form, tol=tol)
    return fast.solve(problem, norm, **form, tol=tol, start=choice.start)
