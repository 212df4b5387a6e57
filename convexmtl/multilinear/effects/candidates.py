"""The terms that a table could have. Each beyond the first few must clear a hurdle, in nats of evidence."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.design import Basis, Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Curve, Linear, Product, Radial, Whitened
from convexmtl.multilinear.effects.ordering import is_time
from convexmtl.multilinear.effects.screening import adder, pair_gains

# A term that tables usually have, one of a few alternatives, and one of very many.
USUAL, PLAUSIBLE, RARE = 0.0, 2.0, 4.0
FEW_ROWS = 60.0  # hurdles rise by this over the number of rows, since REML overfits tiny tables
WIDTHS = {"trend": 1, "spline": 8, "walk": 24, "season": 12}  # the most columns of a curve
WIDEST_WALK = 160  # columns of the walk that all tasks share along a time
MOST_WORK, NARROW = (
    1e8,
    32,
)  # flops to factorise the slopes per level; and the features that get them past that
FAINT_ORDER = 0.002  # nats a row
FEWEST_WHITENED = 8  # features; fewer can each have a variance of their own
REPEATING = 0.05  # of the pairs of levels, for them to get offsets
CONSTANT_WITHIN = 0.01  # a feature with less of its variance inside the levels gets no slope per level
LEADING_FEATURES = 12  # the strongest, which may have terms of their own per level, and interact
SCREENED_CELLS = 500_000  # rows × the features, strongest first, that are tested for a shared curve
MOST_COEFFICIENTS = 20_000_000  # of a term
ROWS_PER_PLACE = 5  # a feature with this many rows at each value is a schedule, such as days since the start
ROWS_PER_CENTRE, FEWEST_CENTRES, MOST_CENTRES = 4, 30, 128  # of the surface of the leading features
RADIAL_SPREAD = 1.5  # the deviation of the rows in length scales; each input's part goes as its strength ^ ¼
PAIRS = 4  # interactions offered at a time
SHORT_ORDER, FILLED = (
    128,
    0.2,
)  # a longer order gets curves per level only if the levels fill this share of it
SLOPES_PRIOR = (
    1.0,
    1.5,
)  # shared slopes explain about as much as the noise; and the deviation of the log of that
FLAT = math.log(1e6), 1e-2  # a prior that leaves slopes as good as unpenalised


@dataclass(eq=False)
class Candidates:
    """`curved` lists the features that may act through a curve, and `seasons` each ordered input's periods."""

    layout: Layout
    design: Design
    curved: Sequence[int] = ()
    seasons: dict[int, list[float]] = field(default_factory=dict)
    nonlinear: bool = False  # whether there may be any term but offsets and slopes along the task modes
    _varying: dict[tuple[int, ...], list[int]] = field(default_factory=dict)
    _distinct: dict[int, int] = field(default_factory=dict)
    _whitenings: dict[tuple[int, ...], Whitened | None] = field(default_factory=dict)
    _bases: dict[object, Curve] = field(default_factory=dict)

    def basic(self, *, flat: bool = False) -> list[Additive]:
        """Shared slopes, and an offset per level of each task mode and of each category that has no indicators."""
        wide = [
            k for k in self.varied if k < self.design.n_modes or self._names[k] in self.layout.encoder.grouped
        ]
        return [*self.shared_slopes(flat=flat), *(self.term((k,), None, "offsets", USUAL) for k in wide)]

    def shared_slopes(self, *, flat: bool = False) -> list[Additive]:
        n_features = self.design.x.shape[1]
        if not n_features:
            return []
        prior = FLAT if flat else (math.log(SLOPES_PRIOR[0] / n_features), SLOPES_PRIOR[1])
        return [Additive("shared slopes", (), Linear(tuple(range(n_features))), prior=prior)]

    def shared_curves(self, strengths: Floats) -> list[Additive]:
        """Along each order and each leading feature. The offsets have taken these up, so no score test can see them."""
        splines = (next(self.curves((), j, PLAUSIBLE), None) for j in self._leading(strengths, self.curved))
        return [
            *(
                term
                for index in self.seasons
                for term in self.curves(
                    (), index, USUAL if self._is_time(index) else self._hurdle_along(index)
                )
            ),
            *filter(None, splines),
        ]

    def usual(self, strengths: Floats) -> Iterator[Additive]:
        """Slopes per level, and offsets for the pairs of levels that repeat."""
        modes = [k for k in self.varied if k < self.design.n_modes]
        for per in combinations(modes, 2):
            if self._crossed(per) and np.mean(np.bincount(self.design.groups(per)[0]) > 1) > REPEATING:
                yield self.term(per, None, "offsets", USUAL)
        for k in modes:
            for indicators in (False, True):
                if own := [j for j in self.varying((k,)) if self.layout.encoder.indicators[j] == indicators]:
                    sizes = np.bincount(self.design.groups((k,))[0]).clip(max=len(own))
                    if len(own) * float(sizes @ sizes) > MOST_WORK:  # the others are left to the tensor
                        own = sorted(sorted(own, key=lambda j: -strengths[j])[:NARROW])
                    what = "slopes on indicators" if indicators else "slopes"
                    yield self.term((k,), Linear(tuple(own)), what, USUAL)
            if (
                self.nonlinear
                and FEWEST_WHITENED <= len(own := self.varying((k,))) <= 2 * NARROW
                and (basis := self._whitened(tuple(own)))
            ):
                yield self.term((k,), basis, "slopes on whitened features", PLAUSIBLE)

    def siblings(self, active: Sequence[Additive]) -> Iterator[Additive]:
        """Those whose score tests an active term has flattened.

        They are the other curves per level along its order; or, beside slopes per level on a few features, each
        feature's own variance. Often only one slope varies, and its standard error depends on that.
        """
        for term in (term for term in active if term.per):
            if isinstance(term.basis, Curve) and term.basis.linear:
                yield from self.curves(term.per, term.basis.input, self._hurdle_along(term.basis.input))
            elif term.name.endswith(" slopes") and 1 < len(term.reads) < FEWEST_WHITENED:
                yield from (self._slope(term.per, j, None) for j in term.reads)

    def further(self, active: Sequence[Additive], strengths: Floats, *, first: bool) -> Iterator[Additive]:
        """Those worth a score test, given the terms so far and each feature's strength.

        The `first` time no feature has curves per level, which would stand in for the shared ones.
        """
        modes = [k for k in self.varied if k < self.design.n_modes]
        leading = self._leading(strengths)
        yield from self.usual(strengths)
        for triple in filter(self._crossed, combinations(modes, 3)):
            yield self.term(triple, None, "offsets", PLAUSIBLE)
        if self.nonlinear and not first:
            yield from self._between_categories(strengths)
        for j in sorted(self.curved, key=lambda j: -strengths[j])[
            : max(SCREENED_CELLS // len(self.design), LEADING_FEATURES)
        ]:
            yield from self.curves((), j, PLAUSIBLE)
        pairs = [
            term.per
            for term in active
            if term.basis is None and len(term.per) == 2 and max(term.per) < self.design.n_modes
        ]
        for per in [*((k,) for k in self.varied), *pairs]:
            yield from self._per_level(per, [] if first else leading)

    def interactions(self, strengths: Floats, residuals: Floats, weights: Floats) -> Iterator[Additive]:
        """Products, and smooth surfaces, of the two inputs that the residuals point to most."""
        two_valued = [
            j for j in self.layout.encoder.two_valued if self.nonlinear and np.ptp(self.design.x[:, j])
        ]
        inputs = [
            *self._leading(strengths, [*self.curved, *two_valued]),
            *(self.seasons if self.curved else ()),
        ]
        if len(inputs) < 2:
            return
        for kind, width, what in (("trend", 1, "product"), ("walk", 4, "surface")):
            curves = [self._curve(index, kind, width) for index in inputs]
            gains = np.triu(pair_gains([self.design.columns(each) for each in curves], residuals, weights), 1)
            for a, b in zip(
                *np.unravel_index(np.argsort(-gains, axis=None)[:PAIRS], gains.shape), strict=True
            ):
                if gains[a, b] > RARE:
                    names = sorted(self.layout.input_names[inputs[each]] for each in (a, b))
                    yield self.term(
                        (), Product(curves[a], curves[b]), f"{what} of {' and '.join(names)}", RARE
                    )

    def radial(self, strengths: Floats) -> Iterator[Additive]:
        """One smooth function of all the leading features, on which the stronger ones vary faster."""
        among = [*self.curved, *self.layout.encoder.two_valued, *self.seasons]
        inputs = [j for j in self._leading(strengths, among) if strengths[j] and np.ptp(self.design.input(j))]
        n_centres = min(len(self.design) // ROWS_PER_CENTRE, MOST_CENTRES)
        if len(inputs) > 1 and set(inputs) & set(self.curved) and n_centres >= FEWEST_CENTRES:
            speeds = strengths[inputs] ** 0.25
            basis = Radial.of(
                self.design, tuple(inputs), RADIAL_SPREAD * speeds / np.linalg.norm(speeds), n_centres
            )
            yield self.term((), basis, "surface of the leading features", RARE)

    def curves(self, per: tuple[int, ...], index: int, hurdle: float) -> Iterator[Additive]:
        ordered, name = index in self.seasons, self.layout.input_names[index]
        room = math.ceil(len(self.design) / len(self.design.groups(per)[1]))
        n_places = self._n_places(index)
        periods = self.seasons.get(index, ())
        # A pair's curves are factorised together with all those of its levels, so they are kept few and narrow.
        # Within one turn of a cycle, a season is the smooth part, and comes back where a spline would run off.
        one_turn = any(np.ptp(self.design.input(index)) < period for period in periods)
        for kind, least in (
            ("trend", 2),
            ("spline", math.inf if one_turn or len(per) > 1 else 3),
            ("walk", 4),
        ):
            # A walk follows each value on its own, so a feature needs several rows at each.
            repeats = len(self.design) >= ROWS_PER_PLACE * n_places or not per
            if n_places >= least and (ordered or kind == "spline" or (kind == "walk" and repeats)):
                width = WIDEST_WALK if kind == "walk" and not per and self._is_time(index) else WIDTHS[kind]
                extra = 0.0 if ordered or kind != "walk" else PLAUSIBLE
                yield self.term(
                    per,
                    self._curve(index, kind, min(width, 2 * room if len(per) < 2 else max(room // 2, 2))),
                    f"{kind} in {name}",
                    hurdle + extra,
                )
        for period in periods:
            yield self.term(
                per, self._curve(index, "season", 2, period), f"wave of {period:.4g} in {name}", hurdle
            )
            curve = self._curve(index, "season", min(WIDTHS["season"], room) if per else WIDEST_WALK, period)
            yield self.term(per, curve, f"season of {period:.4g} in {name}", hurdle)

    def term(self, per: tuple[int, ...], basis: Basis | None, what: str, hurdle: float | None) -> Additive:
        """With a `hurdle` of None the term is not a candidate, but given."""
        owner = " × ".join(str(self._names[k]) for k in per) or "shared"
        small = FEW_ROWS / len(self.design) if basis is not None or len(per) > 1 else 0.0
        return Additive(f"{owner} {what}", per, basis, 0.0 if hurdle is None else hurdle + small)

    def varying(self, per: tuple[int, ...]) -> list[int]:
        """The features that are not constant within the levels of `per`."""
        if per not in self._varying:
            x, levels = self.design.x, self.design.groups(per)[0]
            between = (1 / np.bincount(levels)) @ (adder(levels) @ x) ** 2 / len(x)
            squares = np.vecdot(x.T, x.T) / len(x)
            total = squares - x.mean(axis=0) ** 2
            self._varying[per] = np.flatnonzero(
                (squares - between > CONSTANT_WITHIN * total) & (total > 1e-12 * squares)
            ).tolist()
        return self._varying[per]

    @cached_property
    def varied(self) -> list[int]:
        """The groupings that the data can tell from the intercept, and from the noise."""
        counts = [len(self.design.groups((k,))[1]) for k in range(len(self.design.sizes))]
        return [k for k, count in enumerate(counts) if 1 < count < len(self.design)]

    def _between_categories(self, strengths: Floats) -> Iterator[Additive]:
        """Offsets for each pair of the strongest categories, and their slopes on two-valued numbers."""
        spans = {column.name: span for column, span in self.layout.encoder.spans}
        found = [k for k in self.varied if self._names[k] in spans]
        found = sorted(found, key=lambda k: -strengths[spans[self._names[k]]].sum())[: LEADING_FEATURES // 2]
        numbers = [
            j for j in self.layout.encoder.two_valued if all(j not in spans[self._names[k]] for k in found)
        ]
        for pair in combinations(sorted(found), 2):
            yield self.term(pair, None, "offsets", RARE)
        for k in found:
            yield from (self._slope((k,), j, RARE) for j in self._leading(strengths, numbers))

    def _per_level(self, per: tuple[int, ...], leading: list[int]) -> Iterator[Additive]:
        n_features, is_task = self.design.x.shape[1], per[0] < self.design.n_modes
        if len(per) == 1 and (
            self.nonlinear or is_task
        ):  # slopes per task are the tensor's, which can impute them
            varying = self.varying(per) if leading else []
            for j in (j for j in leading if j in varying):
                if not is_task or sum(not self.layout.encoder.indicators[k] for k in varying) > 1:
                    yield self._slope(per, j, RARE)
                if j in self.curved:
                    yield from self.curves(per, j, RARE)
        for index in self.seasons:
            order, n_levels = self.layout.orders[index - n_features], len(self.design.groups(per)[1])
            long = self._n_places(index) > SHORT_ORDER and order.kind == "number"
            sparse = long and len(self.design) < FILLED * n_levels * self._n_places(index)
            nested = any(k == order.mode or (k, order.mode) in self.layout.parents for k in per)
            if not (sparse or nested):
                yield from self.curves(per, index, self._hurdle_along(index))

    def _crossed(self, per: tuple[int, ...]) -> bool:
        return not any(pair in self.layout.parents for pair in permutations(per, 2))

    def _slope(self, per: tuple[int, ...], column: int, hurdle: float | None) -> Additive:
        return self.term(per, Linear((column,)), f"slope on {self.layout.input_names[column]}", hurdle)

    def _whitened(self, reads: tuple[int, ...]) -> Whitened | None:
        if reads not in self._whitenings:
            self._whitenings[reads] = Whitened.of(self.design, reads)
        return self._whitenings[reads]

    def _hurdle_along(self, index: int) -> float:
        """Ids that were given out in turn show a faint order, which is not worth its time."""
        return PLAUSIBLE + (0.0 if self._is_time(index) else FAINT_ORDER * len(self.design))

    def _is_time(self, index: int) -> bool:
        return index in self.seasons and is_time(self.layout.orders[index - self.design.x.shape[1]])

    def _leading(self, strengths: Floats, among: Sequence[int] | None = None) -> list[int]:
        numbers = [j for j, flag in enumerate(self.layout.encoder.indicators) if not flag]
        return sorted(numbers if among is None else among, key=lambda j: -strengths[j])[:LEADING_FEATURES]

    def _curve(self, index: int, kind: str, width: int, period: float = 0.0) -> Curve:
        key = index, kind, min(width, self._n_places(index)), period
        if key not in self._bases:
            self._bases[key] = Curve.of(self.design, index, kind, key[2], period)
        return self._bases[key]

    @cached_property
    def _names(self) -> list[Hashable]:
        return list(self.layout.groupings)

    def _n_places(self, index: int) -> int:
        if index not in self._distinct:
            self._distinct[index] = len(pd.unique(self.design.input(index)))
        return self._distinct[index]
