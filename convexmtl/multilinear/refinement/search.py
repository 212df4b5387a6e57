"""Which kinds of low rank a table has, chosen on held-out rows. The fit itself chooses the ranks."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain

import numpy as np

from convexmtl import progress
from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.fast import cores
from convexmtl.multilinear.refinement.backfitting import Backfit, Effects, Mask, Target
from convexmtl.multilinear.refinement.components import Joint, OneMode
from convexmtl.multilinear.refinement.kronecker import Kronecker
from convexmtl.multilinear.refinement.observed import ObservedTensor
from convexmtl.multilinear.refinement.slopes import Slopes, worthwhile
from convexmtl.multilinear.refinement.spectrum import Spectrum

Traits = Callable[[], Mapping[int, Floats]]

_FEWEST_ROWS = 30
_STRONG = (
    0.05  # of the variance that the effects leave: a spike so large is tried even if the convex fit missed it
)
_PROMISING = 0.005  # where the convex fit gains less than this, and no spike is strong, nothing is tried
_FAINT = 0.01  # one so small is not worth a fit
_NOTABLE = 0.02  # of the held-out loss: a gain from which more may be found another way
_DOMINANT = (
    0.8  # of the variance of y: offsets that explain more would drown the other directions of a matrix
)
_FIRST_RANK, _FIRST_CORE = (
    16,
    700,
)  # to prune from: the most in a mode, and about the most entries of the core
_MOST_RANK, _MOST_CORE = 64, 8192  # to grow to
_ONE_MODE_RANK = 8
_SPARE = (
    0.25  # of a rank: where the residuals have structure, pruning so little does not show that it sufficed
)
_COLD, _COLD_MATRIX = 0.05, 0.3  # where annealing starts; a matrix has no local optima to escape
_HEAD_START = 3  # sweeps
_MINOR = 0.3  # of what the joint component explains: effects that explain less are taken for a shadow of it
_MANY_ROWS = 20_000  # from which the last fit goes on from the validated one; a fifth more rows add no rank


@dataclass(frozen=True, eq=False)
class Refinement:
    """Measured `terms`, of variance 1, and the `effects` as estimated beside them.

    `fitted` is z on every row. `y`, `weights` and `noise` are the working rows there. `ranks` has each term's rank
    in each mode, where −1 is the features'. `held_out` has the same model, fitted without each mask's rows.
    """

    terms: tuple[Kronecker, ...]
    effects: Effects
    fitted: Floats
    y: Floats
    weights: Floats
    noise: float
    ranks: tuple[dict[int, int], ...]
    rounds: int
    held_out: tuple[Refinement, ...] = ()

    @classmethod
    def of(cls, grid: ObservedTensor, fit: Backfit, slopes: Sequence[Slopes]) -> Refinement:
        terms = (*(each.term(fit.noise) for each in fit.components), *(each.term(fit) for each in slopes))
        ranks, z = tuple(each.mode_ranks for each in fit.components), fit.fitted
        for each in slopes:
            z = z + each.fitted(grid, fit, fit.y - z)
        return cls(terms, fit.effects, z, fit.y, fit.weights, fit.noise, ranks, fit.sweeps)


@dataclass(frozen=True)
class Scheme:
    """The ranks to prune from: of the `joint` component in each mode, and of one `apart` for some modes."""

    joint: dict[int, int] = field(default_factory=dict)
    apart: dict[int, int] = field(default_factory=dict)
    effects_first: bool = False


@cores()
def refine(
    x: Floats | None,
    tasks: Ints,
    task_shape: Shape,
    target: Target,
    *,
    effects: Effects,
    start: Floats | None,
    promise: float,
    held_out: Sequence[Mask],
    rng: np.random.Generator,
    traits: Traits = dict,
) -> Refinement | None:
    """None where the rows show no low rank.

    `effects` are fitted to the target alone. `start` is the convex fit's z, or None if its W is 0; `promise` is the
    share of the effects' held-out loss that it removes. The first mask
    of `held_out` chooses among the kinds of low rank. `traits()` describes the levels of some task modes, a row
    each and one more for a new label; it is called only if there is something to fit.
    """
    n_modes = sum(size > 1 for size in task_shape) + (x is not None)
    if n_modes < 2 or 2**n_modes > _MOST_CORE or len(tasks) < _FEWEST_ROWS or not np.ptp(target.y):
        return None
    grid = ObservedTensor(x, tasks, task_shape, target.weights)
    search = _Search(grid, target, effects, start, promise, cache(traits), rng)
    if promise < _PROMISING and not search.strong:
        return None
    scheme, fit = search.choose(~held_out[0])
    if not fit.components:
        return None
    slopes = list(worthwhile(grid, fit))
    fits = chain([fit], (search.fit(scheme, ~mask) for mask in held_out[1:]))
    trials = tuple(Refinement.of(grid, each, slopes) for each in fits)
    if len(tasks) >= _MANY_ROWS:
        fit.keep_all()
    else:
        fit = search.fit(scheme, np.ones(len(tasks), bool))
    return replace(Refinement.of(grid, fit, slopes), held_out=trials) if fit.components else None


@dataclass(eq=False)
class _Search:
    grid: ObservedTensor
    target: Target
    effects: Effects
    start: Floats | None
    promise: float
    traits: Traits
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.spectra = {mode: Spectrum(self.grid, mode) for mode in self.grid.modes}

    @cached_property
    def shown(self) -> dict[int, float]:
        """The spikes that the effects leave."""
        return self._spikes(self.target.y - self.effects.fitted, self.target.weights)

    @property
    def strong(self) -> bool:
        return self.promise > _STRONG or any(spike > _STRONG for spike in self.shown.values())

    def choose(self, kept: Mask) -> tuple[Scheme, Backfit]:
        """Each scheme is tried only where the best fit so far points to it."""
        grid, y, weights = self.grid, self.target.y, self.target.weights * kept
        matrix, mean = len(grid.modes) == 2, np.average(y, weights=weights)
        if bare := matrix and grid.x is None:  # offsets cost one direction each, and then share the traits
            effects_first = weights @ (y - self.effects.fitted) ** 2 < (1 - _DOMINANT) * (
                weights @ (y - mean) ** 2
            )
        else:
            effects_first = not self.strong
        scheme = Scheme(_first_ranks({mode: grid.size(mode) for mode in grid.modes}), {}, effects_first)
        best = self.fit(scheme, kept)

        def improves(other: Scheme) -> bool:
            nonlocal scheme, best
            fit = self.fit(other, kept)
            if better := best.better(fit.fitted, best.fitted):
                scheme, best = other, fit
            return better

        if not bare:
            nothing, plain = (
                best.loss(z) for z in (np.full(len(y), mean), self.effects.solve(y, weights).fitted)
            )
            found = best.loss(best.fitted)
            if (
                found < (1 - _NOTABLE) * plain
                if effects_first
                else nothing - plain > _MINOR * (nothing - found)
            ):
                improves(replace(scheme, effects_first=not effects_first))
        left = self._spikes(best.residuals, best.weights)
        if left and not matrix:
            together = replace(scheme, apart=self._apart(left))
            improves(Scheme({}, self._apart([*self.shown, *left]), scheme.effects_first))
            if together.joint and best.components:
                improves(together)
        while (larger := self._grown(scheme, best, spare=_SPARE * bool(left))) != scheme and improves(larger):
            left = self._spikes(best.residuals, best.weights)
        return scheme, best

    def fit(self, scheme: Scheme, kept: Mask) -> Backfit:
        progress.report("measuring the kernels")
        fit = Backfit(self.target, kept, self.effects, effects_first=scheme.effects_first)
        # The convex fit's directions lead, and its residuals supply those that it shrank to nothing.
        seen = fit.residuals if self.start is None else (self.start + fit.y) / 2 - fit.fitted
        if scheme.joint:
            joint = Joint(self.spectra, scheme.joint, seen, fit.weights)
            fit.anneal([joint], _COLD if len(scheme.joint) > 2 else _COLD_MATRIX)
            joint.offer(self.traits())
            fit.settle(_HEAD_START)
            seen = fit.residuals
        if scheme.apart:
            seen = seen / math.sqrt(len(scheme.apart))
            fit.anneal(
                [OneMode(self.spectra[k], rank, seen, fit.weights) for k, rank in scheme.apart.items()],
                _COLD_MATRIX,
            )
            fit.settle(_HEAD_START)
        return fit

    def _spikes(self, residuals: Floats, weights: Floats) -> dict[int, float]:
        """For each mode that has one, the share of the residuals' variance that is in its leading direction."""
        modes = self.grid.modes
        modes = modes if len(modes) > 2 else (min(modes, key=self.grid.size),)  # a matrix has one spectrum
        variance = np.average(residuals**2, weights=weights)
        spikes = {mode: self.spectra[mode].spike(weights * residuals, self.rng) for mode in modes}
        return {mode: float(spike / variance) for mode, spike in spikes.items() if spike > _FAINT * variance}

    def _apart(self, modes: Iterable[int]) -> dict[int, int]:
        return {mode: min(self.grid.size(mode), _ONE_MODE_RANK) for mode in modes}

    def _grown(self, scheme: Scheme, fit: Backfit, spare: float) -> Scheme:
        """Twice the rank wherever the fit dropped at most the share `spare` of the directions, if there is room."""
        for component in fit.components:
            found, kind = component.mode_ranks, "joint" if isinstance(component, Joint) else "apart"
            given = getattr(scheme, kind)
            wanted = {
                k: min(
                    2 * given[k] if rank >= (1 - spare) * given[k] else rank + 1,
                    self.grid.size(k),
                    _MOST_RANK,
                )
                for k, rank in found.items()
            }
            if any(wanted[k] > given[k] for k in wanted) and math.prod(wanted.values()) <= _MOST_CORE:
                scheme = replace(scheme, **{kind: given | wanted})
        return scheme


def _first_ranks(sizes: dict[int, int]) -> dict[int, int]:
    """As even as the sizes allow. Many modes may have a large core, so that each has a direction to spare."""
    for cap in range(_FIRST_RANK, 1, -1):
        ranks = {mode: min(size, cap) for mode, size in sizes.items()}
        if math.prod(ranks.values()) <= (_FIRST_CORE if cap > 4 else _MOST_CORE):
            break
    return ranks
