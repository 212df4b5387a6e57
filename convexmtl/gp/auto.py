"""kernel="auto": weights by marginal likelihood, then rounds of self-measuring while held-out error falls."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.threads import cores
from convexmtl.gp.cold import terms_for_all_levels
from convexmtl.gp.evidence import maximise_evidence
from convexmtl.gp.features import Blocks, describe_levels, side_blocks
from convexmtl.gp.observations import Observations
from convexmtl.gp.rounds import N_GAINS, Fit, Gains, Round, gauss_newton_step
from convexmtl.gp.tuned import Tuned, predictive_variance
from convexmtl.progress import report, track

MAX_ROUNDS = 15
MIN_VALIDATED = 50  # observations; fewer cannot tell one round from another
_MAX_STEPS = 3  # of Gauss-Newton, in a round
_LARGE = 200_000  # observations past which each round after the first takes one step
_MAX_GAIN = 8.0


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

    def improves_on(self, other: "Trial") -> bool:
        """By enough to be worth more work: a thousandth of the loss, and 0.0001 of the variance of y."""
        return other.loss - self.loss > max(1e-3 * self.loss, 1e-4)


@cores()
def tune(data: Observations, sides: list[Floats | None], rng: np.random.Generator) -> Tuned:
    seed = int(rng.integers(2**32))
    blocks = [side_blocks(side, shares) for side, shares in zip(sides, data.shares, strict=True)]
    schedule: list[Gains] = []
    history: list[float] = []
    scale = 1.0
    if len(data) >= MIN_VALIDATED and data.y.any():
        schedule, history, scale = _validate(data, blocks, seed, rng)

    fit = _first_fit(data, blocks, seed, "final weights")
    first = fit.mixture
    for gains in track(schedule, "final rounds", len(schedule)):
        fit = Round(first, fit).fit(gains, fit.x)
    mixture = replace(fit.mixture, weights=scale * fit.mixture.weights, noise=scale * fit.mixture.noise)
    row_names, col_names = mixture.names
    variances = [
        (row_names[a], col_names[b], float(each))
        for (a, b), each in np.ndenumerate(mixture.variances())
        if each
    ]
    terms = terms_for_all_levels(mixture, data, fit.surface)
    return Tuned(terms, mixture.noise, variances, history, len(schedule), {}, fit.x[0])


def _first_fit(data: Observations, blocks: list[Blocks], seed: int, stage: str) -> Fit:
    rows, cols = describe_levels(data, blocks)
    return Fit(data, maximise_evidence(data, rows, cols, seed, stage))


def _validate(
    data: Observations, blocks: list[Blocks], seed: int, rng: np.random.Generator
) -> tuple[list[Gains], list[float], float]:
    """The gains of each round worth making, every round's error, and the scale that fits variances to it."""
    share = min(0.1, 20_000 / len(data))
    splits = data.splits(share, min(3, math.ceil(2_000 / (share * len(data)))), rng)
    fits = [_first_fit(split.train, blocks, seed, "validation weights") for split in splits]
    firsts = [fit.mixture for fit in fits]
    best = Trial(Gains(np.zeros(N_GAINS), 1.0), fits, [split.test for split in splits])
    schedule, losses = [], [best.loss]
    settled = False  # tuning the gains is most of a round's cost, so it ends once it stops paying
    for done in range(MAX_ROUNDS):
        report("self-measuring", done)
        rounds = [Round(first, fit) for first, fit in zip(firsts, best.fits, strict=True)]
        gains = replace(best.gains, noise=best.loss / losses[0])
        fits = [each.fit(gains, fit.x) for each, fit in zip(rounds, best.fits, strict=True)]
        trial = untuned = Trial(gains, fits, best.tests)
        if not settled:
            trial = _tune_gains(rounds, untuned, 1 if done and len(data) > _LARGE else _MAX_STEPS)
            settled = not trial.improves_on(untuned)
        losses.append(trial.loss)
        if not trial.improves_on(best):
            break
        schedule.append(trial.gains)
        best = trial
    scale = 1.0
    if schedule:
        stated = [
            predictive_variance(fit.system, test) for fit, test in zip(best.fits, best.tests, strict=True)
        ]
        scale = best.loss / float(np.mean(stated))
    return schedule, np.sqrt(losses).tolist(), scale


def _tune_gains(rounds: list[Round], best: Trial, n_steps: int) -> Trial:
    for _ in range(n_steps):
        slopes = [
            each.slopes(fit, best.gains, test)
            for each, fit, test in zip(rounds, best.fits, best.tests, strict=True)
        ]
        logs = best.gains.logs + gauss_newton_step(np.hstack(slopes), best.errors)
        gains = replace(best.gains, logs=np.minimum(logs, np.log(_MAX_GAIN)))
        fits = [
            each.fit(gains, fit.x, fit.system.subspace) for each, fit in zip(rounds, best.fits, strict=True)
        ]
        trial = Trial(gains, fits, best.tests)
        if not trial.improves_on(best):
            return min(best, trial, key=lambda each: each.loss)
        best = trial
    return best
