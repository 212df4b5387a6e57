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
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.remainder import remainder, with_remainder
from convexmtl.multilinear.refinement.spectrum import Spectrum
from convexmtl.multilinear.refinement.traits import level_traits
from convexmtl.multilinear.tuning.folds import Mask

type Judge = Callable[[Floats], float]  # from z on every row to the loss on those held out

WORTH = 0.001  # of the held-out loss, for a fit to displace an earlier and simpler one
_FEWEST_ROWS = 30
_MOST_MODES = 13  # a core with two directions in each has 8,192 entries

# Shares of what the effects leave unexplained.
_PROMISING = 0.005  # where the convex fit gains less, and no spike is strong, nothing is tried
_FAINT = 0.01  # a spike so small is not worth a fit
_NOTABLE = 0.02  # a gain from which more may be found another way
_STRONG = 0.05  # a spike or a gain so large may be hiding in the effects too

_FEW_ROWS = 5_000  # below which a fit is so quick that less will do
_MINOR = 0.3  # of what the joint component explains: effects that explain less are taken for a shadow of it
_DOMINANT = 0.8  # of the variance of y
_FIRST_RANK, _FIRST_CORE = 16, 700  # to prune from: the most in a mode, and about the most in the core
_MOST_RANK, _MOST_CORE = 64, 2**_MOST_MODES  # to grow to
_MOST_NUMBERS = 2**26  # in the posterior covariances of one mode's levels: half a gigabyte
_ONE_MODE_RANK = 8
_SPARE = 0.25  # of a rank: where the residuals have a spike, pruning so little does not show that it sufficed
_COLD, _COLD_MATRIX = 0.05, 0.3  # where annealing starts; a matrix has no local optima to escape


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
    """`effects` are fitted to y alone. `start` is the convex fit's z, or None if its W is 0, and `promise` is the
    share of the effects' held-out loss that it removes."""

    def __init__(
        self, grid: ObservedTensor, effects: Effects, start: Floats | None, promise: float, seed: int
    ) -> None:
        self.grid, self.effects, self.start, self.promise = grid, effects, start, promise
        self.matrix = len(grid.modes) == 2
        self._spectra, self._rng = {k: Spectrum(grid, k) for k in grid.modes}, np.random.default_rng(seed)

    @property
    def promising(self) -> bool:
        return len(self.grid.modes) > 1 and (self.promise > _PROMISING or self._strong)

    def choose(self, kept: Mask, judge: Judge, plain: float) -> tuple[Scheme, Backfit]:
        """Each scheme is tried only where the best fit so far points to it. `plain` is the effects' loss."""
        if self._remainder:
            self.effects = with_remainder(self.effects)
        # In a bare matrix the offsets cost the joint component one direction each, and then share its traits.
        bare = self.matrix and self.grid.x is None
        scheme = Scheme(self._first_ranks(), {}, self._dominant if bare or self._strong else self.effects)
        best = self.fit(scheme, kept)

        def improves(other: Scheme) -> bool:
            nonlocal scheme, best
            fit = self.fit(other, kept)
            if better := judge(fit.fitted) < (1 - WORTH) * judge(best.fitted):
                scheme, best = other, fit
            return better

        nothing, found = judge(np.full(len(kept), self._mean)), judge(best.fitted)
        if found > (1 - WORTH) * plain and not self._strong:
            return scheme, best
        if bare or self._strong:
            others = any(term.basis and term.per for term in self.effects.active) or not (
                bare or scheme.first
            )
            if others and nothing - plain > _MINOR * (nothing - found):
                improves(replace(scheme, first=self.effects))
        elif found < (1 - _NOTABLE) * plain:
            improves(replace(scheme, first=self._dominant))
        left = self._spikes(best.residuals, best.weights)
        if left and not self.matrix:
            together = replace(scheme, apart=self._apart(left))
            improves(Scheme({}, self._apart([*self._shown, *left]), scheme.first))
            if any(isinstance(each, Joint) for each in best.components):
                improves(together)
        while (larger := self._grown(scheme, best, spare=_SPARE * bool(left))) != scheme and improves(larger):
            left = self._spikes(best.residuals, best.weights)
        return scheme, best

    def fit(self, scheme: Scheme, kept: Mask) -> Backfit:
        progress.report("measuring the kernels")
        fit = Backfit(self.effects, kept, scheme.first)
        # The convex fit's directions lead, and its residuals supply those that it shrank to nothing.
        seen = fit.residuals if self.start is None else (self.start + fit.y) / 2 - fit.fitted
        if scheme.joint:
            joint = Joint(self._spectra, scheme.joint, seen, fit.weights)
            fit.anneal([joint], _COLD_MATRIX if self.matrix else _COLD)
            joint.offer(self._traits)
            fit.settle()
            seen = fit.residuals
        if scheme.apart:
            seen = seen / math.sqrt(len(scheme.apart))
            ranks = scheme.apart.items()
            fit.anneal(
                [OneMode(self._spectra[k], rank, seen, fit.weights) for k, rank in ranks], _COLD_MATRIX
            )
            fit.settle()
        return fit

    @cached_property
    def _mean(self) -> float:
        return float(np.average(self.effects.response, weights=self.effects.weights))

    @cached_property
    def _dominant(self) -> Effects | None:
        """The shared terms and each level's offset, if they are so large that they would drown the other directions."""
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

    @cached_property
    def _shown(self) -> dict[int, float]:
        """The spikes that the effects leave. Offsets with about one row each leave nothing, and are set aside."""
        effects, design = self.effects, self.effects.rows.design
        residuals = effects.response - effects.fitted
        for term, coefficients in zip(effects.terms, effects.fit.coefficients, strict=True):
            if term.basis is None and 2 * len(coefficients) > len(design):
                residuals = residuals + coefficients[design.groups(term.per)[0], 0]
        return self._spikes(residuals, effects.weights)

    @property
    def _strong(self) -> bool:
        least = _STRONG * min(len(self.effects.rows) / _FEW_ROWS, 1.0)
        return (
            self.promise > least or max(self._shown.values(), default=0.0) > least or self._remainder > least
        )

    @cached_property
    def _remainder(self) -> float:
        return remainder(self.effects)

    def _spikes(self, residuals: Floats, weights: Floats) -> dict[int, float]:
        """For each mode that has one, the share of the residuals' variance that is in its leading direction."""
        # Effects per task leave its rows their noise, but shrink their sum.
        between = np.square(self.grid.sums(weights * residuals)).sum() / self.grid.energies.sum()
        between *= self.effects.rows.counts @ (weights > 0) / weights.sum()
        variance = min(weights @ residuals**2, between) / weights.sum()
        spikes = {mode: self._spectra[mode].spike(weights * residuals, self._rng) for mode in self.grid.spectral_modes}
        return {mode: float(spike / variance) for mode, spike in spikes.items() if spike > _FAINT * variance}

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

    def _grown(self, scheme: Scheme, fit: Backfit, spare: float) -> Scheme:
        """Twice the rank wherever the fit dropped at most the share `spare` of the directions, if there is room."""
        for component in fit.components:
            kind = "joint" if isinstance(component, Joint) else "apart"
            given, wanted = getattr(scheme, kind), {}
            for k, rank in component.mode_ranks.items():
                wanted[k] = min(2 * given[k] if rank >= (1 - spare) * given[k] else rank + 1, self._room(k))
            if any(wanted[k] > given[k] for k in wanted) and math.prod(wanted.values()) <= _MOST_CORE:
                scheme = replace(scheme, **{kind: given | wanted})
        return scheme
