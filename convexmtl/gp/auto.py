"""kernel="auto": weights by marginal likelihood, then rounds of self-measuring while held-out error falls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.linalg.threads import cores
from convexmtl.gp.cold import terms_for_all_levels
from convexmtl.gp.evidence import maximise_evidence
from convexmtl.gp.features import PATTERN_BLOCKS, Blocks, describe_levels, side_blocks
from convexmtl.gp.observations import Observations
from convexmtl.gp.rounds import Fit, Gains, Round
from convexmtl.gp.tuned import Tuned, predictive_variance
from convexmtl.progress import report, track

MAX_ROUNDS = 15
MIN_VALIDATED = 50  # observations; fewer cannot tell one round from another
MIN_PRUNED = 20_000  # cells; fewer cannot tell whether the pattern helps, and are quick in any case
_MAX_STEPS = 3  # of Gauss-Newton, in a round


@dataclass(frozen=True)
class Trial:
    """One setting of the gains, fitted on the training part of every split."""

    gains: Gains
    fits: list[Fit]
    tests: list[Observations]

    @cached_property
    def errors(self) -> Floats:
        return np.concatenate([fit.errors(test) for fit, test in zip(self.fits, self.tests, strict=True)])

    @cached_property
    def loss(self) -> float:
        return float(np.mean(self.errors**2))

    def without(self, blocks: Sequence[str], axis: int) -> Trial:
        fits = [Fit(fit.data, fit.mixture.without(blocks, axis), fit.x) for fit in self.fits]
        return replace(self, fits=fits)

    def improves_on(self, other: Trial) -> bool:
        """By enough to be worth more work: a thousandth of the loss, and 0.0001 of the variance of y."""
        return other.loss - self.loss > max(1e-3 * self.loss, 1e-4)


@dataclass(frozen=True)
class Plan:
    """What validation decides for the final fit."""

    patterned: Sequence[int] = (0, 1)  # the axes that get features of who was observed with whom
    rounds: Sequence[Gains] = ()  # those worth making
    losses: Sequence[float] = ()  # of every round tried, from round 0
    scale: float = 1.0  # of the covariance, so that its variances match the held-out loss


@cores()
def tune(data: Observations, sides: list[Floats | None], rng: np.random.Generator) -> Tuned:
    seed = int(rng.integers(2**32))
    blocks = [side_blocks(side, shares) for side, shares in zip(sides, data.shares, strict=True)]
    plan = _validate(data, blocks, seed, rng) if len(data) >= MIN_VALIDATED and data.y.any() else Plan()

    fit = _first_fit(data, blocks, plan.patterned, seed, "final weights")
    first = fit.mixture
    for gains in track(plan.rounds, "final rounds", len(plan.rounds)):
        fit = Round(first, fit).fit(gains, fit.x)
    mixture = fit.mixture.scaled(plan.scale)
    if len(data) - data.n_cells >= MIN_VALIDATED:  # so many repeats measure the noise better than the scale
        mixture = mixture.with_noise(first.noise)
    terms, history = terms_for_all_levels(mixture, data, fit.surface), np.sqrt(plan.losses).tolist()
    return Tuned(terms, mixture.noise, mixture.named_variances(), history, len(plan.rounds), {}, fit.x[0])


def _first_fit(
    data: Observations, blocks: list[Blocks], patterned: Sequence[int], seed: int, stage: str
) -> Fit:
    rows, cols = describe_levels(data, blocks, patterned)
    return Fit(data, maximise_evidence(data, rows, cols, seed, stage))


def _validate(data: Observations, blocks: list[Blocks], seed: int, rng: np.random.Generator) -> Plan:
    data = data.trimmed()
    blocks = [
        {name: block[:size] for name, block in side.items()}
        for side, size in zip(blocks, data.shape, strict=True)
    ]
    share = min(0.1, 20_000 / data.n_cells)
    splits = data.splits(share, min(3, math.ceil(2_000 / (share * data.n_cells))), rng)
    fits = [_first_fit(split.train, blocks, (0, 1), seed, "validation weights") for split in splits]
    first, patterned = Trial(Gains(), fits, [split.test for split in splits]), [0, 1]
    # The pattern makes most of the features, and says nothing if entries were observed at random.
    for axis in (0, 1) if data.n_cells >= MIN_PRUNED else ():
        if not first.improves_on(plain := first.without(PATTERN_BLOCKS, axis)):
            first = plain
            patterned.remove(axis)
    best, schedule, losses = _measure_rounds(first)
    if not schedule:
        return Plan(patterned, schedule, losses)
    stated = [predictive_variance(fit.system, test) for fit, test in zip(best.fits, best.tests, strict=True)]
    return Plan(patterned, schedule, losses, best.loss / float(np.mean(stated)))


def _measure_rounds(first: Trial) -> tuple[Trial, list[Gains], list[float]]:
    """The best round, the gains of each round up to it, and the loss of every round tried."""
    best, schedule, losses = first, [], [first.loss]
    settled = False  # tuning the gains is most of a round's cost, so it ends once it stops paying
    for done in range(MAX_ROUNDS):
        report("self-measuring", done)
        rounds = [Round(each.mixture, fit) for each, fit in zip(first.fits, best.fits, strict=True)]
        gains = replace(best.gains, noise=best.loss / losses[0])
        fits = [each.fit(gains, fit.x) for each, fit in zip(rounds, best.fits, strict=True)]
        trial = untuned = Trial(gains, fits, best.tests)
        if not settled:
            trial = _tune_gains(rounds, untuned)
            settled = not trial.improves_on(untuned)
        losses.append(trial.loss)
        if not trial.improves_on(best):
            break
        schedule.append(trial.gains)
        best = trial
    return best, schedule, losses


def _tune_gains(rounds: list[Round], best: Trial) -> Trial:
    """Gauss-Newton steps that share their slopes, which cost a solve per gain where a step costs one."""
    splits = zip(rounds, best.fits, best.tests, strict=True)
    slopes = np.hstack([each.slopes(fit, best.gains, test) for each, fit, test in splits])
    for _ in range(_MAX_STEPS):
        gains = best.gains.stepped(slopes, best.errors)
        fits = [
            each.fit(gains, fit.x, fit.system.subspace) for each, fit in zip(rounds, best.fits, strict=True)
        ]
        trial = Trial(gains, fits, best.tests)
        if not trial.improves_on(best):
            return min(best, trial, key=lambda each: each.loss)
        best = trial
    return best
