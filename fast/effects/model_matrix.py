"""Z, the model matrix: some dense columns, and terms in which each row touches only its own level's columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.covariance import Block
from convexmtl.fast.effects.arrangement import Arrangement, Place
from convexmtl.fast.linalg.block_diagonal import Blocks, starts
from convexmtl.fast.linalg.jit import compiled


class RandomTerm(NamedTuple):
    """Row i has `values[i]` in the columns from `firsts[levels[i]]` on."""

    levels: Ints
    firsts: Ints
    values: Floats


class ModelMatrix:
    """`columns` gives the columns of some blocks side by side, with the rows already weighted."""

    def __init__(self, arrangement: Arrangement, columns: Callable[[list[int]], Floats]) -> None:
        def terms(places: list[Place]) -> list[RandomTerm]:
            return [RandomTerm(each.grouping.levels, each.firsts, columns(each.blocks)) for each in places]

        self.arrangement, self.dense = arrangement, columns(arrangement.shared)
        self.border = terms(arrangement.border)
        self.nests = [terms(nest.places) for nest in arrangement.nests]

    def times(self, u: Floats) -> Floats:
        """Zu, for a vector or a matrix. u may stop short after the border, or after a nest."""
        z = self.dense @ u[: self.dense.shape[1]]
        add_times(self._terms(len(u)), u, z)
        return z

    def transposed_times(self, v: Floats, *, border: bool = False) -> Floats:
        """Zᵀv, or Bᵀv."""
        out = np.zeros((self.arrangement.n_border if border else self.arrangement.size, *v.shape[1:]))
        out[: self.dense.shape[1]] = self.dense.T @ v
        for term in self._terms(len(out)):
            (_add_transposed_times if v.ndim == 1 else add_transposed_times_matrix)(*term, v, out)
        return out

    def gram(self) -> Floats:
        """BᵀB"""
        gram = np.zeros((self.arrangement.n_border,) * 2)
        gram[:, : self.dense.shape[1]] = self.transposed_times(self.dense, border=True)
        for k, term in enumerate(self.border):
            for earlier in self.border[: k + 1]:
                _add_cross_product(*term, *earlier, gram)
        return np.tril(gram) + np.tril(gram, -1).T if self.border else gram

    def block_diagonal(self, index: int) -> Blocks:
        """A nest's columns, once the rows are in the order of its head."""
        head, edges = self.arrangement.nests[index].head, self.arrangement.nests[index].edges
        matrix = Blocks(np.zeros(np.diff(edges) @ head.counts), starts(head.counts), edges - edges[0])
        for term in self.nests[index]:
            _pack(*term, head.order, matrix.rows, edges, matrix.values)
        return matrix

    def projected(self, basis: Blocks, order: Ints) -> Floats:
        """`basis` times B, once B's rows are in this `order`."""
        out = np.zeros((basis.rows[-1], self.arrangement.n_border))
        out[:, : self.dense.shape[1]] = basis.times(self.dense.take(order, axis=0))
        for term in self.border:
            _add_projection(*term, order, basis.values, basis.rows, basis.columns, out)
        return out

    def _terms(self, n_columns: int) -> list[RandomTerm]:
        nests = zip(self.arrangement.nests, self.nests, strict=True)
        return self.border + [term for nest, terms in nests if nest.edges[0] < n_columns for term in terms]


def add_times(terms: list[RandomTerm], u: Floats, z: Floats) -> None:
    for term in terms:
        (_add_times if u.ndim == 1 else _add_times_matrix)(*term, u, z)


def side_by_side(blocks: list[Block], root: Floats) -> Callable[[list[int]], Floats]:
    """The `columns` of a model matrix of some of these blocks, with the rows scaled by `root`."""

    def columns(chosen: list[int]) -> Floats:
        if len(chosen) == 1 and blocks[chosen[0]].columns is None:
            return root[:, None]
        edges = starts(np.array([blocks[b].width for b in chosen]))
        out = np.empty((len(root), edges[-1]))
        for b, first, last in zip(chosen, edges, edges[1:], strict=False):
            out[:, first:last] = 1.0 if blocks[b].columns is None else blocks[b].columns
        out *= root[:, None]
        return out

    return columns


# Unsigned indices spare these loops their checks for wrapping round. A lone column has a loop of its own, as
# starting the inner one would cost more than its work.


@compiled
def _add_times(levels: Ints, firsts: Ints, values: Floats, u: Floats, z: Floats) -> None:
    if values.shape[1] == 1:
        for i in range(len(z)):
            z[i] += values[i, 0] * u[np.uint64(firsts[np.uint64(levels[i])])]
        return
    for i in range(len(z)):
        first, total = np.uint64(firsts[np.uint64(levels[i])]), 0.0
        for j in range(values.shape[1]):
            total += values[i, j] * u[first + np.uint64(j)]
        z[i] += total


@compiled
def _add_transposed_times(levels: Ints, firsts: Ints, values: Floats, v: Floats, out: Floats) -> None:
    if values.shape[1] == 1:
        for i in range(len(v)):
            out[np.uint64(firsts[np.uint64(levels[i])])] += values[i, 0] * v[i]
        return
    for i in range(len(v)):
        first, weight = np.uint64(firsts[np.uint64(levels[i])]), v[i]
        for j in range(values.shape[1]):
            out[first + np.uint64(j)] += weight * values[i, j]


@compiled
def _add_times_matrix(levels: Ints, firsts: Ints, values: Floats, u: Floats, z: Floats) -> None:
    for i in range(len(z)):
        for j in range(values.shape[1]):
            at, weight = np.uint64(firsts[levels[i]] + j), values[i, j]
            for k in range(z.shape[1]):
                z[i, k] += weight * u[at, k]


@compiled
def add_transposed_times_matrix(levels: Ints, firsts: Ints, values: Floats, v: Floats, out: Floats) -> None:
    for i in range(len(v)):
        for j in range(values.shape[1]):
            at, weight = np.uint64(firsts[levels[i]] + j), values[i, j]
            for k in range(v.shape[1]):
                out[at, k] += weight * v[i, k]


@compiled
def _add_cross_product(
    levels: Ints, firsts: Ints, values: Floats, others: Ints, other_firsts: Ints, right: Floats, out: Floats
) -> None:
    for i in range(len(levels)):
        row, column = np.uint64(firsts[levels[i]]), np.uint64(other_firsts[others[i]])
        for j in range(values.shape[1]):
            weight = values[i, j]
            if weight != 0:
                for k in range(right.shape[1]):
                    out[row + np.uint64(j), column + np.uint64(k)] += weight * right[i, k]


@compiled
def _pack(
    levels: Ints, firsts: Ints, values: Floats, order: Ints, rows: Ints, edges: Ints, out: Floats
) -> None:
    at = 0
    for t in range(len(rows) - 1):
        for i in order[rows[t] : rows[t + 1]]:
            first = np.uint64(at + firsts[levels[i]] - edges[t])
            for j in range(values.shape[1]):
                out[first + np.uint64(j)] = values[i, j]
            at += edges[t + 1] - edges[t]


@compiled
def _add_projection(
    levels: Ints,
    firsts: Ints,
    values: Floats,
    order: Ints,
    basis: Floats,
    ranks: Ints,
    rows: Ints,
    out: Floats,
) -> None:
    at = 0
    for t in range(len(rows) - 1):
        own = order[rows[t] : rows[t + 1]]
        own_levels, own_values = levels[own], values[own]
        for k in range(ranks[t], ranks[t + 1]):
            _add_transposed_times(own_levels, firsts, own_values, basis[at : at + len(own)], out[k])
            at += len(own)
