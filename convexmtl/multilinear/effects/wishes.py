"""What the user has said about the effects, matched to the table's columns."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexmtl.columns.features import Number
from convexmtl.columns.names import suggestion
from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.effects.additive import Additive
from convexmtl.multilinear.effects.bases import Linear
from convexmtl.multilinear.effects.candidates import Candidates
from convexmtl.multilinear.named import Term, as_names


@dataclass(frozen=True)
class Wishes:
    """`terms` is None where they are to be selected. `curves` and `ordered` are "auto", or columns."""

    terms: tuple[Term, ...] | None
    curves: str | tuple[Hashable, ...]
    ordered: str | tuple[Hashable, ...]

    def curved(self, layout: Layout, x: Floats) -> list[int]:
        """The columns of x that may act through a curve."""
        numbers = {each.name: span[0] for each, span in layout.encoder.spans if isinstance(each, Number)}
        wanted = (
            numbers
            if self.curves == "auto"
            else matched(self.curves, numbers, "curves", "a number feature", layout)
        )
        indicators = layout.encoder.indicators
        dates = {order.name for order in layout.orders}
        return [
            j
            for name in wanted
            if name not in dates and not indicators[j := numbers[name]] and np.ptp(x[:, j])
        ]

    def named(self, candidates: Candidates) -> list[Additive]:
        """Unpenalised shared slopes on every feature, and the named terms."""
        layout, terms = candidates.layout, candidates.shared_slopes(flat=True)
        spans, groupings = {each.name: span for each, span in layout.encoder.spans}, list(layout.groupings)
        for term in self.terms or ():
            slopes = matched(as_names(term.slope), spans, "a Term's slope", "a feature", layout)
            per = matched(
                as_names(term.per), groupings, "a Term's per", "a task column or a category", layout
            )
            basis = Linear(tuple(j for name in slopes for j in spans[name])) if slopes else None
            what = f"slope on {', '.join(map(str, slopes))}" if slopes else "offsets"
            if per:
                terms.append(candidates.term(tuple(sorted(map(groupings.index, per))), basis, what, None))
        return list({term.name: term for term in terms}.values())


def matched(
    names: Iterable[Any], among: Iterable[Hashable], role: str, kind: str, layout: Layout
) -> list[Hashable]:
    """`names`, which may be positions in X, as names. Each must be `among` those of its `kind`."""
    among, found = list(among), []
    for name in names:
        if name not in among and isinstance(name, int) and -len(layout.columns) <= name < len(layout.columns):
            name = layout.columns[name]
        if name not in among:
            hint = suggestion(name, among) if among else "the table has none"
            raise ValueError(f"{role} names {name!r}, which is not {kind}: {hint}")
        found.append(name)
    return found
