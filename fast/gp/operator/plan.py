"""The order in which each term's modes are contracted, and the memory that this takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from convexmtl.core.arrays import describe
from convexmtl.core.errors import TooLargeError
from convexmtl.core.kernels import Diagonal, Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Cells, Modes

MAX_WORKSPACE = 250_000_000  # numbers in the arrays of one product: 2 GB


@dataclass(frozen=True)
class ContractionOrder:
    """`own` are the diagonal modes. `right` is contracted first, if there is one, then `middle` from its end.

    Modes whose kernel is constant only scale the term.
    """

    term: Term
    own: Modes
    middle: Modes
    right: Modes

    @property
    def rows(self) -> Modes:
        return self.own + self.middle

    @property
    def face(self) -> tuple[Modes, Modes, tuple[int, ...]]:
        return self.rows, self.right, tuple(kernels.identity(self.term[mode]) for mode in self.right)

    def width(self, modes: Modes) -> int:
        return math.prod(kernels.width(self.term[mode]) for mode in modes)


def is_independent(term: Term) -> bool:
    """Whether every cell is independent of every other."""
    return all(isinstance(kernel, Diagonal) for kernel in term)


def plan(cells: Cells, terms: Sequence[Term]) -> dict[int, ContractionOrder]:
    """The cheapest order of each term that couples cells. A face that some term needs is free to the others."""
    options = {
        t: _orders(term)
        for t, term in enumerate(terms)
        if not is_independent(term) and all(map(kernels.width, term))
    }
    paid = {orders[0].face for orders in options.values() if len(orders) == 1}

    def cost(order: ContractionOrder) -> int:
        fibres = min(len(cells), math.prod(cells.shape[mode] for mode in order.rows))
        second = tuple(mode for mode in order.middle[-1:] if not kernels.is_dense(order.term[mode]))
        return order.width(order.right) * (
            len(cells) * (order.face not in paid) + fibres * order.width(second)
        )

    return {t: min(orders, key=cost) for t, orders in options.items()}


def check_workspace(cells: Cells, orders: Sequence[ContractionOrder]) -> int:
    """The numbers in all cores and in the largest array on the way to them. Too many are refused."""
    cores, passing, allowed = {}, 0, MAX_WORKSPACE
    for order in orders:
        sizes = [
            cells.fibres(order.rows[:depth]).size * order.width(order.rows[depth:] + order.right)
            for depth in range(len(order.own), len(order.rows) + 1)
        ]
        cores[order.face, tuple(kernels.identity(order.term[mode]) for mode in order.middle)] = sizes[0]
        passing = max([passing, *sizes[1:]])
        if isinstance(
            order.term[0], kernels.LinearKernel
        ):  # an array as large as the features is no surprise
            allowed = max(allowed, 2 * order.term[0].factor.size)
    if (total := sum(cores.values()) + passing) > allowed:
        raise TooLargeError(
            f"these kernels need {total:,} numbers of workspace on a {describe(cells.shape)} grid, past the "
            f"limit of {allowed:,}: give each term LowRank kernels of smaller rank"
        )
    return total


def _orders(term: Term) -> list[ContractionOrder]:
    """One for each mode that can come first. Features must, since their levels are the rows themselves."""
    own = tuple(mode for mode, kernel in enumerate(term) if isinstance(kernel, Diagonal))
    shared = [mode for mode, kernel in enumerate(term) if mode not in own and not kernels.is_constant(kernel)]
    shared.sort(key=lambda mode: len(term[mode]))  # long modes go early, which leaves the fewest fibres
    firsts = [0] if isinstance(term[0], kernels.LinearKernel) else shared[::-1]
    orders = [
        ContractionOrder(term, own, tuple(mode for mode in shared if mode != first), (first,))
        for first in firsts
    ]
    return orders or [ContractionOrder(term, own, (), ())]
