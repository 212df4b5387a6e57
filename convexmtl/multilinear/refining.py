"""Step 2: measure a kernel for each mode, and keep the Gaussian process on them if held-out sets prefer it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.gp import Posterior
from convexmtl.fast import cores
from convexmtl.multilinear.convex import ConvexFit, validated
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.model import Measurement
from convexmtl.multilinear.posing import loss_rows
from convexmtl.multilinear.reading.factors import measured_factors
from convexmtl.multilinear.refinement.backfitting import Backfit
from convexmtl.multilinear.refinement.last_solve import certified, with_measured
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.search import WORTH, SchemeSearch, refinable
from convexmtl.multilinear.refinement.symptoms import Symptoms
from convexmtl.multilinear.refinement.trait_slopes import with_slopes, worthwhile
from convexmtl.multilinear.tuning.folds import Mask, Split, Validation
from convexmtl.multilinear.tuning.scoring import held_out_loss

ENOUGH_ROWS, ENOUGH_TASKS = 1_500, 40  # held out: they place a 90 % interval's coverage within 1 and 3 points
# Holding out tasks can leave a level undetermined, which all the rows would not. A split that lost by more than this
# ratio counts as having lost by this.
ASTRAY = 1.25
MANY_ROWS = 20_000  # from which the last fit goes on from the validated one: a fifth more rows add no rank


@dataclass(frozen=True, eq=False)
class Refined:
    """`mixed` is the last solve as a mixed model, and `posterior` the same as a Gaussian process."""

    mixed: Effects
    predictor: Predictor
    validation: Validation
    measurement: Measurement
    posterior: Posterior


@cores()
def refine_fit(convex: ConvexFit, layout: Layout, seed: int) -> Refined | None:
    """None where the convex fit is as good."""
    if not (found := _measured(convex, layout, seed)):
        return None
    mixed, validation, sweeps = found
    predictor, posterior = mixed.predictor(), certified(mixed)
    factors = measured_factors(predictor, convex.problem.shape, len(layout.task_shape))
    ranks = tuple(len(each.singular_values) for each in factors)
    return Refined(mixed, predictor, validation, Measurement(ranks, sweeps, posterior.residual), posterior)


def _measured(convex: ConvexFit, layout: Layout, seed: int) -> tuple[Effects, Validation, int] | None:
    """The last solve, the held-out fits that chose it, and its sweeps."""
    if not convex.splits or not refinable(convex.pose.mixed.rows):
        return None
    trials = _trials(convex)
    if (search := _search(convex, trials, seed)) is None:
        return None
    scheme, fit = search.choose(trials[0].kept, trials[0].judge, trials[0].plain)
    slopes, z = worthwhile(search.grid, fit, trials[0].judge)
    held_out, doubts, losses = [], [], []
    for done, trial in enumerate(trials):
        if done:
            fit = search.fit(scheme, trial.kept)
            z = with_slopes(search.grid, fit, slopes)
        held_out.append(z[trial.split.scored])
        doubts.append(trial.doubts(fit))
        losses.append(trial.judge(z))
        if not _ratio(losses, [each.plain for each in trials[: done + 1]]) < 1 - WORTH:
            return None
    if not _ratio(losses, [each.to_beat for each in trials]) < 1 - WORTH:
        return None

    if len(z) < MANY_ROWS and (anew := search.fit(scheme, np.ones(len(z), bool))).components:
        fit = anew
    else:
        fit.keep_all()
    if not fit.components:
        return None
    kernels = [*(each.term(fit.noise) for each in fit.components), *(each.term(fit) for each in slopes)]
    validation = validated(convex.pose, [each.split for each in trials], held_out)
    mixed = with_measured(fit, kernels, layout.task_labels)
    return mixed, replace(validation, doubts=np.concatenate(doubts)), fit.sweeps


def _search(convex: ConvexFit, trials: Sequence[_HeldOutSet], seed: int) -> SchemeSearch | None:
    """None where neither the convex fit nor the residuals promise a gain."""
    pose, design = convex.pose, convex.pose.mixed.rows.design
    start, promise = None, 0.0
    if convex.validation is not None:
        start = pose.predict(convex.tuned.solution, design) - design.offset + pose.fixed(design)
        promise = 1 - _ratio([each.to_beat for each in trials], [each.plain for each in trials])
    grid = ObservedTensor(design.features, design.tasks, design.task_shape, pose.mixed.weights)
    symptoms = Symptoms(grid, pose.mixed, promise, seed)
    return SchemeSearch(symptoms, start) if symptoms.promising else None


@dataclass(frozen=True, eq=False)
class _HeldOutSet:
    """One split, with the `convex` fit's z on the rows that it scores, or None if W = 0."""

    effects: Effects
    split: Split
    convex: Floats | None

    @cached_property
    def kept(self) -> Mask:
        return np.bincount(self.split.kept, minlength=len(self.effects.rows)) > 0

    @cached_property
    def plain(self) -> float:
        """The loss of the effects alone."""
        return self.judge(self.effects.solve(self.effects.response, self.effects.weights * self.kept).fitted)

    @property
    def to_beat(self) -> float:
        return self.plain if self.convex is None else self.loss(self.convex)

    def doubts(self, fit: Backfit) -> Floats:
        """What the uncertainty of the factors adds to the variance of z on the rows scored."""
        design, kernels = self._rows.design, (each.term(fit.noise) for each in fit.components)
        return sum((each.doubt(design.features, design.tasks) for each in kernels), np.zeros(len(design)))

    def judge(self, z: Floats) -> float:
        return self.loss(z[self.split.scored])

    def loss(self, z: Floats) -> float:
        """Of z on the rows scored."""
        rows = self._rows
        return held_out_loss(self.effects.family.loss, rows, z + rows.design.offset, self.split.whole)

    @cached_property
    def _rows(self) -> Rows:
        return loss_rows(self.effects).take(self.split.scored)


def _trials(convex: ConvexFit) -> list[_HeldOutSet]:
    """The first of the convex fit's splits, until they hold out enough."""
    effects, trials, found = convex.pose.mixed, [], convex.validation
    tasks = effects.rows.design.groups(tuple(range(effects.rows.design.n_modes)))[0]
    first, n_rows, n_tasks = 0, 0.0, 0
    for split in convex.splits:
        z = None if found is None else found.z[first : (first := first + len(split.scored))]
        if z is not None and not len(z):
            break
        trials.append(_HeldOutSet(effects, split, z))
        n_rows += effects.rows.counts[split.scored].sum()
        n_tasks += len(np.unique(tasks[split.scored[split.whole]]))
        if n_rows >= ENOUGH_ROWS and (n_tasks >= ENOUGH_TASKS or not split.whole.any()):
            break
    return trials


def _ratio(losses: Sequence[float], others: Sequence[float]) -> float:
    """The geometric mean over the splits."""
    tiny = np.finfo(float).tiny
    logs = np.log(np.add(losses, tiny)) - np.log(np.add(others, tiny))
    return float(np.exp(logs.clip(max=np.log(ASTRAY)).mean()))
