"""The order of elimination: which blocks form nests, and which are left in the dense border.

A *nest* is some blocks whose levels are all nested in one grouping of the rows, its head. Its part of ZᵀZ is
block diagonal, so it is eliminated one level of the head at a time. One nest and the border are solved directly.
Where that would leave the border too wide, as with two large crossed columns, there are several nests.
They are chosen greedily, by their counts of multiplications.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from convexmtl.core.arrays import Ints
from convexmtl.fast.effects.groupings import Grouping, Structure

# One nest gives the exact likelihood, which is worth so many multiplications in a factorisation (some 60 ms);
# or down to this share of them with fewer coefficients than rows, where nests barely interact.
_DIRECT_WORK, _LEAST_SHARE = 2e9, 0.1
_CG_PASSES = 300  # what conjugate gradients cost for each entry of Z, in multiplications at BLAS's speed
_LOOP_COST = 4  # of a multiplication in a level's small matrices, against one in the border's large ones
_REUSES = 5  # factorisations that share one pass over the rows


class Nest:
    """The groupings `members`, which have these numbers of `columns` in the levels of `head`."""

    def __init__(self, head: Grouping, members: list[Grouping], columns: Ints) -> None:
        ranks = np.minimum(head.counts, columns).astype(float)
        self.head, self.members, self.columns = head, members, columns
        self.size, self.rank = int(columns.sum()), float(ranks.sum())
        self.own_work = _LOOP_COST * float(ranks * columns @ (ranks + head.counts / _REUSES))
        self.work_per_column = _LOOP_COST * float(ranks @ (ranks + 4))


@dataclass(frozen=True)
class Elimination:
    border: list[Grouping]
    nests: list[Nest]
    work: float  # multiplications in a factorisation


def cheapest(structure: Structure, chosen: Sequence[int], solves: int = 1) -> Elimination:
    """The elimination of the `chosen` blocks, if each factorisation serves the work of so many full `solves`."""
    widths: dict[Grouping, int] = {}
    for b in chosen:
        widths[structure.groupings[b]] = widths.get(structure.groupings[b], 0) + structure.widths[b]
    passes = solves * _CG_PASSES * structure.n_rows * (sum(widths.values()) + structure.n_flat)
    border = structure.n_flat + sum(len(each.seen) * width for each, width in widths.items())
    nests: list[Nest] = []
    work = _work([], border)
    affordable = _DIRECT_WORK * np.clip(border / structure.n_rows, _LEAST_SHARE, 1) + passes
    while work > (affordable if nests else 0) and widths:
        options = [[*nests, each] for each in _candidates(structure, widths, affordable, first=not nests)]
        costs = [_work(each, border - each[-1].size) + passes * bool(nests) for each in options]
        if not costs or min(costs) >= work:
            break
        work, nests = min(costs), options[int(np.argmin(costs))]
        border -= nests[-1].size
        widths = {each: width for each, width in widths.items() if each not in nests[-1].members}
    return Elimination(list(widths), nests, work)


def _candidates(
    structure: Structure, widths: dict[Grouping, int], affordable: float, *, first: bool
) -> list[Nest]:
    """Each grouping alone, and with as many of those that nest in it as it can afford, from the coarsest on.

    Under the whole table, that is the space of the rows.
    """
    found, by_size = [], sorted(widths, key=lambda each: len(each.seen))
    for head in dict.fromkeys([*widths, structure.whole]):
        if head is structure.whole and not first:
            continue
        nested = [each for each in by_size if structure.nests(each, head)]
        columns = np.cumsum([widths[each] * structure.children(each, head) for each in nested], axis=0)
        if head in widths:
            found.append(Nest(head, [head], np.full(len(head.seen), widths[head])))
        larger = (Nest(head, nested[:k], columns[k - 1]) for k in range(len(nested), head in widths, -1))
        found += islice((each for each in larger if each.own_work <= affordable), 1)
    return found


def _work(nests: Sequence[Nest], border: int) -> float:
    own = (each.own_work + (each.work_per_column + each.rank * border) * border for each in nests)
    return sum(own) + max(len(nests), 1) * float(border) ** 3
