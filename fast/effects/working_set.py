"""REML over many blocks, most of them useless, by a working set.

    repeat:  maximise ℓ over the working set
             keep its blocks of positive variance, and add the best of the others that pass a score test
    until none passes

Only the rounds touch the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.effects.elimination import Elimination
from convexmtl.fast.effects.likelihood import Evaluation, Response
from convexmtl.fast.effects.reml import MOST_RATIO, ROUGHLY, Ascent, Criterion
from convexmtl.fast.effects.score_test import margins

_ADMITTED = 6  # blocks a round, or as many as are kept: while a strong one is missing, its neighbours pass
_RETRIAL = 0.5  # deviations by which a refused block's score must rise before it is tried again
_MOST_TRIALS = 3


@dataclass
class WorkingSet:
    """The state of the search. The arrays have an entry for every block, and are updated in place."""

    target_on: Callable[[tuple[int, ...]], Response]
    elimination: Callable[[tuple[int, ...]], Elimination]
    chosen: tuple[int, ...]
    ratios: Floats
    refused: Floats  # the margin at which each block was last tried in vain, or −∞
    tol: float
    max_steps: int

    def ascend(self, criterion: Criterion, fixed: Floats) -> Ascent:
        """`fixed` has NaN for the variances to estimate."""
        ratios, trials = self.ratios, np.zeros(len(fixed))
        entering: list[int] = []
        ratios[fixed > 0] = fixed[fixed > 0] / (criterion.noise or 1.0)
        ascent: Ascent | None = None
        while True:
            chosen, target, last = list(self.chosen), self.target_on(self.chosen), ascent
            guess = None if last is None else last.point.coefficients_for(target.equations.arrangement)
            ascent = Ascent(target, criterion.on(chosen), ratios[chosen], guess)
            ascent.n_steps = last.n_steps if last else 0
            ascent.climb(max(self.tol, ROUGHLY), self.max_steps)
            ratios[chosen] = ascent.point.ratios
            trials[chosen] += 1
            self.refused[ratios > 0] = -np.inf
            outside = np.flatnonzero(np.isnan(fixed) & (trials < _MOST_TRIALS) & (ratios == 0))
            in_vain = 0 < len(entering) < _ADMITTED and not ratios[entering].any()  # so nothing has changed
            entering = [] if ascent.gain or in_vain else self._entering(ascent.point, criterion, outside)
            following = tuple(sorted(np.flatnonzero(ratios).tolist() + entering))
            # Where the likelihood is approximate, it may be exact without the useless blocks.
            better = entering or (not target.equations.direct and len(self.elimination(following).nests) < 2)
            if ascent.gain or following == self.chosen or not better:
                ascent.climb(self.tol, self.max_steps)
                ratios[chosen] = ascent.point.ratios
                return ascent
            self.chosen = following

    def best_noise(self, criterion: Criterion, fixed: Floats) -> float:
        """σ² cannot be profiled out beside a fixed variance, so Brent's method searches for it."""
        from scipy.optimize import minimize_scalar  # rarely needed, and slow to import

        def loss(log: float) -> float:
            given = replace(criterion, noise=np.exp(log))
            point = self.ascend(given, fixed).point
            return -given.on(point.equations.arrangement.chosen)(point)

        most = np.log(criterion.noise_at(Evaluation(self.target_on(()), np.zeros(0), 0.0)))
        return float(np.exp(minimize_scalar(loss, bounds=(most - np.log(MOST_RATIO), most + 1)).x))

    def _entering(self, point: Evaluation, criterion: Criterion, outside: Ints) -> list[int]:
        tried = np.isin(outside, self.chosen)
        if tried.all():
            return []
        margin = margins(point, criterion.noise_at(point), outside.tolist(), criterion.costs[outside])
        self.refused[outside[tried]] = margin[tried]
        passed = np.flatnonzero(margin > np.maximum(self.refused[outside] + _RETRIAL, 0))
        best = passed[np.argsort(-margin[passed])[: max(_ADMITTED, np.count_nonzero(self.ratios))]]
        self.refused[outside[best]] = margin[best]  # until it proves its worth
        return list(outside[best].tolist())
