"""Which kinds of low rank a table has, chosen on held-out rows. The fit itself chooses the ranks, by pruning."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convexmtl import progress
from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.refinement.backfitting import Backfit
from convexmtl.multilinear.refinement.components import Joint, OneMode
from convexmtl.multilinear.refinement.remainder import with_remainder
from convexmtl.multilinear.refinement.symptoms import Symptoms
from convexmtl.multilinear.refinement.traits import level_traits
from convexmtl.multilinear.tuning.folds import Mask

type Judge = Callable[[Floats], float]  # from z on every row to the loss on those held out

WORTH = 0.001  # of the held-out loss, for a fit to displace an earlier and simpler one
_FEWEST_ROWS = 30  # fewer cannot both fit a factor and judge it
_MOST_MODES = 13  # a core with two directions in each has 8,192 entries

_NOTABLE = 0.02  # of the held-out loss: a gain from which more may be found another way
_LARGE = 0.1  # one that is worth the slowest fit, of both kinds together
_MINOR = 0.3  # of what the joint component explains: effects that explain less are taken for a shadow of it
_DOMINANT = 0.8  # of the variance of y: offsets that explain more would drown the other directions
_FIRST_RANK, _FIRST_CORE = 16, 700  # to prune from: the most in a mode, and about the most in the core
_MOST_RANK, _MOST_CORE = 64, 2**_MOST_MODES  # to grow to
_MOST_NUMBERS = 2**26  # in the posterior covariances of one mode's levels: half a gigabyte
_ONE_MODE_RANK = 8  # to prune from; it doubles if all survive
_EXTRA = 3  # directions, for what more rows can show, and as a way round local optima
_SPARE = 0.25  # of a rank: where the residuals have a spike, pruning so little does not show that it sufficed
_COLD, _COLD_MATRIX = 0.05, 0.15  # where annealing starts; a matrix has fewer local optima to escape


def refinable(rows: Rows) -> bool:
    n_modes = sum(size > 1 for size in rows.design.task_shape) + bool(rows.design.x.shape[1])
    return 2 <= n_modes <= _MOST_MODES and len(rows) >= _FEWEST_ROWS and bool(np.ptp(rows.y))


@dataclass(frozen=True)
class Scheme:
    """The ranks to prune from: of the `joint` component in each mode, and of one `apart` for some modes.

    The effects that go `first` are fitted before the components.
    """

    joint: dict[int, int] = field(default_factory=dict)
    apart: dict[int, int] = field(default_factory=dict)
    first: Effects | None = None


class SchemeSearch:
    """`start` is the convex fit's z, or None if its W is 0."""

    def __init__(self, symptoms: Symptoms, start: Floats | None) -> None:
        self.symptoms, self.start, self.grid = symptoms, start, symptoms.grid
        pseudo_rows = symptoms.effects.rows.counts.max() > 1  # in which the score test sees nothing
        self.effects = (
            with_remainder(symptoms.effects) if pseudo_rows or symptoms.remainder else symptoms.effects
        )
        self.matrix = len(self.grid.modes) == 2

    def choose(self, kept: Mask, judge: Judge, plain: float) -> tuple[Scheme, Backfit]:
        """Each scheme is tried only where the best fit so far points to it. `plain` is the effects' loss."""
        # In a bare matrix the offsets cost the joint component one direction each, and then share its traits.
        bare, symptoms = self.matrix and self.grid.x is None, self.symptoms
        leading = bare or symptoms.strong
        scheme = Scheme(self._first_ranks(), {}, self._dominant if leading else self.effects)
        best = self.fit(scheme, kept)

        def improves(other: Scheme) -> bool:
            nonlocal scheme, best
            fit = self.fit(other, kept)
            if better := judge(fit.fitted) < (1 - WORTH) * judge(best.fitted):
                scheme, best = other, fit
            return better

        def grow(spiked: bool) -> None:
            while (larger := self._grown(scheme, best, spiked=spiked)) != scheme:
                before = judge(best.fitted)
                if not improves(larger) or judge(best.fitted) > (1 - _NOTABLE) * before:
                    return
                spiked = bool(symptoms.spikes(best.residuals, best.weights))

        nothing, found = judge(np.full(len(kept), self._mean)), judge(best.fitted)
        if found > (1 - WORTH) * plain and not symptoms.strong:
            return scheme, best
        if leading:
            per_level = any(term.basis and term.per for term in self.effects.active)
            others = per_level or not (bare or scheme.first)
            if others and nothing - plain > _MINOR * (nothing - found):
                improves(replace(scheme, first=self.effects))
        elif found < (1 - _NOTABLE) * plain:
            improves(replace(scheme, first=self._dominant))
        left = symptoms.spikes(best.residuals, best.weights)
        grow(bool(left))
        if left and not self.matrix:
            before, together = scheme, replace(scheme, apart=self._apart(left))
            improves(Scheme({}, self._apart([*symptoms.shown, *left]), scheme.first))
            if scheme.joint and judge(best.fitted) < (1 - _LARGE) * plain:
                improves(together)
            if scheme is not before:
                grow(spiked=False)
        return self._narrowed(scheme, best), best

    def fit(self, scheme: Scheme, kept: Mask) -> Backfit:
        progress.report("measuring the kernels")
        fit, spectra = Backfit(self.effects, kept, scheme.first), self.symptoms.spectra
        # The convex fit's directions lead, and its residuals supply those that it shrank to nothing.
        seen = fit.residuals if self.start is None else (self.start + fit.y) / 2 - fit.fitted
        if scheme.joint:
            joint = Joint(spectra, scheme.joint, seen, fit.weights)
            fit.anneal([joint], _COLD_MATRIX if self.matrix else _COLD)
            joint.offer(self._traits)
            fit.settle()
            seen = fit.residuals
        if scheme.apart:
            seen = seen / math.sqrt(len(scheme.apart))
            ranks = scheme.apart.items()
            fit.anneal([OneMode(spectra[k], rank, seen, fit.weights) for k, rank in ranks], _COLD_MATRIX)
            fit.settle()
        return fit

    @cached_property
    def _mean(self) -> float:
        return float(np.average(self.effects.response, weights=self.effects.weights))

    @cached_property
    def _dominant(self) -> Effects | None:
        """The shared terms and each level's offset, if they explain most of y."""
        effects, y, weights = self.effects, self.effects.response, self.effects.weights
        most = (1 - _DOMINANT) * (weights @ (y - self._mean) ** 2)
        if weights @ (y - effects.fitted) ** 2 > most:
            return None
        main = [len(term.per) <= (term.basis is None) for term in effects.terms]
        fit = effects.model.solve(y, effects.variances * main, effects.noise, weights)
        return replace(effects, fit=fit) if weights @ (y - fit.fitted) ** 2 <= most else None

    @cached_property
    def _traits(self) -> dict[int, Floats]:
        return level_traits(self.grid)

    def _room(self, mode: int) -> int:
        size = self.grid.size(mode)
        return min(size, _MOST_RANK, math.isqrt(_MOST_NUMBERS // size))

    def _first_ranks(self) -> dict[int, int]:
        """As even as the sizes allow. Many modes may have a large core, so that each has a direction to spare."""
        for cap in range(_FIRST_RANK, 1, -1):
            ranks = {mode: min(self._room(mode), cap) for mode in self.grid.modes}
            if math.prod(ranks.values()) <= (_FIRST_CORE if cap > 4 else _MOST_CORE):
                break
        return ranks

    def _apart(self, modes: Iterable[int]) -> dict[int, int]:
        return {mode: min(self._room(mode), _ONE_MODE_RANK) for mode in modes}

    def _narrowed(self, scheme: Scheme, fit: Backfit) -> Scheme:
        """With a few directions more than the fit kept, which makes the later fits of a large core much quicker."""
        found = next((each.mode_ranks for each in fit.components if isinstance(each, Joint)), scheme.joint)
        return replace(scheme, joint={k: min(rank, found[k] + _EXTRA) for k, rank in scheme.joint.items()})

    def _grown(self, scheme: Scheme, fit: Backfit, *, spiked: bool) -> Scheme:
        """Twice the rank wherever the fit had no direction to spare, if there is room."""
        for component in fit.components:
            kind = "joint" if isinstance(component, Joint) else "apart"
            given, wanted = getattr(scheme, kind), {}
            # Where the residuals have no spike, weak directions show that the rank has reached the noise.
            needed = component.ranks if spiked else component.firm_ranks(fit.noise)
            for (k, rank), count in zip(component.mode_ranks.items(), needed, strict=False):
                full = (max(needed) if len(needed) == 2 else count) >= (1 - _SPARE * spiked) * given[k]
                wanted[k] = min(2 * given[k] if full else min(rank + 1, given[k]), self._room(k))
            if any(wanted[k] > given[k] for k in wanted) and math.prod(wanted.values()) <= _MOST_CORE:
                scheme = replace(scheme, **{kind: given | wanted})
        return scheme
