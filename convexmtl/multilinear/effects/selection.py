"""Forward selection of the mixed model's terms, on one link.

1. Fit the shared slopes and the offsets. Settle which features enter by their logarithm, and which modes are ordered.
2. Score the other candidates on the residuals, add the promising ones, and let REML drop those that do not pay.
3. Repeat 2 until none is left.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexmtl import progress
from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.scales import Logarithm, Scales
from convexmtl.multilinear.effects import ordering
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Curve, Linear
from convexmtl.multilinear.effects.candidates import MOST_COEFFICIENTS, RARE, Candidates
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.screening import gains
from convexmtl.multilinear.effects.wishes import Wishes

ROUNDS = 5
SMALL = 0.5  # coefficients a row
PER_ROUND = 12  # candidates; more would mostly be stand-ins for the same pattern
FIRST_PASSES = 3  # of PQL, from nothing; each later round takes one
ROUGH = 0.2  # nats, to which REML is run while the terms still change
PROMISING = 0.3  # nats. The score test runs low where other terms have taken up part of the pattern
PLAINLY_LINEAR = 4.0  # the t statistic from which a slope with no curve is followed without limit


@dataclass(frozen=True, eq=False)
class Selection:
    layout: Layout
    effects: Effects
    wishes: Wishes

    @classmethod
    def begin(cls, layout: Layout, rows: Rows, family: Family, wishes: Wishes) -> Self:
        """Step 1, on rows in the data's units."""
        rows, n_features = family.encode(rows), rows.design.x.shape[1]
        x, zeros = rows.design.x, -layout.encoder.centres / layout.encoder.scales
        tried = [each for j in wishes.curved(layout, x) if (each := Logarithm.of(j, x[:, j], zeros[j]))]
        if wishes.terms is not None:
            return cls(
                layout, Effects.of(rows, family, wishes.named(Candidates(layout, rows.design))), wishes
            )
        both = np.column_stack([x, *(each(x[:, each.column]) for each in tried)])
        wide = replace(rows, design=rows.design.changed(x=both)) if tried else rows
        effects = Effects.of(wide, family, Candidates(layout, wide.design).basic(), passes=FIRST_PASSES)
        counters = [j for j in wishes.curved(layout, x) if _is_counter(x[:, j])]
        dates = [
            span[0] for column, span in layout.encoder.spans if column.name in {o.name for o in layout.orders}
        ]
        if not tried and not counters and not dates:
            return cls(layout, effects, wishes)
        t = t_statistics(effects)
        evidence = t**2 / 2 + _gains_per_level(effects, tried, n_features)
        kept = (each for k, each in enumerate(tried) if evidence[n_features + k] + 1 > evidence[each.column])
        idle = (j for j in counters if abs(t[j]) < PLAINLY_LINEAR and not _shows_a_curve(effects, j))
        layout = replace(layout, scales=Scales(tuple(kept), dropped=(*idle, *dates)))
        rows = replace(rows, design=rows.design.changed(x=layout.scales(x.copy())))
        terms = Candidates(layout, rows.design).basic()
        return cls(layout, Effects.of(rows, effects.family, terms, effects, passes=1), wishes)

    def finish(self) -> Self:
        """Steps 2 and 3."""
        layout, effects, seasons = self._ordered()
        rows, curved = effects.rows, self.wishes.curved(layout, effects.rows.design.x)
        candidates = Candidates(layout, rows.design, curved, seasons, bool(self.wishes.curves))
        kept, fresh = list(effects.terms), candidates.shared_curves(_strengths(effects))
        tried = {term.name for term in (*kept, *fresh)}
        for number in range(ROUNDS):
            progress.report("choosing the effects")
            if self.wishes.terms is None:
                fresh += _promising(candidates, effects, tried, first=number == 0)
                fresh += (term for term in candidates.siblings(effects.active) if term.name not in tried)
                fresh = list({term.name: term for term in fresh}.values())
            if self.wishes.terms is None and number == 1:
                fresh += candidates.radial(_strengths(effects))
                # Beside the offsets the score test runs low for these, so where they are small REML is asked anyway.
                small = (
                    term
                    for term in candidates.usual(_strengths(effects))
                    if _size(term, rows) <= SMALL * len(rows)
                )
                fresh += (term for term in small if term.name not in {*tried, *(each.name for each in fresh)})
            if not fresh and number:
                break
            if not fresh:
                continue
            tried |= {term.name for term in fresh}
            effects = Effects.of(rows, effects.family, [*kept, *fresh], effects, passes=1, tol=ROUGH)
            basic, active = len(self.effects.terms), effects.active
            entered, fresh = [term for term in fresh if term in active], []
            # A shared term that has once paid stays, or its own copy per level would push it out.
            kept = [
                *kept[:basic],
                *(t if t.per else replace(t, hurdle=0.0) for t in (*kept[basic:], *entered) if t in active),
            ]
            if number and not entered:
                break
        effects = Effects.of(rows, effects.family, kept, effects)
        return replace(self, layout=layout, effects=effects)

    def _ordered(self) -> tuple[Layout, Effects, dict[int, list[float]]]:
        """Without the modes whose numbers are only ids; and the periods for each of the others."""
        layout, effects, design = self.layout, self.effects, self.effects.rows.design
        residuals, weights = effects.response - effects.fitted, effects.weights
        fitted = effects.predictor(covariance=False).terms
        kept, seasons = list[int](), dict[int, list[float]]()
        for k, order in enumerate(layout.orders):
            places, ranks = np.unique(design.places[:, k], return_inverse=True)
            own = residuals + sum(each(design) for each in fitted if each.term.per == (order.mode,))
            others = [mode for mode in range(design.n_modes) if mode != order.mode]
            profiles = [((), own), *(((mode,), residuals) for mode in others)]
            if order.mode < 0 or (
                len(places) > 2
                and (
                    self.wishes.ordered != "auto"
                    or ordering.is_time(order)
                    or any(
                        ordering.neighbours_agree(ranks, design.groups(per)[0], values, weights)
                        for per, values in profiles
                    )
                )
            ):
                means = np.bincount(ranks, weights * own) / np.bincount(ranks, weights)
                seasons[design.x.shape[1] + len(kept)] = (
                    ordering.periods(order, places, means) if len(places) > 2 else []
                )
                kept.append(k)
        rows = replace(effects.rows, design=replace(design, places=design.places[:, kept]))
        layout = replace(layout, orders=tuple(layout.orders[k] for k in kept))
        return layout, replace(effects, rows=rows), seasons


def _promising(candidates: Candidates, effects: Effects, tried: set[str], *, first: bool) -> list[Additive]:
    design, weights = effects.rows.design, effects.weights
    residuals = effects.response - effects.fitted
    strengths = _strengths(effects)
    offered = [
        *candidates.further(effects.active, strengths, first=first),
        *(() if first else candidates.interactions(strengths, residuals, weights)),
    ]
    offered = [term for term in offered if term.name not in tried]
    margins = gains(offered, design, residuals, weights) - [
        max(term.hurdle / 2, PROMISING) for term in offered
    ]
    best = [offered[k] for k in np.argsort(-margins)[:PER_ROUND] if margins[k] > 0]
    return [term for term in best if _size(term, effects.rows) <= MOST_COEFFICIENTS]


def _size(term: Additive, rows: Rows) -> int:
    block = term.block(rows.design)
    return block.n_levels * block.width


def _strengths(effects: Effects) -> Floats:
    """The variance that each feature accounts for, roughly."""
    design, step = effects.rows.design, 1 + len(effects.rows) // 1000
    strengths, spreads = np.zeros(design.x.shape[1] + design.places.shape[1]), design.x.var(axis=0)
    for term, coefficients in zip(effects.terms, effects.fit.coefficients, strict=True):
        squares = np.mean(coefficients**2, axis=0)
        if isinstance(term.basis, Linear):
            squares = np.mean(term.basis.slopes(coefficients) ** 2, axis=0)
            strengths[list(term.reads)] += squares * spreads[list(term.reads)]
        elif term.basis is not None:
            strengths[list(term.reads)] += (
                squares @ np.mean(design.columns(term.basis)[::step] ** 2, axis=0) / len(term.reads)
            )
    return strengths


def _is_counter(values: Floats) -> bool:
    """Whether they only rise down the table, or are evenly spaced with no repeat: a row number, if not a time."""
    steps = np.diff(np.sort(values))
    return len(values) > 10 and bool((np.diff(values) > 0).all() or np.ptp(steps) < 1e-6 * steps.min())


def _shows_a_curve(effects: Effects, column: int) -> bool:
    design = effects.rows.design
    terms = [Additive("", (), Curve.of(design, column, "walk", 8))]
    terms += [Additive("", (mode,), Linear((column,))) for mode in range(design.n_modes)]
    return bool(gains(terms, design, effects.response - effects.fitted, effects.weights).max() > RARE)


def t_statistics(effects: Effects) -> Floats:
    """Of the shared slopes, which are the first term."""
    return np.asarray(
        effects.fit.coefficients[0][0] / np.sqrt(effects.fit.covariance.of([0]).diagonal()[1:] + 1e-300)
    )


def _gains_per_level(effects: Effects, tried: list[Logarithm], n_features: int) -> Floats:
    """What a slope per level would gain on each skewed feature, and on each logarithm."""
    design, found = effects.rows.design, np.zeros(n_features + len(tried))
    columns = [*(each.column for each in tried), *range(n_features, len(found))]
    for mode in range(design.n_modes):
        terms = [Additive("", (mode,), Linear((j,))) for j in columns]
        found[columns] += gains(terms, design, effects.response - effects.fitted, effects.weights)
    return found
