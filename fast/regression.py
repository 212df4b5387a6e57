"""Ridge regression on the effects:  minimise ‖v − Uβ‖² / 2 + scale Σ_b ridge_b ‖β_b‖² / 2.

The terms that vary along one chosen mode are *local*: they decouple by its levels, and are eliminated level by
level. The rest form a *border*, solved directly while it is narrow and by conjugate gradients beyond.
If the border alone outnumbers the rows, one factorisation in the space of the rows is cheaper.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.blocks import Blocks
from convexmtl.fast.effects import Effects, Term

Sparse: TypeAlias = "sparse.csr_array[np.float64, tuple[int, int]]"

_DIRECT_WORK = 18_000  # operations per stored entry of the border that a direct solve may cost
_DIRECT_ENTRIES = 20_000_000
_LOCAL_WORK = 20_000  # operations per row that eliminating the local terms may cost
_MOST_ROWS, _ROWS_CONDITION = 6_000, 1e7  # for working with a rows × rows matrix
_CG_REDUCTION = 1e-3  # each call is warm-started, and so refines the last


def regression_on(effects: Effects, design: Blocks, scale: float) -> "ByColumns | ByRows":
    """`design` holds each task's rows of [x 1], already weighted."""
    heights = np.diff(design.rows)
    task = np.arange(len(heights)).repeat(heights)
    matrix, ridges = design.values.reshape(-1, effects.width), scale * effects.ridges
    mode, local = _local_terms(effects, heights)
    if 0 < len(matrix) < min(effects.size - sum(term.size for term in local), _MOST_ROWS):
        least = ridges[: effects.size - effects.has_intercept].min()
        if np.einsum("ij,ij->i", matrix, matrix).max() < _ROWS_CONDITION * least:
            return ByRows(effects, task, matrix, scale)
    return ByColumns(effects, task, matrix, ridges, mode, local)


class ByRows:
    """For fewer rows than coefficients: the residual is (I + U ridge⁻¹ Uᵀ)⁻¹ (v − intercept)."""

    def __init__(self, effects: Effects, task: Ints, matrix: Floats, scale: float) -> None:
        terms = effects.terms[: len(effects.blocks)]
        covariance = np.eye(len(task))
        for term in terms:
            level, u = term.level_of_task[task], matrix[:, term.columns]
            covariance += (level[:, None] == level) * (u @ u.T) / (scale * term.ridge)
        self._factor = linalg.cho_factor(covariance, overwrite_a=True, check_finite=False)
        self._design = _sparse(terms, task, matrix)
        self._ridges = scale * effects.ridges[_span(terms)]
        self._ones = linalg.cho_solve(self._factor, matrix[:, -1]) if effects.has_intercept else None
        self._constant = matrix[:, -1]

    def solve(self, v: Floats, guess: Floats) -> tuple[Floats, Floats]:
        residual, intercept = linalg.cho_solve(self._factor, v, check_finite=False), []
        if self._ones is not None:
            intercept = [self._ones @ v / (self._ones @ self._constant)]
            residual -= intercept[0] * self._ones
        return np.append(residual @ self._design / self._ridges, intercept), residual


class ByColumns:
    def __init__(
        self, effects: Effects, task: Ints, matrix: Floats, ridges: Floats, mode: int, local: list[Term]
    ) -> None:
        border = [term for term in effects.terms if term.start not in {each.start for each in local}]
        self._size = effects.size
        self._local = _Local(local, effects.tasks[:, mode], task, matrix, ridges) if local else None
        self._border_at = _span(border)
        self._ridges = ridges[self._border_at]
        self._border = _sparse(border, task, matrix)
        (n, width), used = self._border.shape, sum(len(term.columns) for term in border)
        self._across = self._border.T
        self._solver: Floats | None = None
        if width <= 2 * used or (width**2 <= _DIRECT_WORK * used and n * width <= _DIRECT_ENTRIES):
            gram = _gram(self._border.toarray()) if self._local is None else self._local.schur(self._border)
            self._matrix = gram + np.diag(self._ridges)
            self._solver = _inverse(self._matrix)
        else:
            self._diagonal = self._border.power(2).sum(axis=0) + self._ridges

    def solve(self, v: Floats, guess: Floats) -> tuple[Floats, Floats]:
        """β and the residual v − Uβ."""
        if self._solver is not None:
            pull = self._across @ self._eliminate(v)
            border = np.asarray(self._solver @ pull)
            # An explicit inverse leaves a residual that small ridges would magnify in the dual bound.
            border += self._solver @ (pull - self._matrix @ border)
        else:
            border = guess[self._border_at]
            error = self._across @ self._eliminate(v - self._border @ border) - self._ridges * border
            border += _conjugate_gradients(self._schur, error, self._diagonal)
        beta, residual = np.empty(self._size), v - self._border @ border
        beta[self._border_at] = border
        if self._local is not None:
            beta[self._local.positions], residual = self._local.solve(residual)
        return beta, residual

    def _eliminate(self, v: Floats) -> Floats:
        return v if self._local is None else self._local.residual(v)

    def _schur(self, border: Floats) -> Floats:
        left = self._eliminate(np.asarray(self._border @ border))
        return np.asarray(self._across @ left + self._ridges * border)


class _Local:
    """One small ridge regression for each level of the chosen mode."""

    def __init__(
        self, terms: list[Term], level_of_task: Ints, task: Ints, matrix: Floats, ridges: Floats
    ) -> None:
        owner = np.zeros(len(ridges), np.int64)
        for term in terms:
            owner[term.positions()] = level_of_task[:, None]
        span = _span(terms)
        self.positions = span[np.argsort(owner[span], kind="stable")]
        self._deviations = ridges[self.positions] ** -0.5
        self._order = np.argsort(level_of_task[task], kind="stable")
        level = level_of_task[task[self._order]]
        widths = np.bincount(owner[span])
        rows, columns = _starts(np.bincount(level, minlength=len(widths))), _starts(widths)
        column = np.zeros(len(ridges), np.int64)
        column[self.positions] = np.arange(len(span))
        values, positions = _entries(terms, task[self._order], matrix[self._order])
        at, slots = _starts(widths[level]), column[positions]
        packed = np.zeros(at[-1])
        packed[(at[:-1] - columns[level])[:, None] + slots] = values * self._deviations[slots]
        self._basis, factor = Blocks(packed, rows, columns).qr()
        self._inverse, self._white = factor.whitened(1.0)

    def schur(self, border: Sparse) -> Floats:
        """Bᵀ times what the local terms leave of B."""
        dense = border[self._order].toarray()
        inside = self._basis.times(dense)
        return _gram(dense) - _gram(inside) + _gram(self._inverse.times(inside))

    def residual(self, v: Floats) -> Floats:
        return self._split(v)[1]

    def solve(self, v: Floats) -> tuple[Floats, Floats]:
        white, residual = self._split(v)
        return self._deviations * self._white.transposed_times(white), residual

    def _split(self, v: Floats) -> tuple[Floats, Floats]:
        inside = self._basis.times(v[self._order])
        white = self._inverse.times(inside)
        residual = v.copy()
        residual[self._order] -= self._basis.transposed_times(inside - self._inverse.transposed_times(white))
        return white, residual


def _local_terms(effects: Effects, heights: Ints) -> tuple[int, list[Term]]:
    """The mode, and the terms along it, that take the most coefficients off the border at a bearable cost."""
    choices: list[tuple[int, list[Term]]] = [(0, [])]
    for mode, level in enumerate(effects.tasks.T):
        along = [term for term in effects.terms if mode in term.modes]
        rows = np.bincount(level, heights)
        widths = np.zeros(len(rows))
        for term in along:
            owner = np.empty(len(term.levels), np.int64)
            owner[term.level_of_task] = level
            widths += len(term.columns) * np.bincount(owner, minlength=len(rows))
        if (rows * widths) @ np.minimum(rows, widths) > _LOCAL_WORK * heights.sum():
            along = [term for term in along if term.modes == (mode,)]
        choices.append((mode, along))
    return max(choices, key=lambda choice: sum(term.size for term in choice[1]))


def _entries(terms: list[Term], task: Ints, matrix: Floats) -> tuple[Floats, Ints]:
    """Each row's entries of U in these terms, and their positions in β."""
    if not terms:
        return np.zeros((len(task), 0)), np.zeros((len(task), 0), np.int64)
    values = matrix.take(np.concatenate([term.columns for term in terms]), axis=1)
    return values, np.hstack([term.positions() for term in terms]).take(task, axis=0)


def _sparse(terms: list[Term], task: Ints, matrix: Floats) -> Sparse:
    """The columns of U in these terms."""
    starts = _starts(np.array([term.size for term in terms], np.int64))
    packed = [replace(term, start=int(start)) for term, start in zip(terms, starts, strict=False)]
    values, positions = _entries(packed, task, matrix)
    edges = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), positions.ravel(), edges), (len(values), int(starts[-1])))


def _gram(matrix: Floats) -> Floats:
    return matrix.T @ matrix


def _span(terms: list[Term]) -> Ints:
    return np.concatenate([np.arange(0), *(term.start + np.arange(term.size) for term in terms)])


def _starts(counts: Ints) -> Ints:
    return np.concatenate(([0], counts.cumsum()))


def _inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix, kept finite where a ridge is lost in rounding."""
    scale = np.outer(*[np.abs(matrix.diagonal()).clip(1e-300) ** -0.5] * 2)
    return np.asarray(np.linalg.inv(matrix * scale + 1e-15 * np.eye(len(matrix))) * scale)


def _conjugate_gradients(times: Callable[[Floats], Floats], rhs: Floats, diagonal: Floats) -> Floats:
    x, residual = np.zeros(len(rhs)), rhs.copy()
    direction = residual / diagonal
    size = first = residual @ direction
    for _ in range(1000):
        if size <= _CG_REDUCTION**2 * first:
            break
        image = times(direction)
        step = size / (direction @ image)
        x += step * direction
        residual -= step * image
        scaled = residual / diagonal
        size, previous = residual @ scaled, size
        direction = scaled + size / previous * direction
    return x
