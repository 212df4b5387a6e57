"""Choosing the norm and alpha by cross-validation.

All folds walk down each norm's path together, warm-started, and leave it once it has turned worse.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from convexmtl import fast, progress
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.norms import Constraint, Form, Norm, Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.fast.losses import implement
from convexmtl.multilinear.folds import Split
from convexmtl.multilinear.groups import group_ids
from convexmtl.multilinear.paths import Path, Yardstick, tabulate
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.settings import Candidate

TOLERANCE = 1e-3  # the gap at which a fold's fit is good enough to score
MAX_ITER = 1000
STEP = 2**-0.5  # from one alpha to the next
MAX_STEPS = 27  # down to 1e-4 of alpha_max
EXACT = 3e-6  # an objective, as a share of the variance of y, that leaves the tensor nothing to explain
ZERO = Constraint(0.0)


@dataclass(frozen=True, eq=False)
class Choice:
    """`alpha` is None under a constraint. `start` is one fold's solution at this choice."""

    candidate: Candidate
    form: Form
    alpha: float | None
    start: Solution | None
    results: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Fold:
    """The problem on a `share` of the weight, and the rows held out from it."""

    problem: Problem
    share: float
    held_out: Rows

    @classmethod
    def of(cls, whole: Problem, rows: Rows, split: Split) -> "Fold":
        kept = rows.take(split[0])
        share = kept.weights.sum() / rows.weights.sum()
        # The loss is a mean, so the same prior on the effects is a larger ridge on fewer rows.
        effects = [replace(effect, ridge=effect.ridge / share) for effect in whole.effects]
        return cls(kept.problem(whole.loss, whole.intercept, effects), share, rows.take(split[1]))

    def score(self, norm: Norm, form: Form, start: Solution | None) -> tuple[float, Solution]:
        if isinstance(form, Penalty):
            # A trace norm's alpha must match the noise in the gradient, which falls as 1 / √rows.
            form = Penalty(form.alpha / (self.share if isinstance(norm, Ridge) else math.sqrt(self.share)))
        rows, tol = self.held_out, TOLERANCE * self.held_out.fineness
        solution = fast.solve(self.problem, norm, **vars(form), tol=tol, max_iter=MAX_ITER, start=start)
        losses = implement(self.problem.loss, rows.y).value(solution.predict(rows.features, rows.tasks))
        return float(np.average(losses, weights=rows.weights)), solution


def choose(
    whole: Problem,
    rows: Rows,
    splits: Sequence[Split],
    candidates: Sequence[Candidate],
    form: Form | None,
    n_jobs: int | None,
) -> Choice:
    """The best of `candidates` for `whole`, the problem of `rows`: at `form`, or at any alpha."""
    if form is not None and len(candidates) == 1:
        return Choice(candidates[0], form, vars(form).get("alpha"), None, tabulate([], None))
    folds = [Fold.of(whole, rows, split) for split in splits if _usable(whole, rows, split)]
    if not folds:
        alphas, forms = _grid(whole, candidates[0].norm, form)
        return Choice(candidates[0], forms[0], alphas[0], None, tabulate([], None))
    variance = np.cov(rows.y, aweights=rows.weights, ddof=0).item()
    negligible = (1e-3 if whole.loss.binary else 1e-10) * variance
    yardstick = Yardstick.of([fold.held_out for fold in folds], negligible)
    one_thread = threadpool_limits(1) if effective_n_jobs(n_jobs) > 1 else nullcontext()
    with one_thread, warnings.catch_warnings(), Parallel(n_jobs, prefer="threads") as parallel:
        # A fold that stops short of its gap is still scored on what it predicts.
        warnings.simplefilter("ignore", ConvergenceWarning)
        paths = [
            Path(each, *_grid(whole, each.norm, form), yardstick, [None] * len(folds)) for each in candidates
        ]
        if form is None:  # every path starts from the same fits, with W = 0
            scores = parallel(delayed(fold.score)(candidates[0].norm, ZERO, None) for fold in folds)
            for path in paths:
                path.record(scores)
                if all(solution.objective <= EXACT * variance for _, solution in scores):
                    del path.forms[1:]
        while walking := [path for path in paths if not path.finished]:
            progress.report("cross-validating", sum(len(path.losses) for path in paths))
            scores = parallel(
                delayed(fold.score)(path.candidate.norm, path.forms[len(path.losses)], start)
                for path in walking
                for fold, start in zip(folds, path.latest, strict=True)
            )
            for index, path in enumerate(walking):
                path.record(scores[index * len(folds) : (index + 1) * len(folds)])
    least = min(path.curve[path.best] for path in paths)
    winner = next(path for path in paths if path.curve[path.best] <= (1 + 1e-6) * least)
    best = winner.best
    return Choice(
        winner.candidate,
        winner.forms[best],
        winner.alphas[best],
        winner.best_solution,
        tabulate(paths, winner),
    )


def _usable(whole: Problem, rows: Rows, split: Split) -> bool:
    """Whether a split has rows on both sides, and both classes to fit."""
    kept, held_out = split
    return len(kept) > 0 and len(held_out) > 0 and not (whole.loss.binary and np.ptp(rows.y[kept]) == 0)


def _grid(whole: Problem, norm: Norm, form: Form | None) -> tuple[list[float | None], list[Form]]:
    """The alphas of a path, and what is solved at each. A tuned path starts at W = 0."""
    if form is not None:
        return [vars(form).get("alpha")], [form]
    steps = np.arange(1, MAX_STEPS + 1)
    if isinstance(norm, Ridge):
        top = math.inf
        alphas = 30 * _largest_curvature(whole) * STEP ** (2 * steps)
    else:
        top = fast.alpha_max(whole, norm)
        alphas = top * STEP**steps
    below = alphas[alphas > 0].tolist()
    return [top or 1.0, *below], [ZERO, *map(Penalty, below)]


def _largest_curvature(problem: Problem) -> float:
    """max over tasks of Σ_i ω_i ‖x_i‖²: a ridge far above it leaves W near 0."""
    squares = 1.0 if problem.x is None else np.square(problem.x).sum(axis=1)
    return float(np.bincount(group_ids(problem.tasks), problem.row_weights * squares).max())
