"""U, the design matrix of some effects. It is held as each task's rows of [x 1] and never built."""

from dataclasses import replace

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.effects.terms import Terms
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.jit import compiled

_BLAS_WORK = 300  # operations from which a product is worth a call to BLAS


class Design:
    def __init__(self, terms: Terms, by_task: Blocks) -> None:
        matrix, used = by_task.values.reshape(-1, terms.width), np.unique(terms.columns)
        if 0 < len(used) < terms.width:  # offsets alone need not pass over x
            matrix = matrix.take(used, axis=1)
            narrow = (replace(term, columns=used.searchsorted(term.columns)) for term in terms.terms)
            terms = Terms(narrow, terms.n_tasks, len(used))
        self.terms, self.matrix, self.starts = terms, matrix, by_task.rows
        self._by_task = Blocks(matrix.ravel(), by_task.rows, np.arange(len(by_task.rows)) * terms.width)

    def times(self, beta: Floats) -> Floats:
        return self._by_task.times(self.terms.spread(beta).ravel())

    def transposed_times(self, v: Floats) -> Floats:
        return self.terms.collect(self._by_task.transposed_times(v).reshape(-1, self.terms.width))

    def squares(self) -> Floats:
        """The diagonal of UᵀU."""
        squared = replace(self._by_task, values=self._by_task.values**2)
        return Design(self.terms, squared).transposed_times(np.ones(len(self.matrix)))

    def gram(self) -> Floats:
        """UᵀU"""
        out = np.zeros((self.terms.size, self.terms.size))
        _add_grams(self.matrix, self.starts, self.terms.columns, self.terms.positions(), out)
        return out

    def projected(self, basis: Blocks, order: Ints) -> Floats:
        """`basis` times U, once U's tasks are put in this `order`. No task spans two blocks of `basis`."""
        out = np.zeros((basis.rows[-1], self.terms.size))
        layout = self.terms.columns, self.terms.positions()
        _add_products(basis.values, basis.rows, basis.columns, order, self.matrix, self.starts, *layout, out)
        return out


@compiled
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    if left.size * right.shape[1] > _BLAS_WORK:
        np.dot(np.ascontiguousarray(left), right, out)
        return
    for i in range(len(left)):
        for j in range(right.shape[1]):
            total = 0.0
            for k in range(len(right)):
                total += left[i, k] * right[k, j]
            out[i, j] = total


@compiled
def _add_grams(matrix: Floats, starts: Ints, columns: Ints, positions: Ints, out: Floats) -> None:
    gram = np.empty((matrix.shape[1], matrix.shape[1]))
    for t in range(len(positions)):
        rows, at = matrix[starts[t] : starts[t + 1]], positions[t]
        _multiply(rows.T, rows, gram)
        for i in range(len(columns)):
            for j in range(len(columns)):
                out[at[i], at[j]] += gram[columns[i], columns[j]]


@compiled
def _add_products(
    basis: Floats,
    basis_rows: Ints,
    basis_columns: Ints,
    order: Ints,
    matrix: Floats,
    starts: Ints,
    columns: Ints,
    positions: Ints,
    out: Floats,
) -> None:
    used = next_task = 0
    for b in range(len(basis_rows) - 1):
        target, width = out[basis_rows[b] : basis_rows[b + 1]], basis_columns[b + 1] - basis_columns[b]
        block, first = basis[used : used + len(target) * width].reshape(len(target), width), 0
        product = np.empty((len(target), matrix.shape[1]))
        used += block.size
        while first < width:
            t = order[next_task]
            rows, at = matrix[starts[t] : starts[t + 1]], positions[t]
            _multiply(block[:, first : first + len(rows)], rows, product)
            for i in range(len(target)):
                for j in range(len(columns)):
                    target[i, at[j]] += product[i, columns[j]]
            first += len(rows)
            next_task += 1
