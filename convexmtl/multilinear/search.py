"""Choosing the norm and alpha by cross-validation.

All folds walk down each norm's path together, warm-started, and leave it once it has turned worse.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from convexmtl import fast, progress
from convexmtl.core.norms import Constraint, Form, Latent, Norm, Overlapped, Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.core.tensors import Factored
from convexmtl.fast.threads import cores, each
from convexmtl.multilinear.folds import Split
from convexmtl.multilinear.groups import group_ids
from convexmtl.multilinear.paths import Path, tabulate
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.scoring import Fold, Score
from convexmtl.multilinear.settings import Candidate
from convexmtl.multilinear.tolerances import Tolerances

STEP = 2**-0.5  # from one alpha to the next
MAX_STEPS = 27  # down to 1e-4 of alpha_max
ZERO = Constraint(0.0)
THREADED_CELLS = 50_000  # of x; on fewer, threads would only queue for the interpreter

Job = tuple[Fold, Norm, Form, Solution | None]
Run = Callable[[list[Job]], list[Score]]


@dataclass(frozen=True, eq=False)
class Choice:
    """`alpha` is None under a constraint. `start` is one fold's solution at this choice."""

    candidate: Candidate
    form: Form
    alpha: float | None
    start: Solution | None
    results: pd.DataFrame


def choose(
    whole: Problem,
    rows: Rows,
    splits: Sequence[Split],
    candidates: Sequence[Candidate],
    form: Form | None,
    tolerances: Tolerances,
    n_jobs: int | None,
) -> Choice:
    """The best of `candidates` for `whole`, the problem of `rows`: at `form`, or at any alpha."""
    if form is not None and len(candidates) == 1:
        return Choice(candidates[0], form, vars(form).get("alpha"), None, tabulate([], None))
    folds = [
        Fold.of(whole, rows, split, tolerances.fold_gap) for split in splits if _usable(whole, rows, split)
    ]
    if not folds:
        alphas, forms = _grid(whole, candidates[0].norm, form)
        return Choice(candidates[0], forms[0], alphas[0], None, tabulate([], None))
    weights = np.array([fold.held_out.weights.sum() for fold in folds])
    shares, cold = weights / weights.sum(), [None] * len(folds)
    paths = [Path(one, *_grid(whole, one.norm, form), shares, tolerances, cold) for one in candidates]
    with _workers(n_jobs, whole) as run:
        if form is None:  # every path starts from the same fits, with W = 0
            scores = run([(fold, candidates[0].norm, ZERO, None) for fold in folds])
            for path in paths:
                path.record(scores)
                if all(score.solution.objective <= tolerances.exact for score in scores):
                    del path.forms[1:]
        while walking := [path for path in paths if not path.finished]:
            progress.report("cross-validating", sum(len(path.losses) for path in paths))
            _advance(walking, folds, run)
    least = min(path.curve[path.best] for path in paths)
    winner = next(path for path in paths if path.curve[path.best] <= (1 + 1e-3 * tolerances.change) * least)
    best = winner.best
    return Choice(
        winner.candidate,
        winner.forms[best],
        winner.alphas[best],
        winner.best_solution,
        tabulate(paths, winner),
    )


def _advance(paths: list[Path], folds: list[Fold], run: Run) -> None:
    """Take each path one step. The latent norms go first, as they may answer for single modes too."""
    found: dict[tuple[Path, int], Score] = {}
    for latent in (True, False):
        jobs = {
            (path, k): (fold, path.candidate.norm, path.next_form, path.latest[k])
            for path in paths
            for k, fold in enumerate(folds)
            if isinstance(path.candidate.norm, Latent) == latent and (path, k) not in found
        }
        for (path, k), score in zip(jobs, run(list(jobs.values())), strict=True):
            found |= {(other, k): score for other in paths if other is path or _answers(path, score, other)}
    for path in paths:
        path.record([found[path, k] for k in range(len(folds))])


def _answers(path: Path, score: Score, other: Path) -> bool:
    """A latent answer with one component also solves that mode's own problem, at alpha times the mode's weight."""
    norm, form, wanted = path.candidate.norm, path.next_form, other.next_form
    if not (isinstance(norm, Latent) and isinstance(form, Penalty) and isinstance(wanted, Penalty)):
        return False
    used = [
        part.mode
        for part in score.solution.parts
        if isinstance(part, Factored) and part.singular_values.any()
    ]
    return (
        len(used) == 1
        and other.candidate.norm == Overlapped({used[0]: 1.0})
        and math.isclose(wanted.alpha, form.alpha * norm.mode_weights[used[0]], rel_tol=1e-6)
    )


@contextmanager
def _workers(n_jobs: int | None, whole: Problem) -> Iterator[Run]:
    """joblib's, if it is asked for. Otherwise a large problem's folds take the cores that BLAS would have had."""
    if n_jobs is not None or effective_n_jobs(None) > 1:
        with cores(), Parallel(n_jobs, prefer="threads") as parallel:
            yield lambda jobs: parallel(delayed(Fold.score)(*job) for job in jobs)
    elif len(whole.y) * math.prod(whole.shape[: whole.first_task_mode]) >= THREADED_CELLS:
        yield partial(each, lambda job: Fold.score(*job))
    else:
        with cores():
            yield lambda jobs: [Fold.score(*job) for job in jobs]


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
