"""Choosing the norm and alpha by cross-validation.

All folds walk down each norm's path together, warm-started, and leave it once it has turned worse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from convexmtl import progress
from convexmtl.core.losses import Loss
from convexmtl.core.norms import Form, Latent, Norm, Overlapped, Penalty
from convexmtl.core.problem import Problem
from convexmtl.core.tensors import Factored
from convexmtl.fast import alpha_max, implement
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.posing import Pose, loss_rows
from convexmtl.multilinear.settings import MOST_DENSE, Candidate
from convexmtl.multilinear.tuning.folds import Split
from convexmtl.multilinear.tuning.paths import RESULT_TYPES, ROUGH, ZERO, Path, steps_down, tabulate
from convexmtl.multilinear.tuning.scoring import Fold, Run, Score, workers
from convexmtl.multilinear.tuning.tolerances import Tolerances

NOISE_EDGE = 0.9  # of the alpha at which noise enters: where the start of a large refinement stops


@dataclass(frozen=True, eq=False)
class Choice:
    """`alpha` is None under a constraint. `scores` are those of the `splits` at this choice."""

    candidate: Candidate
    form: Form
    alpha: float | None
    results: pd.DataFrame
    splits: Sequence[Split] = ()
    scores: Sequence[Score] = ()


def choose(
    pose: Pose,
    whole: Problem,
    rows: Rows,
    splits: Sequence[Split],
    candidates: Sequence[Candidate],
    form: Form | None,
    tolerances: Tolerances,
    n_jobs: int | None,
) -> Choice:
    """The best of `candidates` for `whole`, the problem of `rows`: at `form`, or at any alpha."""
    splits = usable(splits, rows, whole.loss)
    if not splits or (form is not None and len(candidates) == 1):
        alphas, forms = steps_down(whole, candidates[0].norm, form, tolerances.step)
        return Choice(candidates[0], forms[0], alphas[0], tabulate([], None))
    folds = [Fold.of(pose, rows, split, tolerances.fold_gap) for split in splits]
    weights = np.array([fold.held_out.weights.sum() for fold in folds])
    shares, cold = weights / weights.sum(), [None] * len(folds)
    paths = [
        Path(one, *steps_down(whole, one.norm, form, tolerances.step), shares, tolerances, cold)
        for one in candidates
    ]
    if form is None and tolerances.start and math.prod(whole.shape) > MOST_DENSE:
        for path in paths:
            path.end_at(NOISE_EDGE * _noise_edge(pose, path.candidate.norm))
    with workers(n_jobs, whole) as run:
        if form is None:  # every path starts from the same fits, with W = 0
            scores = run([(fold, candidates[0].norm, ZERO, None) for fold in folds])
            for path in paths:
                path.record(scores)
                if all(score.solution.objective <= tolerances.exact for score in scores):
                    del path.forms[1:]
        while walking := _unfinished(paths):
            progress.report("cross-validating", sum(len(path.losses) for path in paths))
            _advance(walking, folds, run)
    least = min(path.curve[path.best] for path in paths)
    winner = next(path for path in paths if path.curve[path.best] <= (1 + 1e-3 * tolerances.change) * least)
    form, alpha = winner.forms[winner.best], winner.alphas[winner.best]
    return Choice(winner.candidate, form, alpha, tabulate(paths, winner), splits, winner.best_scores)


def without_tensor(pose: Pose, whole: Problem, candidate: Candidate) -> Choice:
    """W = 0, with its loss on rows left out one at a time."""
    rows, top = pose.mixed.rows, alpha_max(whole, candidate.norm, tol=ROUGH) or 1.0
    losses = implement(pose.loss, rows.y).value(pose.mixed.left_out + rows.design.offset)
    mean = np.average(losses, weights=rows.weights)
    error = math.sqrt(np.average((losses - mean) ** 2, weights=rows.weights) / len(rows))
    results = pd.DataFrame([(str(candidate.given), top, mean, error, True)], columns=list(RESULT_TYPES))
    return Choice(candidate, ZERO, top, results)


def _noise_edge(pose: Pose, norm: Norm) -> float:
    """The alpha_max of the effects' residuals with random signs. Below it the rank, and the time, soar."""
    mixed, weights = pose.mixed, loss_rows(pose.mixed).weights
    signs, design = np.random.default_rng(0).choice([-1.0, 1.0], len(weights)), mixed.rows.design
    y = signs * (mixed.response - mixed.fitted) * mixed.weights / weights
    return alpha_max(
        Problem(design.features, y, design.tasks, design.task_shape, sample_weight=weights), norm, tol=ROUGH
    )


def _unfinished(paths: list[Path]) -> list[Path]:
    least = min(path.curve.min(initial=np.inf) for path in paths)
    return [path for path in paths if not (path.finished or path.beaten_by(least))]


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


def usable(splits: Sequence[Split], rows: Rows, loss: Loss) -> list[Split]:
    """The splits with rows on both sides. Of classes, each must fit both, and together they must score both."""
    found = [split for split in splits if len(split.kept) and len(split.scored)]
    if not loss.binary:
        return [split for split in found if loss.name != "poisson" or rows.y[split.kept].any()]
    found = [split for split in found if np.ptp(rows.y[split.kept])]
    # Scored on one class alone, the most overconfident fit would win.
    return found if found and np.ptp(rows.y[np.concatenate([split.scored for split in found])]) else []
