"""Step 1: choose the norm and alpha on held-out sets, solve one convex problem, and certify its answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexmtl import fast, progress
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.nesting import free_modes
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.training import Training
from convexmtl.multilinear.effects.predictor import tensor_of
from convexmtl.multilinear.model import Tuned
from convexmtl.multilinear.posing import Pose
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.tuning.cross_validation import Choice, choose, usable, without_tensor
from convexmtl.multilinear.tuning.folds import Folds, Split, Validation, enough_held_out
from convexmtl.multilinear.tuning.gate import low_rank_share, thin_modes
from convexmtl.multilinear.tuning.scoring import Fold
from convexmtl.multilinear.tuning.tolerances import Tolerances

FAINT = 0.03  # of the residuals' variance
FEW_ROWS = 1_000  # on which a second norm costs nothing
TASKS_PER_FOLD = 2  # the fewest, as half of them are held out whole
CALIBRATION_ROWS = 500  # held out for the error bars where nothing is tuned


@dataclass(frozen=True, eq=False)
class ConvexFit:
    """`splits` are of the rows of `pose`, and none if there is no low rank to look for.

    `validation` is None if W = 0, where leaving one row out is exact."""

    pose: Pose
    problem: Problem
    tuned: Tuned
    splits: Sequence[Split]
    validation: Validation | None


def fit_convex(pose: Pose, layout: Layout, training: Training, settings: Settings) -> ConvexFit:
    rows, shape = pose.rows, layout.task_shape
    n_tasks = len(rows.design.groups(tuple(range(len(shape))))[1])
    imputing = n_tasks < math.prod(shape[k] for k in free_modes(shape, layout.parents))
    promise = _promise(pose, layout, settings)
    # A strong tensor will be refined, and needs only a start. A faint one is the convex fit's to find.
    effects_alone, start = not promise, settings.refine and promise > FAINT
    problem, few = pose.problem(rows), rows if effects_alone else _reduced(pose, rows, training)
    splits, few_splits = _splits(rows, few, training, settings, n_tasks if imputing else 0, start)
    n_held_out = sum(few.counts[split.scored].sum() for split in few_splits)
    tolerances = Tolerances.of(few, pose.loss, n_held_out, start=start, automatic=settings.refine)
    thin = thin_modes(rows.design) if settings.form is None and not effects_alone else []
    # With features and one row a task, the empty tasks are only holes among the rows.
    imputing &= not rows.design.x.size or any(split.whole.any() for split in splits) or not settings.refine
    candidates = settings.candidates(layout.mode_names, problem.shape, imputing=imputing, thin=thin)
    if settings.refine and not start and len(rows) > FEW_ROWS:
        candidates = candidates[-1:]
    if effects_alone or not candidates:
        choice = without_tensor(pose, problem, settings.candidates(layout.mode_names, problem.shape)[0])
    else:
        whole = problem if few is rows else pose.problem(few)
        choice = choose(pose, whole, few, few_splits, candidates, settings.form, tolerances, settings.n_jobs)
    solution = _solve(problem, choice, settings.solver, settings.tol or tolerances.final_gap)
    tuned = Tuned(solution, choice.candidate.given, choice.alpha, choice.results)
    splits = [] if effects_alone else usable(splits, rows, pose.loss)
    if tensor_of(solution) is None or not splits:
        return ConvexFit(pose, problem, tuned, splits, None)
    answers = [score.solution for score in choice.scores]
    for split in () if answers else splits[: math.ceil(CALIBRATION_ROWS / len(splits[0].scored))]:
        answers.append(
            Fold.of(pose, rows, split, tolerances.fold_gap)
            .score(solution.norm, solution.form, solution)
            .solution
        )
    designs = (rows.design.take(split.scored) for split in splits)
    held_out = [
        pose.predict(answer, each) - each.offset + pose.fixed(each)
        for answer, each in zip(answers, designs, strict=False)
    ]
    return ConvexFit(pose, problem, tuned, splits, validated(pose, splits[: len(answers)], held_out))


def validated(pose: Pose, splits: Sequence[Split], held_out: Sequence[np.ndarray]) -> Validation:
    """From each split's z on the rows that it scores."""
    mixed, rows = pose.mixed, np.concatenate([split.scored for split in splits])
    z, whole = np.concatenate(held_out), np.concatenate([split.whole for split in splits])
    response, weights = mixed.family.working(mixed.rows.take(rows), z, mixed.noise)
    return Validation(rows, z, whole, response - z, weights)


def _promise(pose: Pose, layout: Layout, settings: Settings) -> float:
    """About the share of the residuals that a tensor may explain, and 1 if the user has asked for one.

    Named terms are the whole model, unless a norm, an alpha or a refinement is asked for too.
    """
    if settings.norms != ("auto",) or settings.form is not None or settings.wishes is None:
        return 1.0
    named = settings.wishes.terms is not None and not settings.refine
    return 0.0 if named else low_rank_share(pose.mixed, layout, settings.seed)


def _splits(
    rows: Rows, few: Rows, training: Training, settings: Settings, n_tasks: int, start: bool
) -> tuple[list[Split], list[Split]]:
    """Of `rows`, and the same of their reduction `few`. `n_tasks` is 0 unless the grid has empty tasks."""
    if training.splits is not None:
        return training.splits, training.splits
    n_folds, enough = int(settings.cv), enough_held_out(rows.design.x.shape[1], start=start)
    # With about one row a task, holding out rows is holding out tasks.
    whole = not training.grouped and TASKS_PER_FOLD * n_folds <= n_tasks < rows.counts.sum() / 1.5
    folds = Folds.of(few, n_folds, settings.seed, whole_tasks=bool(whole), enough=enough)
    return folds.splits(rows), folds.splits(few)


def _reduced(pose: Pose, rows: Rows, training: Training) -> Rows:
    """The rows, or pseudo-rows that give the same answers if they are far fewer."""
    if pose.mixed.family.gaussian and training.splits is None:
        reduced = rows.reduced(pose.bases)
        if len(reduced) < len(rows) / 2:
            return reduced
    return rows


def _solve(problem: Problem, choice: Choice, solver: str, tol: float) -> Solution:
    norm, form = choice.candidate.norm, vars(choice.form)
    progress.report("solving")
    if solver == "reference":
        from convexmtl import reference  # CVXPY takes a second to import

        return reference.solve(problem, norm, **form, tol=tol)
    return fast.solve(
        problem, norm, **form, tol=tol, start=choice.scores[0].solution if choice.scores else None
    )
