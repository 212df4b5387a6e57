"""Fitting folds, several at once, and scoring each on the rows held out."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from convexmtl.core.arrays import Floats
from convexmtl.core.losses import Loss
from convexmtl.core.norms import Form, Norm, Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.fast import MAX_DENSE_ENTRIES, Limits, Solver, alone, cores, each, implement
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.posing import Pose
from convexmtl.multilinear.tuning.folds import Mask, Split

MAX_ITER = 300  # a fit that stops short of its gap is still scored on what it predicts
THREADED_CELLS = 50_000  # of x; on fewer, threads would only queue for the interpreter
MOST_CELLS, MOST_ENTRIES = 5_000_000, 2_000_000  # of x and a dense W; past these, memory holds one solve
FACTORISATIONS = 3  # kept for each fold, as the norms want different step sizes


@dataclass(frozen=True, eq=False)
class Score:
    """`z` is on the rows held out, offset included."""

    loss: float
    z: Floats
    solution: Solution


@dataclass(frozen=True, eq=False)
class Fold:
    """The problem on a `share` of the weight, and the rows held out from it: `whole` tasks, or single rows."""

    solver: Solver
    share: float
    held_out: Rows
    bases: Floats | None
    whole: Mask
    gap: float

    @classmethod
    def of(cls, pose: Pose, rows: Rows, split: Split, gap: float) -> Self:
        kept, held_out = rows.take(split.kept), rows.take(split.scored)
        share = kept.weights.sum() / rows.weights.sum()
        solver = Solver(pose.problem(kept, share), FACTORISATIONS)
        return cls(solver, share, held_out, pose.columns(held_out.design), split.whole, gap)

    def score(self, norm: Norm, form: Form, start: Solution | None) -> Score:
        if isinstance(form, Penalty):
            # A trace norm's alpha must match the noise in the gradient, which falls as 1 / √rows.
            form = Penalty(form.alpha / (self.share if isinstance(norm, Ridge) else math.sqrt(self.share)))
        rows, design = self.held_out, self.held_out.design
        solution = self.solver(norm, form, Limits(self.gap, MAX_ITER), start)
        z = solution.predict(design.features, design.tasks, bases=self.bases, offset=design.offset)
        return Score(held_out_loss(self.solver.problem.loss, rows, z, self.whole), z, solution)


def held_out_loss(loss: Loss, rows: Rows, z: Floats, whole: Mask) -> float:
    """The geometric mean over single rows and `whole` tasks, so that a per cent of either counts the same."""
    losses = implement(loss, rows.y).value(z).clip(0)
    means = [np.average(losses[kind], weights=rows.weights[kind]) for kind in (whole, ~whole) if kind.any()]
    return float(math.prod(means) ** (1 / len(means)))


type Job = tuple[Fold, Norm, Form, Solution | None]
type Run = Callable[[list[Job]], list[Score]]


@contextmanager
def workers(n_jobs: int | None, whole: Problem) -> Iterator[Run]:
    """joblib's, if it is asked for. Otherwise the folds take the cores that BLAS would have had."""
    cells, size = len(whole.y) if whole.x is None else whole.x.size, math.prod(whole.shape)
    if n_jobs is not None or effective_n_jobs(None) > 1 or cells < THREADED_CELLS:
        with cores(), Parallel(n_jobs, prefer="threads") as parallel:
            yield lambda jobs: parallel(delayed(_score_alone)(*job) for job in jobs)
    elif cells > MOST_CELLS or MOST_ENTRIES < size <= MAX_DENSE_ENTRIES:
        yield lambda jobs: [Fold.score(*job) for job in jobs]
    else:
        yield partial(each, lambda job: Fold.score(*job))


def _score_alone(fold: Fold, norm: Norm, form: Form, start: Solution | None) -> Score:
    return alone(fold.score, norm, form, start)
