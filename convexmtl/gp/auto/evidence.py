"""Weights by the evidence (marginal likelihood): MacKay's update, with automatic relevance determination (ARD).

With C = K + noise and α = C⁻¹ y, the evidence is stationary in the weight of a term K_t when

    αᵀ K_t α = tr(C⁻¹ K_t)

The right side, the term's degrees of freedom, is the mean of the left over y drawn from the model. So each step
solves for the data and a few draws, and multiplies every weight by the ratio of the two *energies*.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations, product

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.gp import System
from convexmtl.gp.auto.level_noise import estimate_factors, precisions
from convexmtl.gp.auto.mixture import IDENTITY, Mixture, TermModes, Weights, term_name
from convexmtl.gp.blocks.relevance import CONSTANT, LevelFeatures
from convexmtl.gp.blocks.side_features import SIDE_BLOCKS
from convexmtl.gp.observations import Observations
from convexmtl.progress import track

STEPS = 12  # enough unless the noise is still falling; more let ARD fit the noise
MOST_STEPS = 30
MIN_NOISE = 1e-6  # of the variance of y, which is all the precision that tuning sees
_TOL = 0.03  # the residual of a solve, in deviations of the noise
_FIRST_SHARES = {"noise": 0.6, "identity": 0.1, "features": 0.2}  # of the variance; noise leads, to be safe
_MOST_CHANGE = 5.0  # of a weight in one step, which sampling error could otherwise throw far
_OVERSHOOT = 1.5  # the plain ratio of a term approaches from one side, and slowly
_TERM_DAMPING, _FEATURE_DAMPING = 1.0, 3.0  # degrees of freedom added to both energies, to steady the weakest
_FAINT_DAMPING = 5.0  # times a band's own energy
# A tiny table can be fitted exactly by chance, so the first guess of the noise counts as up to two more rows.
_NOISE_PRIOR, _TINY_TABLE = 2.0, 40
_FALLING = 0.8  # a step that takes the noise below this share of itself is not the last
_REFRESH = 4  # steps that share a preconditioner's subspace and the levels' noise
_MOST_TRIPLES = 5  # task columns up to which every triple gets terms: there are n³ / 6

type Energies = dict[TermModes, Floats]  # with an axis over the features of each shared mode


def first_guess(data: Observations, features: Sequence[LevelFeatures]) -> Mixture:
    """Every pair of kernels along two modes; and along three, identities with one side block at most."""
    modes, tasks = range(len(features)), range(data.n_tasks)
    names = {term_name(len(modes), {0: kernel}) for kernel in (*features[0].names, IDENTITY)}
    for pair in combinations(modes, 2):
        related = pair[0] not in tasks or pair[1] in data.family(pair[:1])  # only their main effects differ
        for kernels in product(*((*features[mode].names, IDENTITY) for mode in pair)):
            if CONSTANT in kernels or not related:
                names.add(term_name(len(modes), dict(zip(pair, kernels, strict=True))))
    for triple in combinations(tasks, 3) if data.n_tasks <= _MOST_TRIPLES else ():
        for mode in triple:
            for kernel in {*SIDE_BLOCKS} & {*features[mode].names} | {IDENTITY}:
                names.add(term_name(len(modes), dict.fromkeys(triple, IDENTITY) | {mode: kernel}))
    cell = term_name(len(modes), dict.fromkeys(tasks, IDENTITY))
    groups = {TermModes.of(name).own for name in (*names, cell)}
    # An identity whose groups hold one row each is the noise, and one with a cell in each is the cells' term.
    sizes = {own: data.codes(own).max() + 1 for own in groups if len(own) > 1}
    kept = sorted(name for name in names - {cell} if sizes.get(TermModes.of(name).own, 0) < data.n_cells)
    offsets = [name for name in kept if {*name} <= {IDENTITY, CONSTANT} and IDENTITY in name]
    weights = dict.fromkeys(kept, _FIRST_SHARES["features"] / (len(kept) - len(offsets)))
    weights |= dict.fromkeys(offsets, _FIRST_SHARES["identity"] * min(1, 2 / max(len(offsets), 1)))
    weights[cell] = _FIRST_SHARES["identity"] * (data.n_cells < len(data))
    return Mixture(tuple(features), weights, _FIRST_SHARES["noise"], cell)


def maximise_evidence(data: Observations, start: Mixture, seed: int, stage: str, steps: int = 0) -> Mixture:
    """After `STEPS` steps from `start`, or as many as `steps` says."""
    data, steps = data.trimmed(), steps or STEPS  # levels without observations may be most of the grid
    mixture = replace(start, features=tuple(map(LevelFeatures.head, start.features, data.shape, strict=True)))
    x, subspace, moving = None, None, False
    for step in track(range(MOST_STEPS), stage, steps):
        system = mixture.system(data, subspace)
        drawn, noises = draw_targets(system, seed)
        targets = np.vstack([system.entries.whiten(data.y) / np.sqrt(mixture.noise), drawn])
        x = system.estimate(targets, _TOL, x)
        before, mixture, subspace = mixture, _updated(mixture, system, x), system.subspace
        falling = mixture.noise < _FALLING * before.noise
        if moving or step % _REFRESH == _REFRESH - 1:
            factors, scale = estimate_factors(data, before.factors, x[0], x[1:], noises)
            if factors or before.factors:
                mixture = replace(mixture, factors=factors, noise=max(before.noise * scale, MIN_NOISE))
            changes = np.log(precisions(data, factors) / precisions(data, before.factors))
            moving, subspace = changes.std() > -np.log(_FALLING), None
        if falling:
            subspace = None
        elif step + 1 >= steps and not moving:
            break
    relevances = (each.kernel.weights for each in mixture.features)
    return replace(
        mixture, features=tuple(map(LevelFeatures.reweighted, start.features, relevances, strict=True))
    )


def draw_targets(system: System, seed: int) -> tuple[Reals, Reals]:
    """Whitened y / √noise from the model, and the noise in it. A small table needs more to average over.

    The same seed gives the same white noise to any weights, so that the last solutions are a close start.
    """
    n = len(system.entries)
    rngs = [np.random.default_rng([seed, k]) for k in range(6 if n <= 5_000 else 2 if n <= 200_000 else 1)]
    noises = np.array([rng.standard_normal(n, np.float32) for rng in rngs], system.covariance.dtype)
    drawn = [
        system.covariance.draw(rng).add_observed(e[None].copy()) for rng, e in zip(rngs, noises, strict=True)
    ]
    return np.vstack(drawn), noises


def _updated(mixture: Mixture, system: System, x: Floats) -> Mixture:
    shown, drawn = _energies(mixture, system, x)
    ratios, totals = {}, [np.zeros((2, len(each.blocks))) for each in mixture.features]
    for roles in mixture.tables:
        features = [mixture.features[mode] for mode in roles.shared]
        ratios[roles] = (_by_block(shown[roles], features) + _TERM_DAMPING) / (
            _by_block(drawn[roles], features) + _TERM_DAMPING
        )
        # What is left, once the term has its new weight, is how features differ within their block.
        left = np.array([shown[roles], drawn[roles] * _by_feature(ratios[roles], features)])
        for axis, mode in enumerate(roles.shared, 1):
            totals[mode] += left.swapaxes(1, axis).reshape(2, left.shape[axis], -1).sum(axis=2)

    weights: Weights = {}
    for name, weight in mixture.weights.items():
        roles, slot = mixture.slot(name)
        weights[name] = weight and weight * float(_limited(ratios[roles][slot] ** _OVERSHOOT))
    prior = _NOISE_PRIOR * max(1 - x.shape[1] / _TINY_TABLE, 0)
    squares = x[0] @ x[0] + prior * _FIRST_SHARES["noise"] / mixture.noise
    noise = mixture.noise * float(_limited(squares / (np.vecdot(x[1:], x[1:]).mean() + prior)))
    relevant = tuple(map(_relevant, mixture.features, totals, strict=True))
    return replace(mixture, features=relevant, weights=weights, noise=max(noise, MIN_NOISE))


def _relevant(features: LevelFeatures, energies: Floats) -> LevelFeatures:
    shown, drawn = energies @ features.neighbours
    # A faint band is damped in proportion, so that it can still grow if the data show it.
    damping = np.minimum(_FEATURE_DAMPING, _FAINT_DAMPING * drawn) + np.finfo(float).tiny
    changes = _limited((shown + damping) / (drawn + damping))
    changes[0] = 1  # the constant's terms have weights of their own
    return features.reweighted(features.kernel.weights * changes)


def _energies(mixture: Mixture, system: System, x: Floats) -> tuple[Energies, Energies]:
    """αᵀ K_t α for each product of features: the data's, and the mean of the draws'. α = x / √noise."""
    shown, drawn, term = {}, {}, 0
    squares = system.covariance.squared_projections(x)
    for roles, table in mixture.tables.items():
        features = [mixture.features[mode] for mode in roles.shared]
        relevances = reduce(np.multiply.outer, [each.kernel.weights for each in features], np.ones(()))
        weights = _by_feature(table, features) * relevances / mixture.noise
        energies = squares[term].reshape(len(x), *weights.shape) * weights
        shown[roles], drawn[roles] = energies[0], energies[1:].mean(axis=0)
        term += len([*mixture.terms_of(roles)])
    return shown, drawn


def _by_block(values: Floats, features: Sequence[LevelFeatures]) -> Floats:
    for each in features:
        values = np.tensordot(values, each.members, (0, 0))
    return values


def _by_feature(values: Floats, features: Sequence[LevelFeatures]) -> Floats:
    return np.asarray(values[np.ix_(*(each.blocks for each in features))])


def _limited(ratios: Floats) -> Floats:
    return np.clip(ratios, 1 / _MOST_CHANGE, _MOST_CHANGE)
