"""Which kinds of low rank a table has, chosen on held-out rows. The fit itself chooses the ranks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from convexmtl import progress
from convexmtl.core.arrays import Floats, Ints, Shape
from convexmtl.fast import cores
from convexmtl.multilinear.refinement.backfitting import Backfit, Effects, Mask, Target
from convexmtl.multilinear.refinement.components import Joint, OneMode
from convexmtl.multilinear.refinement.grid import Grid
from convexmtl.multilinear.refinement.kronecker import Kronecker
from convexmtl.multilinear.refinement.spectrum import Unfolding

Traits = Callable[[], Mapping[int, Floats]]

_FEWEST_ROWS = 30
_CHANCE = 1.5  # times the shuffled rows' leading eigenvalue: below it, an unfolding shows nothing
_FIRST_RANK, _FIRST_CORE = (
    16,
    700,
)  # to prune from: the most in a mode, and about the most entries of the core
_MOST_RANK, _MOST_CORE = 64, 8192  # to grow to
_ONE_MODE_RANK = 8
_COLD, _COLD_MATRIX = 0.05, 0.3  # where annealing starts; a matrix has no local optima to escape
_HEAD_START = 3  # sweeps
_MINOR = 0.3  # of what the joint component explains: effects that explain less are taken for a shadow of it
_WORTH = 0.002  # of the held-out loss, for a fit to displace an earlier and simpler one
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
    def of(cls, fit: Backfit) -> "Refinement":
        terms = tuple(each.term(fit.noise) for each in fit.components)
        ranks = tuple(each.mode_ranks for each in fit.components)
        return cls(terms, fit.effects, fit.fitted, fit.y, fit.weights, fit.noise, ranks, fit.sweeps)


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
    search = _Search(Grid(x, tasks, task_shape, target.weights), target, effects, start, cache(traits), rng)
    if start is None and not any(search.showing(target.weights * (target.y - effects.fitted))):
        return None
    recipe, fit = search.choose(~held_out[0])
    if not fit.components:
        return None
    trials = (Refinement.of(fit), *(Refinement.of(search.fit(recipe, ~mask)) for mask in held_out[1:]))
    if len(tasks) >= _MANY_ROWS:
        fit.keep_all()
    else:
        fit = search.fit(recipe, np.ones(len(tasks), bool))
    return replace(Refinement.of(fit), held_out=trials) if fit.components else None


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

    def showing(self, values: Floats) -> Iterator[dict[int, int]]:
        """A rank to prune from, for each mode in which these weighted residuals have structure."""
        modes = self.grid.modes
        for mode in modes if len(modes) > 2 else [min(modes, key=self.grid.size)]:
            if self.unfoldings[mode].excess(values, self.rng) > _CHANCE:
                yield {mode: min(self.grid.size(mode), _ONE_MODE_RANK)}

    def choose(self, kept: Mask) -> tuple[Recipe, Backfit]:
        """Each recipe is tried only where the best fit so far points to it."""
        grid = self.grid
        recipe = Recipe(_first_ranks({mode: grid.size(mode) for mode in grid.modes}))
        best = self.fit(recipe, kept)

        def loss(z: Floats) -> float:
            return float(self.target.losses(z)[~kept].sum())

        def improves(other: Recipe) -> bool:
            nonlocal recipe, best
            fit = self.fit(other, kept)
            if better := loss(fit.fitted) < (1 - _WORTH) * loss(best.fitted):
                recipe, best = other, fit
            return better

        matrix = len(grid.modes) == 2
        if not (matrix and grid.x is None):  # whose offsets cost a joint component just one direction each
            y, weights = self.target.y, self.target.weights * kept
            plain, nothing = (
                loss(self.effects.solve(y, weights).fitted),
                loss(np.full(len(y), np.average(y, weights=weights))),
            )
            if nothing - plain > _MINOR * (nothing - loss(best.fitted)):
                improves(replace(recipe, effects_first=True))
        if not matrix and (left := self._shown(best.weights * best.residuals)):
            together = replace(recipe, apart=left)
            shown = self._shown(self.target.weights * (self.target.y - self.effects.fitted))
            improves(Recipe({}, shown | left, recipe.effects_first))
            improves(together)
        while (larger := self._grown(recipe, best)) != recipe and improves(larger):
            pass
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

    def _shown(self, values: Floats) -> dict[int, int]:
        return {mode: rank for each in self.showing(values) for mode, rank in each.items()}

    def _grown(self, recipe: Recipe, fit: Backfit) -> Recipe:
        """Twice the rank wherever the fit dropped no direction, if there is room."""
        for component in fit.components:
            found, kind = component.mode_ranks, "joint" if isinstance(component, Joint) else "apart"
            given = getattr(recipe, kind)
            wanted = {
                k: min(2 * rank if rank == given[k] else rank + 1, self.grid.size(k), _MOST_RANK)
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
