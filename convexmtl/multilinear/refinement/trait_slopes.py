"""A slope for each level of one task mode, on the traits of another's: the kernel I ⊗ Φ Φᵀ.

It takes up the many weak directions that a Tucker fit drops. A direction must pass a threshold to be learnt in both
modes at once, but with one side given it need not.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast import Block, MixedModel
from convexmtl.multilinear.refinement.backfitting import Backfit
from convexmtl.multilinear.refinement.components import Joint
from convexmtl.multilinear.refinement.kronecker import Kronecker
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.search import WORTH, Judge

_WIDTHS = 8, 32  # the fewest and the most principal components of the traits
_MOST_NUMBERS = 2**25  # rows × width
_SHARES = 0.03, 0.1, 0.3  # of the noise's variance, tried in turn


@dataclass(frozen=True, eq=False)
class TraitSlopes:
    """Per level of the mode `per`, on the `traits` of the mode `on`, with a `share` of the noise's variance."""

    per: int
    on: int
    traits: Floats
    share: float

    def term(self, fit: Backfit) -> Kronecker:
        scale = np.sqrt(self.share * fit.noise / (fit.weights.sum() / (fit.alone.rows.counts @ fit.kept)))
        name = f"{{{self.per}}} slopes on the traits of {{{self.on}}}"
        return Kronecker(name, (self.per,), factors={self.on: scale * self.traits})

    def fitted(self, grid: ObservedTensor, fit: Backfit, residuals: Floats) -> Floats:
        block = Block(grid.tasks[:, self.per], grid.size(self.per), self.term(fit).columns(None, grid.tasks))
        return MixedModel([block], len(residuals)).solve(residuals, 1.0, fit.noise, fit.weights).fitted


def with_slopes(grid: ObservedTensor, fit: Backfit, slopes: Iterable[TraitSlopes]) -> Floats:
    """z, after each has been fitted to what the earlier ones leave."""
    z = fit.fitted
    for each in slopes:
        z = z + each.fitted(grid, fit, fit.y - z)
    return z


def worthwhile(grid: ObservedTensor, fit: Backfit, judge: Judge) -> tuple[list[TraitSlopes], Floats]:
    """Those that lower the held-out loss, and z with them. REML cannot tell, as the fit has used up the residuals."""
    width = min(_WIDTHS[1], _MOST_NUMBERS // len(grid.tasks))
    known = next((each.traits for each in fit.components if isinstance(each, Joint)), {})
    chosen, z = [], fit.fitted
    for per, on in permutations(grid.task_modes, 2):
        if on not in known or min(width, known[on].shape[1]) < _WIDTHS[0]:
            continue
        shares = np.bincount(grid.tasks[:, on], fit.weights, len(known[on])) / fit.weights.sum()
        values, axes = np.linalg.eigh((known[on].T * shares) @ known[on])
        traits = known[on] @ axes[:, -width:] / np.sqrt(values[-width:].sum())
        best, before = [], z
        for slopes in (TraitSlopes(per, on, traits, share) for share in _SHARES):
            trial = before + slopes.fitted(grid, fit, fit.y - before)
            if not judge(trial) < (1 - WORTH) * judge(z):
                break
            best, z = [slopes], trial
        chosen += best
    return chosen, z
