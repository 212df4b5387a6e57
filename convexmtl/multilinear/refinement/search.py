"""Which kinds of low rank a table has, chosen on held-out rows. The fit itself chooses the ranks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain

import numpy as np

from convexmtl import progress
from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.fast import cores
from convexmtl.multilinear.refinement.backfitting import Backfit, Effects, Mask, Target
from convexmtl.multilinear.refinement.components import Joint, OneMode
from convexmtl.multilinear.refinement.grid import Grid
from convexmtl.multilinear.refinement.kronecker import Kronecker
from convexmtl.multilinear.refinement.slopes import Slopes, worthwhile
from convexmtl.multilinear.refinement.spectrum import Unfolding

Traits = Callable[[], Mapping[int, Floats]]

_FEWEST_ROWS = 30
_FIRST_RANK, _FIRST_CORE = (
    16,
    700,
)  # to prune from: the most in a mode, and about the most entries of the core
_MOST_RANK, _MOST_CORE = 64, 8192  # to grow to
_ONE_MODE_RANK = 8
_SPARE = 0.25  # of a rank: where the residuals have structure, pruning so little does not show that it sufficed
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
    held_out: tuple["Refinement", ...] = ()

    @classmethod
    def of(cls, grid: Grid, fit: Backfit, slopes: Sequence[Slopes]) -> "Refinement":
        terms = (*(each.term(fit.noise) for each in fit.components), *(each.term(fit) for each in slopes))
        ranks, z = tuple(each.mode_ranks for each in fit.components), fit.fitted
        for each in slopes:
            z = z + each.fitted(grid, fit, fit.y - z)
        return cls(terms, fit.effects, z, fit.y, fit.weights, fit.noise, ranks, fit.sweeps)


@dataclass(frozen=True)
class Recipe:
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
    held_out: Sequence[Mask],
    rng: np.random.Generator,
    traits: Traits = dict,
) -> Refinement | None:
    """None where the rows show no low rank.

    `effects` are fitted to the target alone. `start` is the convex fit's z, or None if its W is 0. The first mask
    of `held_out` chooses among the kinds of low rank. `traits()` describes the levels of some task modes, a row
    each and one more for a new label; it is called only if there is something to fit.
    """
    n_modes = sum(size > 1 for size in task_shape) + (x is not None)
    if n_modes < 2 or 2**n_modes > _MOST_CORE or len(tasks) < _FEWEST_ROWS or not np.ptp(target.y):
        return None
    grid = Grid(x, tasks, task_shape, target.weights)
    search = _Search(grid, target, effects, start, cache(traits), rng)
    if start is None and not search.shown:
        return None
    recipe, fit = search.choose(~held_out[0])
    if not fit.components:
        return None
    slopes = list(worthwhile(grid, fit))
    fits = chain([fit], (search.fit(recipe, ~mask) for mask in held_out[1:]))
    trials = tuple(Refinement.of(grid, each, slopes) for each in fits)
    if len(tasks) >= _MANY_ROWS:
        fit.keep_all()
    else:
        fit = search.fit(recipe, np.ones(len(tasks), bool))
    return replace(Refinement.of(grid, fit, slopes), held_out=trials) if fit.components else None


@dataclass(eq=False)
class _Search:
    grid: Grid
    target: Target
    effects: Effects
    start: Floats | None
    traits: Traits
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.unfoldings = {mode: Unfolding(self.grid, mode) for mode in self.grid.modes}

    @cached_property
    def shown(self) -> list[int]:
        """The modes in which the effects leave structure."""
        return self._structured(self.target.weights * (self.target.y - self.effects.fitted))

    def choose(self, kept: Mask) -> tuple[Recipe, Backfit]:
        """Each recipe is tried only where the best fit so far points to it."""
        grid, y, weights = self.grid, self.target.y, self.target.weights * kept
        # In a bare matrix the offsets cost the joint component one direction each, and share its traits.
        matrix = len(grid.modes) == 2
        either = grid.x is not None or not matrix
        ranks = _first_ranks({mode: grid.size(mode) for mode in grid.modes})
        recipe = Recipe(ranks, effects_first=either and self.start is None)
        best = self.fit(recipe, kept)

        def improves(other: Recipe) -> bool:
            nonlocal recipe, best
            fit = self.fit(other, kept)
            if better := best.better(fit.fitted, best.fitted):
                recipe, best = other, fit
            return better

        if recipe.effects_first:
            if best.components:
                improves(replace(recipe, effects_first=False))
        elif either:
            nothing = best.loss(np.full(len(y), np.average(y, weights=weights)))
            plain = best.loss(self.effects.solve(y, weights).fitted)
            if nothing - plain > _MINOR * (nothing - best.loss(best.fitted)):
                improves(replace(recipe, effects_first=True))
        left = self._structured(best.weights * best.residuals)
        if left and not matrix:
            together = replace(recipe, apart=self._apart(left))
            improves(Recipe({}, self._apart([*self.shown, *left]), recipe.effects_first))
            if together.joint and best.components:
                improves(together)
        while (larger := self._grown(recipe, best, spare=_SPARE * bool(left))) != recipe and improves(larger):
            left = self._structured(best.weights * best.residuals)
        return recipe, best

    def fit(self, recipe: Recipe, kept: Mask) -> Backfit:
        progress.report("measuring the kernels")
        fit = Backfit(self.target, kept, self.effects, effects_first=recipe.effects_first)
        # The convex fit's directions lead, and its residuals supply those that it shrank to nothing.
        seen = fit.residuals if self.start is None else (self.start + fit.y) / 2 - fit.fitted
        if recipe.joint:
            joint = Joint(self.unfoldings, recipe.joint, seen, fit.weights)
            fit.anneal([joint], _COLD if len(recipe.joint) > 2 else _COLD_MATRIX)
            joint.offer(self.traits())
            fit.settle(_HEAD_START)
            seen = fit.residuals
        if recipe.apart:
            seen = seen / math.sqrt(len(recipe.apart))
            fit.anneal(
                [OneMode(self.unfoldings[k], rank, seen, fit.weights) for k, rank in recipe.apart.items()],
                _COLD_MATRIX,
            )
            fit.settle(_HEAD_START)
        return fit

    def _structured(self, values: Floats) -> list[int]:
        modes = self.grid.modes
        modes = modes if len(modes) > 2 else (min(modes, key=self.grid.size),)  # a matrix has one spectrum
        return [mode for mode in modes if self.unfoldings[mode].stands_out(values, self.rng)]

    def _apart(self, modes: list[int]) -> dict[int, int]:
        return {mode: min(self.grid.size(mode), _ONE_MODE_RANK) for mode in modes}

    def _grown(self, recipe: Recipe, fit: Backfit, spare: float) -> Recipe:
        """Twice the rank wherever the fit dropped no more than the share `spare` of the directions, if there is room."""
        for component in fit.components:
            found, kind = component.mode_ranks, "joint" if isinstance(component, Joint) else "apart"
            given = getattr(recipe, kind)
            wanted = {
                k: min(2 * given[k] if rank >= (1 - spare) * given[k] else rank + 1, self.grid.size(k), _MOST_RANK)
                for k, rank in found.items()
            }
            if any(wanted[k] > given[k] for k in wanted) and math.prod(wanted.values()) <= _MOST_CORE:
                recipe = replace(recipe, **{kind: given | wanted})
        return recipe


def _first_ranks(sizes: dict[int, int]) -> dict[int, int]:
    """As even as the sizes allow. Many modes may have a large core, so that each has a direction to spare."""
    for cap in range(_FIRST_RANK, 1, -1):
        ranks = {mode: min(size, cap) for mode, size in sizes.items()}
        if math.prod(ranks.values()) <= (_FIRST_CORE if cap > 4 else _MOST_CORE):
            break
    return ranks
