"""The spread of levels that have no observations.

Such a level lacks features that the others have. Its entry of an identity kernel changes no mean, so it is
free to take up their variance. For an unseen label that is measured, by predicting the training data as if the
labels of a column, or of two, were new. For one in a side table, it is what the first model leaves to its other terms.
"""

from collections.abc import Collection
from itertools import combinations

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term
from convexmtl.fast.gp import Surfaces, prior_variance
from convexmtl.gp.auto.mixture import Mixture
from convexmtl.gp.blocks.relevance import CONSTANT
from convexmtl.gp.blocks.side_features import SIDE_BLOCKS
from convexmtl.gp.observations import Observations
from convexmtl.intervals import Calibration

_ROWS = 20_000  # measure a spread to a hundredth
_LEAST_FACTOR = 0.1  # of an identity's variance: the difference that sets it can err by as much
_ROWS_PER_LEVEL = 4  # that count towards the errors' shape: a level's rows share its offset


def terms_for_all_levels(
    first: Mixture, last: Mixture, data: Observations, fitted: Surfaces
) -> tuple[list[Term], dict[int, Calibration]]:
    """The last mixture's terms, adjusted for levels without rows; and by mode, the shape of those levels' errors."""
    sample = data.take(np.random.default_rng(0).permutation(len(data))[:_ROWS])
    terms, tasks, shapes, lacks = last.terms(), range(data.n_tasks), {}, []

    def errors(modes: Collection[int]) -> Floats:
        return np.asarray(sample.y - fitted.at(sample.as_unseen(modes))[0])

    def stated(some: list[Term], modes: Collection[int]) -> float:
        free = [term for term in some if _identities(term) & {*data.family(modes)}]
        return float(np.average(prior_variance(free, sample.as_unseen(modes)), weights=sample.influence))

    noise = last.noise * float(np.average(1 / sample.weights, weights=sample.influence))
    for mode in tasks:
        found, n_levels = errors([mode]), 1 / float(data.shares[mode] @ data.shares[mode])
        # A new level lies further from the mean of those seen than they do themselves.
        unseen = (sample.mean_square(found) - noise) * (n_levels + 1) / max(n_levels - 1, 1)
        listed = _beyond_side(first, mode) + first.noise - last.noise
        own = [term for term in terms if _identities(term) == {mode}]
        others = [term for term in terms if _identities(term) != {mode}]
        if present := stated(own, [mode]):
            grouped = [term for term in others if mode in _identities(term)]
            listed_factor = max((listed - stated(grouped, [mode])) / present, _LEAST_FACTOR)
            unseen_factor = max((unseen - stated(others, [mode])) / present, listed_factor)
            factors = _by_kind(data, mode, 1, listed_factor, unseen_factor)
            terms = [*others, *(_widened(term, mode, factors) for term in own)]
        lacks.append(_by_kind(data, mode, 0, np.clip(listed / unseen, 0, 1) if unseen > 0 else 1, 1))
        found = (found * np.sqrt(sample.influence))[: round(_ROWS_PER_LEVEL * n_levels)]
        shapes[mode] = Calibration.of(found / (np.sqrt(np.mean(found**2)) or 1))
    for pair in combinations(tasks, 2):
        if (deficit := sample.mean_square(errors(pair)) - noise - stated(terms, pair)) > 0:
            terms.append(offset_term(data, {pair[0]: deficit * lacks[pair[0]], pair[1]: lacks[pair[1]]}))
    return terms, shapes


def offset_term(data: Observations, variances: dict[int, Floats]) -> Term:
    """An independent offset for each level, or tuple of levels, of the given modes."""
    return tuple(
        Diagonal(variances[mode]) if mode in variances else LowRank.constant(size)
        for mode, size in enumerate(data.shape)
    )


def _identities(term: Term) -> set[int]:
    return {mode for mode, kernel in enumerate(term) if isinstance(kernel, Diagonal)}


def _widened(term: Term, mode: int, factors: Floats) -> Term:
    kernels: list[Kernel] = list(term)
    own = term[mode]
    assert isinstance(own, Diagonal)
    kernels[mode] = Diagonal(own.values * factors)
    return tuple(kernels)


def _beyond_side(mixture: Mixture, mode: int) -> float:
    """The variance of the terms that a level's row of a side table does not determine."""
    return sum(
        each for name, each in mixture.variances().items() if name[mode] not in (CONSTANT, *SIDE_BLOCKS)
    )


def _by_kind(data: Observations, mode: int, observed: float, listed: float, unseen: float) -> Floats:
    return np.append(np.where(data.shares[mode][:-1] > 0, observed, listed), unseen)
