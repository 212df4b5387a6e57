"""Weights by the evidence, then rounds of self-measuring while held-out error falls, then calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast import cores
from convexmtl.gp.auto.cold_start import terms_for_all_levels
from convexmtl.gp.auto.evidence import MIN_NOISE, draw_targets, first_guess, maximise_evidence
from convexmtl.gp.auto.level_noise import precisions
from convexmtl.gp.auto.mixture import Mixture
from convexmtl.gp.auto.self_measuring import ROUGH_TOL, Gains, MeasuringRound, Part, RoughFit
from convexmtl.gp.blocks.pattern import PATTERN_BLOCKS, pattern_blocks
from convexmtl.gp.blocks.relevance import LevelFeatures
from convexmtl.gp.blocks.side_features import side_blocks
from convexmtl.gp.observations import CellSplit, Observations
from convexmtl.gp.tuned import TunedKernels, calibrated, standardised_errors
from convexmtl.intervals import Calibration
from convexmtl.progress import report, track

MAX_ROUNDS = 15
MIN_VALIDATED = 50  # observations; fewer cannot tell one round from another
N_FOLDS = 5  # of a small table, each of whose rows is held out once
_SMALL = 500  # cells, below which three folds give too few errors to calibrate on
_HELD_OUT = (2_000, 20_000)  # cells: as few as can tune the gains, and as many as still help
_MAX_STEPS = 3  # of Gauss-Newton, in a round
_WORTHWHILE = 1e-3  # of the held-out loss: a smaller gain does not repay a round
_BY_CHANCE = 2.0  # squared errors that tuning the gains saves on any held-out set
_STALE = 0.9  # once the noise falls to this share, the gains tuned for it no longer judge a round
_QUIETER = 3.0  # times less noise than the splits' mean, which chance seldom gives even a tiny table
_LITTLE_HELD_OUT = 0.05  # a share of the rows that moves the weights by less than their sampling error
_THIN = 30  # rows per level, below which even a few more change its measured features
_REFITTING_STEPS = 4  # of the evidence on all rows, from the weights of most of them
_REPLAYED = 2  # rounds on all rows, after which the measured features have taken in those held out


@dataclass(frozen=True)
class GainsTrial:
    """One setting of the gains, fitted on the training part of every split."""

    gains: Gains
    fits: list[RoughFit]
    tests: list[Observations]

    @cached_property
    def errors(self) -> Floats:
        """Each times the root of its row's influence."""
        return np.concatenate([fit.errors(test) * np.sqrt(test.influence) for fit, test in self.pairs])

    @cached_property
    def loss(self) -> float:
        return float(self.errors @ self.errors / sum(test.influence.sum() for test in self.tests))

    @property
    def pairs(self) -> list[tuple[RoughFit, Observations]]:
        return list(zip(self.fits, self.tests, strict=True))

    def without(self, blocks: Sequence[str], mode: int) -> GainsTrial:
        fits = [RoughFit(fit.data, fit.mixture.without(blocks, mode), fit.residuals) for fit in self.fits]
        return replace(self, fits=fits)

    def followed_by(
        self, rounds: Sequence[MeasuringRound], gains: Gains, *, similar: bool = False
    ) -> GainsTrial:
        """Each split's round, started from its fit here; with that preconditioner's subspace if they are `similar`."""
        fits = [
            each.fit(gains, fit.residuals, fit.system.subspace if similar else None)
            for each, fit in zip(rounds, self.fits, strict=True)
        ]
        return GainsTrial(gains, fits, self.tests)

    def improves_on(self, other: GainsTrial) -> bool:
        least = max(_WORTHWHILE, _BY_CHANCE / len(self.errors))
        return other.loss - self.loss > max(least * self.loss, MIN_NOISE)

    def standardised_errors(self) -> Floats:
        """A split that holds out an outlier has far less noise than the final fit will: that is not counted twice."""
        least = np.mean([fit.mixture.unexplained for fit in self.fits]) / _QUIETER
        return np.concatenate(
            [
                standardised_errors(fit.system, test, fit.errors(test), precisions(test, fit.mixture.factors))
                * np.sqrt(min(fit.mixture.unexplained / least, 1))
                for fit, test in self.pairs
            ]
        )


@dataclass(frozen=True)
class Validated:
    """What validation decides for the final fit."""

    mixtures: Sequence[Mixture] = ()  # the first split's, from round 0 to the best
    rounds: Sequence[Gains] = ()  # those worth making
    losses: Sequence[float] = ()  # of every round tried, from round 0
    held_out: float = 1.0  # the share of the rows in all the splits' tests
    scale: float = 1.0  # of the covariance, so that its variances match the held-out errors
    calibration: Calibration = Calibration()  # noqa: RUF009  it is frozen


@cores()
def tune(data: Observations, sides: Sequence[Floats | None], rng: np.random.Generator) -> TunedKernels:
    seed = int(rng.integers(2**32))
    order = np.argsort(data.levels[int(np.argmax(data.shape))], kind="stable")
    data = data.take(order)  # half of the passes over the rows then read them in order
    guess = first_guess(data, _describe_levels(data, sides))
    plan = (
        _validate(data.trimmed(), guess, seed, rng) if len(data) >= N_FOLDS and data.y.any() else Validated()
    )
    first, fit = _refit(data, guess, plan, seed)
    mixture, calibrations = (
        fit.mixture.scaled(plan.scale),
        dict[str | int, Calibration](cell=plan.calibration),
    )
    if len(data) - data.n_cells >= MIN_VALIDATED:  # so many repeats measure the noise better than the scale
        mixture, calibrations["row"] = mixture.with_noise(first.noise), _shape_of_repeats(fit, seed)
    terms, shapes = terms_for_all_levels(first, mixture, data, fit.surface)
    return TunedKernels(
        terms,
        mixture.noise,
        mixture.variances(),
        np.sqrt(plan.losses).tolist(),
        len(plan.rounds),
        fit.residuals[np.argsort(order)],
        calibrations | shapes,
        noise_factors=mixture.factors,
    )


def _describe_levels(data: Observations, sides: Sequence[Floats | None]) -> list[LevelFeatures]:
    attributes, tasks = [*map(side_blocks, sides)], slice(data.n_tasks)
    patterns = pattern_blocks(np.column_stack(data.levels[tasks]), data.shape[tasks], attributes)
    blocks = [a | b for a, b in zip(attributes, patterns, strict=True)] + [{}] * len(data.parents)
    return [*map(LevelFeatures.of, blocks, data.shares, strict=True)]


def _refit(data: Observations, guess: Mixture, plan: Validated, seed: int) -> tuple[Mixture, RoughFit]:
    """The first model and the last fit, on all rows. With most of the work done in validation, it goes on."""
    rounds, little = plan.rounds, plan.held_out <= _LITTLE_HELD_OUT
    first = _on_all_levels(plan.mixtures[0], guess) if plan.mixtures else guess
    if plan.held_out > 1 / N_FOLDS:  # a small table starts afresh, as each fold did
        first = maximise_evidence(data, guess, seed, "final weights")
    elif not little:
        first = maximise_evidence(data, first, seed, "final weights", _REFITTING_STEPS)
    if plan.held_out <= 1 / N_FOLDS and data.trimmed() is data:  # else some levels were never measured
        thin = len(data) < _THIN * max(data.shape)
        rounds = rounds[len(rounds) if little and not thin else -_REPLAYED :]
    skipped = len(plan.rounds) - len(rounds)
    fit = RoughFit(data, plan.mixtures[skipped] if skipped else first)
    for gains in track(rounds, "final rounds", len(rounds)):
        fit = MeasuringRound(first, fit, seed).fit(gains, fit.residuals)
    return first, fit


def _on_all_levels(learned: Mixture, guess: Mixture) -> Mixture:
    """The weights that validation learned, on the features of a grid that has the side tables' levels too."""
    features = [
        whole.without({*whole.names} - {*part.names}).reweighted(part.kernel.weights)
        for whole, part in zip(guess.features, learned.features, strict=True)
    ]
    return replace(learned, features=tuple(features))


def _validate(data: Observations, guess: Mixture, seed: int, rng: np.random.Generator) -> Validated:
    guess = replace(guess, features=tuple(map(LevelFeatures.head, guess.features, data.shape, strict=True)))
    splits = _splits(data, rng)
    fits = [RoughFit(s.train, maximise_evidence(s.train, guess, seed, "validation weights")) for s in splits]
    best = GainsTrial(Gains(), fits, [split.test for split in splits])
    # The pattern makes most of the features, and may have nothing to do with the targets. A table small
    # enough to need several splits cannot tell, and is quick in any case.
    for mode, features in enumerate(guess.features if len(splits) == 1 else ()):
        if PATTERN_BLOCKS[0] in features.names and not best.improves_on(
            plain := best.without(PATTERN_BLOCKS, mode)
        ):
            best = plain

    firsts, held_out = [fit.mixture for fit in best.fits], len(best.errors) / len(data)
    mixtures, schedule, losses = firsts[:1], list[Gains](), [best.loss]
    settled = False  # tuning the gains is most of a round's cost, so it ends once it stops paying
    for done in range(MAX_ROUNDS if len(data) >= MIN_VALIDATED and data.n_tasks > 1 and best.loss else 0):
        report("self-measuring", done)
        rounds = [MeasuringRound(first, fit, seed) for first, fit in zip(firsts, best.fits, strict=True)]
        gains = best.gains.for_noise(best.loss / losses[0])
        stale, trial = gains.noise < _STALE * best.gains.noise, best.followed_by(rounds, gains)
        # What looked like a level's noise may have been the interaction that this round has found.
        if any(fit.mixture.factors for fit in trial.fits):
            equal = trial.followed_by(rounds, replace(trial.gains, equal_noise=True))
            trial = equal if equal.improves_on(trial) else trial
        # A round that fails is the last, unless its gains were never tuned for this much noise.
        if (not settled) if trial.loss < best.loss else (stale or not schedule):
            untuned, trial = trial, _tune_gains(rounds, trial)
            settled = trial is untuned
        losses.append(trial.loss)
        worthwhile = trial.improves_on(best)
        if worthwhile or (schedule and trial.loss < best.loss):
            best = trial
            schedule.append(best.gains)
            mixtures.append(best.fits[0].mixture)
        if not worthwhile:
            break
    return Validated(mixtures, schedule, losses, held_out, *calibrated(best.standardised_errors()))


def _splits(data: Observations, rng: np.random.Generator) -> list[CellSplit]:
    """Fifths of a small table, up to three tenths of a larger one, and a fixed number of a very large one's cells."""
    least, most = _HELD_OUT
    share = 1 / N_FOLDS if data.n_cells < least else min(0.1, most / data.n_cells)
    count = N_FOLDS if data.n_cells < _SMALL else min(3, math.ceil(least / (share * data.n_cells)))
    return data.splits(share, count, rng)


def _tune_gains(rounds: list[MeasuringRound], best: GainsTrial) -> GainsTrial:
    """Gauss-Newton steps that share their slopes, which cost a solve per gain where a step costs one."""
    found = [each.slopes(fit, best.gains, test) for each, (fit, test) in zip(rounds, best.pairs, strict=True)]
    slopes: dict[Part, Floats] = {
        part: np.concatenate(
            [
                each.get(part, 0.0) * np.sqrt(test.influence)
                for each, test in zip(found, best.tests, strict=True)
            ]
        )
        for some in found
        for part in some
    }
    for _ in range(_MAX_STEPS if slopes else 0):
        trial = best.followed_by(rounds, best.gains.stepped(slopes, best.errors), similar=True)
        if not trial.improves_on(best):
            break
        best = trial
    return best


def _shape_of_repeats(fit: RoughFit, seed: int) -> Calibration:
    """From the leave-one-out errors of rows whose cell has others: residual / √(1 − leverage), by cell size."""
    cell_of = fit.data.codes(range(fit.data.n_tasks))
    sizes = np.bincount(cell_of)[cell_of]
    drawn = fit.system.estimate(draw_targets(fit.system, seed)[0], ROUGH_TOL)
    kept = np.bincount(sizes, np.mean(drawn**2, axis=0))[sizes] / np.bincount(sizes)[sizes]
    return calibrated((fit.x[0] / np.sqrt(fit.mixture.noise * kept))[sizes > 1])[1]
