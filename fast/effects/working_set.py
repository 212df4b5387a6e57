"""REML over many blocks, most of them useless, by a working set.

    repeat:  maximise ℓ over the working set
             keep its blocks of positive variance, and add the best of the others that pass a score test
    until none passes

Only the rounds touch the rows.
"""

from collections.abc import Callable

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.effects.elimination import Elimination
from convexmtl.fast.effects.likelihood import Evaluation, Response
from convexmtl.fast.effects.reml import ROUGHLY, Ascent, Criterion
from convexmtl.fast.effects.score_test import margins

_ADMITTED = 6  # blocks a round, or as many as are kept: while a strong one is missing, its neighbours pass
_RETRIAL = 0.5  # deviations by which a refused block's score must rise before it is tried again
_MOST_TRIALS = 3


def ascend(
    target: Response,
    target_on: Callable[[tuple[int, ...]], Response],
    elimination: Callable[[tuple[int, ...]], Elimination],
    criterion: Criterion,
    ratios: Floats,
    tol: float,
) -> Ascent:
    """From the blocks of `target`. `ratios` has θ for every block, and is updated in place."""
    refused = np.full(len(ratios), -np.inf)  # the margin at which each block was last tried in vain
    trials, entering, guess, n_steps = np.zeros(len(ratios)), np.zeros(0, np.int64), None, 0
    while True:
        chosen = target.equations.arrangement.chosen
        ascent = Ascent(target, criterion.on(chosen), ratios[chosen], guess, n_steps)
        ascent.climb(max(tol, ROUGHLY))
        ratios[chosen] = ascent.point.ratios
        trials[chosen] += 1
        refused[ratios > 0] = -np.inf
        outside = np.flatnonzero((trials < _MOST_TRIALS) & (ratios == 0))
        in_vain = 0 < len(entering) < _ADMITTED and not ratios[entering].any()  # so nothing has changed
        settled = ascent.gain or in_vain
        entering = outside[:0] if settled else _entering(ascent.point, criterion, outside, refused)
        following = tuple(np.union1d(np.flatnonzero(ratios), entering).tolist())
        # Where the likelihood is approximate, it may be exact without the useless blocks.
        better = len(entering) or (not target.equations.direct and len(elimination(following).nests) < 2)
        if ascent.gain or list(following) == chosen or not better:
            ascent.climb(tol)
            return ascent
        target, n_steps = target_on(following), ascent.n_steps
        guess = ascent.point.coefficients_for(target.equations.arrangement)


def _entering(point: Evaluation, criterion: Criterion, outside: Ints, refused: Floats) -> Ints:
    """The best of the blocks `outside` that pass the score test. Each counts as `refused` until it proves its worth."""
    tried = np.isin(outside, point.equations.arrangement.chosen)
    if tried.all():
        return outside[:0]
    margin = margins(point, criterion.noise_at(point), outside.tolist(), criterion.costs[outside])
    refused[outside[tried]] = margin[tried]
    passed = np.flatnonzero(margin > np.maximum(refused[outside] + _RETRIAL, 0))
    best = passed[np.argsort(-margin[passed])[: max(_ADMITTED, np.count_nonzero(point.ratios))]]
    refused[outside[best]] = margin[best]
    return outside[best]
