"""Where each coefficient lies in u, in the order of elimination: the border, then each nest.

The border is the unpenalised columns and the shared blocks, which are dense, and then its other terms. A *term* is all
the blocks on one grouping, as in lme4's (1 + x || g). A nest's terms are interleaved by the levels of its head.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from convexmtl.core.arrays import Ints
from convexmtl.fast.effects.elimination import Elimination
from convexmtl.fast.effects.groupings import Grouping, Structure
from convexmtl.fast.linalg.block_diagonal import starts
from convexmtl.fast.linalg.jit import compiled

FLAT = -1  # the unpenalised columns, among the numbers of blocks


@dataclass(frozen=True, eq=False)
class Place:
    """A term's coefficients for level l begin at u[firsts[l]]."""

    grouping: Grouping
    blocks: list[int]
    firsts: Ints


@dataclass(frozen=True, eq=False)
class Span:
    """A nest's coefficients for level l of its head are u[edges[l] : edges[l + 1]]."""

    head: Grouping
    places: list[Place]
    edges: Ints


class Arrangement:
    """`block_of` gives each coefficient's block as its index in `chosen`, and len(chosen) for the unpenalised ones."""

    def __init__(self, structure: Structure, chosen: Sequence[int], elimination: Elimination) -> None:
        self.structure, self.chosen, self.n_flat = structure, list(chosen), structure.n_flat
        self._firsts: dict[int, Ints] = {}
        self.shared, self.size, self.border, self.nests = [FLAT], self.n_flat, [], []
        for grouping in sorted(elimination.border, key=lambda each: each is not structure.whole):
            width = self._width(grouping)
            place = self._place(grouping, self.size + width * np.arange(len(grouping.seen)))
            self.size += width * len(grouping.seen)
            if grouping is structure.whole:
                self.shared += place.blocks
            else:
                self.border.append(place)
        self.n_border = self.size
        for nest in elimination.nests:
            edges = self.size + starts(nest.columns)
            free, members = edges.copy(), sorted(nest.members, key=lambda each: len(each.seen))
            places = [
                self._place(each, _allot(structure.parents(each, nest.head), self._width(each), free))
                for each in members
            ]
            self.nests.append(Span(nest.head, places, edges))
            self.size += nest.size
        self.block_of = np.full(self.size, len(chosen))
        for k, b in enumerate(chosen):
            self.block_of[self.positions(b)] = k

    @property
    def places(self) -> list[Place]:
        """Of the terms that are not dense."""
        return self.border + [place for nest in self.nests for place in nest.places]

    def positions(self, block: int) -> Ints:
        """Of a block's coefficients: (levels with rows, columns)."""
        return self._firsts[block][:, None] + np.arange(self.structure.widths[block])

    def repeat(self, heights: Ints) -> Arrangement:
        """The same coefficients, for rows that are each repeated so often."""
        other, repeated = copy.copy(self), cache(lambda grouping: grouping.repeat(heights))

        def moved(places: list[Place]) -> list[Place]:
            return [replace(place, grouping=repeated(place.grouping)) for place in places]

        other.border = moved(self.border)
        other.nests = [Span(repeated(each.head), moved(each.places), each.edges) for each in self.nests]
        return other

    def _blocks(self, grouping: Grouping) -> list[int]:
        """Offsets come first: they are the likeliest to dwarf the noise, and then touch one row of a nest's R."""
        own = (b for b in self.chosen if self.structure.groupings[b] is grouping)
        return sorted(own, key=lambda b: self.structure.widths[b] > 1)

    def _width(self, grouping: Grouping) -> int:
        return sum(self.structure.widths[b] for b in self._blocks(grouping))

    def _place(self, grouping: Grouping, firsts: Ints) -> Place:
        place = Place(grouping, self._blocks(grouping), firsts)
        for b in place.blocks:
            self._firsts[b], firsts = firsts, firsts + self.structure.widths[b]
        return place


@compiled
def _allot(parents: Ints, width: int, free: Ints) -> Ints:
    """Give each level the next `width` free columns of its parent."""
    firsts = np.empty(len(parents), np.int64)
    for level, parent in enumerate(parents):
        firsts[level] = free[parent]
        free[parent] += width
    return firsts
