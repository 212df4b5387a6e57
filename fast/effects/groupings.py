"""Grouping factors: how the blocks partition the rows, and which partitions nest in which."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Ints, renumbered, sorting_order
from convexmtl.fast.linalg.jit import compiled


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of the rows. Only the levels that have rows are numbered."""

    levels: Ints
    counts: Ints
    seen: Ints  # the blocks' own number for each level

    @classmethod
    def of(cls, levels: Ints, heights: Ints | None = None) -> Grouping:
        """An entry of `levels` stands for one row, or for `heights` of them."""
        seen, levels = renumbered(levels)
        return cls(levels, np.bincount(levels, heights).astype(np.int64), seen)

    def repeat(self, heights: Ints) -> Grouping:
        levels = self.levels.repeat(heights)
        return Grouping(levels, np.bincount(levels, minlength=len(self.seen)), self.seen)

    @cached_property
    def order(self) -> Ints:
        return sorting_order(self.levels)


class Structure:
    """Each block's grouping and number of columns, beside `n_flat` unpenalised columns. None is one shared level."""

    def __init__(
        self, levels: Sequence[Ints | None], widths: Sequence[int], n_flat: int, heights: Ints | int
    ) -> None:
        """`heights` is the number of rows, or the number that each entry of the levels stands for."""
        repeats = None if isinstance(heights, int) else heights
        self.widths, self.n_flat, self.n_rows = widths, n_flat, int(np.sum(heights))
        known = [np.zeros(self.n_rows if repeats is None else len(repeats), np.int64)]
        self.whole = Grouping(known[0], np.array([self.n_rows]), np.zeros(1, np.int64))
        distinct, self.groupings = [self.whole], []
        for own in (known[0] if each is None else each for each in levels):
            same = (k for k, each in enumerate(known) if each is own or _equal(each, own))
            if (k := next(same, len(known))) == len(known):
                known.append(own)
                distinct.append(Grouping.of(own, repeats))
            self.groupings.append(distinct[k])
        self._parents: dict[tuple[Grouping, Grouping], Ints] = {}
        self._cells: dict[tuple[Grouping, Grouping], int] = {}

    def nests(self, inner: Grouping, outer: Grouping) -> bool:
        """Whether each level of `inner` lies within one of `outer`."""
        return len(self.parents(inner, outer)) > 0

    def parents(self, inner: Grouping, outer: Grouping) -> Ints:
        """The level of `outer` that holds each level of `inner`; empty unless they nest."""
        if (inner, outer) not in self._parents:
            parents = np.zeros(len(inner.seen), np.int64)
            nested = outer is self.whole or _nests(inner.levels, outer.levels, parents)
            self._parents[inner, outer] = parents if nested else np.zeros(0, np.int64)
        return self._parents[inner, outer]

    def cells(self, first: Grouping, second: Grouping) -> int:
        """How many pairs of their levels have rows."""
        if (first, second) not in self._cells:
            pairs = np.sort(first.levels * len(second.seen) + second.levels)
            self._cells[first, second] = 1 + int(np.count_nonzero(pairs[1:] != pairs[:-1]))
        return self._cells[first, second]

    def children(self, inner: Grouping, outer: Grouping) -> Ints:
        """How many levels of `inner` each level of `outer` holds."""
        return np.bincount(self.parents(inner, outer), minlength=len(outer.seen))


@compiled
def _nests(inner: Ints, outer: Ints, parents: Ints) -> bool:
    """It fills `parents`, and stops at the first level that has two."""
    parents[:] = -1
    for i in range(len(inner)):
        if parents[inner[i]] not in (-1, outer[i]):
            return False
        parents[inner[i]] = outer[i]
    return True


def _equal(a: Ints, b: Ints) -> bool:
    return np.array_equal(a[:64], b[:64]) and np.array_equal(a, b)  # most that differ do so early
