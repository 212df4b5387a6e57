"""The order of elimination: which blocks form families, and which are left in the dense border.

A *family* is some blocks whose levels are all nested in one grouping of the rows, its head. Its part of ZᵀZ is
block diagonal, so it is eliminated one level of the head at a time. One family and the border are solved directly.
Where that would leave the border too wide, as with two large crossed columns, there are several families.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Ints
from convexmtl.core.covariance import Block

_DIRECT_WORK = 2e9  # multiplications in a factorisation that are affordable: some 60 ms,
_LEAST_SHARE = (
    0.1  # or down to this share of them with fewer coefficients than rows, where families barely interact
)
_CG_PASSES = 300  # what conjugate gradients cost for each entry of Z, in multiplications at BLAS's speed
_LOOP_COST = 4  # of a multiplication in a level's small matrices, against one in the border's large ones
_REUSES = 5  # factorisations that share one pass over the rows


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of the rows. Only the levels that have rows are numbered."""

    levels: Ints
    counts: Ints
    seen: Ints  # the blocks' own number for each level

    @classmethod
    def of(cls, levels: Ints) -> "Grouping":
        counts = np.bincount(levels, minlength=1)
        seen = np.flatnonzero(counts)
        return cls(
            levels if len(seen) == len(counts) else ((counts > 0).cumsum() - 1)[levels], counts[seen], seen
        )

    @cached_property
    def order(self) -> Ints:
        """The rows, sorted by level."""
        return np.argsort(self.levels.astype(np.min_scalar_type(len(self.seen))), kind="stable")


@dataclass(frozen=True)
class Plan:
    border: tuple[int, ...]  # blocks
    families: tuple[tuple[Grouping, tuple[int, ...]], ...]  # each one's head and blocks
    work: float


class Structure:
    """How the blocks group the rows, and how those groupings nest."""

    def __init__(self, blocks: Sequence[Block], n_rows: int) -> None:
        self.blocks, self.n_rows = blocks, n_rows
        known = [np.zeros(n_rows, np.int64)]
        self.whole = Grouping.of(known[0])
        groupings, self.groupings = [self.whole], []
        for block in blocks:
            levels = known[0] if block.levels is None else block.levels
            same = (k for k, each in enumerate(known) if each is levels or _equal(each, levels))
            if (k := next(same, len(known))) == len(known):
                known.append(levels)
                groupings.append(Grouping.of(levels))
            self.groupings.append(groupings[k])
        self._parents: dict[tuple[Grouping, Grouping], Ints | None] = {}

    def parents(self, inner: Grouping, outer: Grouping) -> Ints | None:
        """The level of `outer` that holds each level of `inner`, if they nest."""
        if (inner, outer) not in self._parents:
            parents = np.zeros(len(inner.seen), np.int64)
            parents[inner.levels] = outer.levels
            nested = len(inner.seen) >= len(outer.seen) and _equal(parents[inner.levels], outer.levels)
            self._parents[inner, outer] = parents if nested else None
        return self._parents[inner, outer]

    def plan(self, chosen: Sequence[int], n_flat: int) -> Plan:
        """The cheapest elimination of the `chosen` blocks beside `n_flat` unpenalised columns."""
        widths: dict[Grouping, int] = {}
        for b in chosen:
            widths[self.groupings[b]] = widths.get(self.groupings[b], 0) + self.blocks[b].width
        passes = _CG_PASSES * self.n_rows * (sum(widths.values()) + n_flat)
        border = n_flat + sum(len(each.seen) * width for each, width in widths.items())
        families: list[_Family] = []
        work = _work([], border)
        affordable = _DIRECT_WORK * np.clip(border / self.n_rows, _LEAST_SHARE, 1) + passes
        while work > (affordable if families else 0) and widths:
            options = [[*families, each] for each in self._candidates(widths, first=not families)]
            costs = [_work(each, border - each[-1].size) + passes * bool(families) for each in options]
            if not costs or min(costs) >= work:
                break
            work, families = min(costs), options[int(np.argmin(costs))]
            border -= families[-1].size
            widths = {each: width for each, width in widths.items() if each not in families[-1].members}

        def blocks_in(members: Sequence[Grouping]) -> tuple[int, ...]:
            return tuple(b for b in chosen if self.groupings[b] in members)

        return Plan(blocks_in(list(widths)), tuple((f.head, blocks_in(f.members)) for f in families), work)

    def _candidates(self, widths: dict[Grouping, int], *, first: bool) -> list["_Family"]:
        """Each grouping alone, and with all that nest in it. Under the whole table, that is the space of the rows."""
        found = []
        for head in dict.fromkeys([*widths, self.whole]):
            nested = {each: own for each in widths if (own := self.parents(each, head)) is not None}
            choices = [[head]] * (head in widths) + [list(nested)] * (list(nested) != [head])
            for members in choices if first or head is not self.whole else ():
                columns = sum(
                    widths[each] * np.bincount(nested[each], minlength=len(head.seen)) for each in members
                )
                found.append(_Family(head, members, np.asarray(columns)))
        return found


class _Family:
    """What a family would cost, with these numbers of `columns` in the levels of its head."""

    def __init__(self, head: Grouping, members: list[Grouping], columns: Ints) -> None:
        ranks = np.minimum(head.counts, columns).astype(float)
        self.head, self.members, self.size, self.rank = head, members, int(columns.sum()), float(ranks.sum())
        self.own_work = _LOOP_COST * float(ranks * columns @ (ranks + head.counts / _REUSES))
        self.work_per_column = _LOOP_COST * float(ranks @ (ranks + 4))


def _work(families: Sequence[_Family], border: int) -> float:
    own = (each.own_work + (each.work_per_column + each.rank * border) * border for each in families)
    return sum(own) + max(len(families), 1) * float(border) ** 3


def _equal(a: Ints, b: Ints) -> bool:
    return np.array_equal(a[:64], b[:64]) and np.array_equal(a, b)  # most that differ do so early
