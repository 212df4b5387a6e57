"""Ridge regression on the effects:  minimise ‖v − Uβ‖² / 2 + scale Σ_b ridge_b ‖β_b‖² / 2.

The terms that vary along one chosen mode are *local*: they decouple by its levels, and are eliminated level by
level. The rest form a *border*, solved directly while it is narrow and by conjugate gradients beyond.
If the border alone outnumbers the rows, one factorisation in the space of the rows is cheaper.
"""

from collections.abc import Callable

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.effects.design import Design
from convexmtl.fast.effects.terms import Effects, Term
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.cg import conjugate_gradients
from convexmtl.fast.linalg.threads import cores

_DIRECT_WORK = 4_000  # operations that a direct solve may cost, for each one in a product with the border
_DIRECT_ENTRIES = 50_000_000
_LOCAL_FILL = 4  # how much denser elimination may make the local terms; past it, pairs join the border
_MOST_ROWS, _ROWS_CONDITION = 6_000, 1e7  # for working with a rows × rows matrix
_CG_REDUCTION, _CG_STEPS = 1e-2, 1000  # each call refines the last
_DAMPING = 1e-14  # keeps the border definite where a ridge is lost in rounding


@cores()  # NumPy and SciPy each have a BLAS, and the idle threads of one would spin against the other
def regression_on(effects: Effects, by_task: Blocks, scale: float) -> "ByColumns | ByRows":
    """`by_task` holds each task's rows of [x 1], already weighted."""
    matrix = by_task.values.reshape(-1, effects.width)
    mode, local = _local_terms(effects, np.diff(by_task.rows))
    if 0 < len(matrix) < min(effects.size - sum(term.size for term in local), _MOST_ROWS):
        least = scale * min(block.ridge for block in effects.blocks)
        if np.einsum("ij,ij->i", matrix, matrix).max() < _ROWS_CONDITION * least:
            return ByRows(effects, by_task, scale)
    return ByColumns(effects, by_task, scale, mode, local)


class ByRows:
    """For fewer rows than coefficients: the residual is (I + U ridge⁻¹ Uᵀ)⁻¹ (v − intercept)."""

    def __init__(self, effects: Effects, by_task: Blocks, scale: float) -> None:
        from scipy.linalg import blas, cholesky  # most problems do without its import time

        ridged = effects.select(effects.terms[: len(effects.blocks)])[0]
        self._design, self._ridges = Design(ridged, by_task), scale * ridged.ridges
        matrix, heights = self._design.matrix, np.diff(by_task.rows)
        covariance = np.eye(len(matrix))
        for term in self._design.terms.terms:
            level = term.level_of_task.repeat(heights)
            u = matrix[:, term.columns] / (scale * term.ridge) ** 0.5
            np.add(covariance, u @ u.T, out=covariance, where=level[:, None] == level)
        root = cholesky(covariance.T, overwrite_a=True, check_finite=False)
        self._solve: Callable[[Floats], Floats] = lambda v: blas.dtrsv(root, blas.dtrsv(root, v, trans=1))
        self._constant = by_task.values[effects.width - 1 :: effects.width]
        self._ones = self._solve(self._constant) if effects.has_intercept else None

    def solve(self, v: Floats, guess: Floats) -> tuple[Floats, Floats]:
        residual, intercept = self._solve(v), []
        if self._ones is not None:
            intercept = [self._ones @ v / (self._ones @ self._constant)]
            residual -= intercept[0] * self._ones
        return np.append(self._design.transposed_times(residual) / self._ridges, intercept), residual


class ByColumns:
    def __init__(self, effects: Effects, by_task: Blocks, scale: float, mode: int, local: list[Term]) -> None:
        border, self._border_at = effects.select([term for term in effects.terms if term not in local])
        self._border, self._ridges = Design(border, by_task), scale * border.ridges
        self._local = _Local(effects, by_task, scale, mode, local) if local else None
        self._inverse: Floats | None = None
        height = border.size + (self._local.rank if self._local else 0)
        product = by_task.values.size + border.n_tasks * len(border.columns)
        if border.size <= 2 * len(border.columns) or (
            height * border.size**2 <= _DIRECT_WORK * product and height * border.size <= _DIRECT_ENTRIES
        ):
            schur = self._border.gram()
            schur[np.diag_indices(border.size)] += self._ridges + _DAMPING * schur.diagonal() + 1e-300
            units = np.outer(*[schur.diagonal() ** -0.5] * 2)
            if self._local:
                schur -= self._local.explained(self._border)
            self._inverse = np.linalg.inv(schur * units) * units
        else:
            self._units = (self._border.squares() + self._ridges) ** -0.5

    def solve(self, v: Floats, guess: Floats) -> tuple[Floats, Floats]:
        """β and the residual v − Uβ. The border is found as a change to `guess`, so that errors die away."""
        beta, border = np.empty(len(guess)), guess[self._border_at]
        border += self._change(self._pull(v, border))
        beta[self._border_at], residual = border, v - self._border.times(border)
        if self._local:
            beta[self._local.positions], residual = self._local.solve(residual)
        return beta, residual

    def _pull(self, v: Floats | float, border: Floats) -> Floats:
        """Minus the gradient in the border, with the local terms at their best."""
        left = v - self._border.times(border)
        if self._local:
            left = self._local.residual(left)
        return self._border.transposed_times(left) - self._ridges * border

    def _change(self, pull: Floats) -> Floats:
        if self._inverse is not None:
            return self._inverse @ pull
        units = self._units

        def times(rows: Floats) -> Floats:
            return -(units * self._pull(0.0, units * rows[0]))[None]

        rhs = (units * pull)[None]
        goal = _CG_REDUCTION * np.linalg.norm(rhs, axis=1)
        return np.asarray(units * conjugate_gradients(times, np.asarray, rhs, goal, _CG_STEPS)[0][0])


class _Local:
    """One small ridge regression for each level of the chosen mode."""

    def __init__(self, effects: Effects, by_task: Blocks, scale: float, mode: int, local: list[Term]) -> None:
        terms, span = effects.select(local)
        level, heights, positions = effects.tasks[:, mode], np.diff(by_task.rows), terms.positions()
        owner = np.empty(terms.size, np.int64)
        owner[positions] = level[:, None]
        by_owner, widths = np.argsort(owner, kind="stable"), np.bincount(owner)
        self.positions, self._deviations = span[by_owner], (scale * terms.ridges[by_owner]) ** -0.5
        self._tasks, level = np.argsort(level, kind="stable"), level.repeat(heights)
        self._order = np.argsort(level, kind="stable")
        rows, columns = _starts(np.bincount(level, minlength=len(widths))), _starts(widths)
        level, slots = level[self._order], np.argsort(by_owner)[positions[self._tasks]]
        slots, at = slots.repeat(heights[self._tasks], axis=0), _starts(widths[level])
        values = by_task.values.reshape(-1, terms.width).take(self._order, axis=0).take(terms.columns, axis=1)
        packed = np.zeros(at[-1])
        packed[(at[:-1] - columns[level])[:, None] + slots] = values * self._deviations[slots]
        self._basis, factor = Blocks(packed, rows, columns).qr()
        self._inverse, self._white = factor.whitened(1.0)
        self.rank = int(factor.rows[-1])

    def explained(self, border: Design) -> Floats:
        """Bᵀ times what the local terms fit of B."""
        inside = border.projected(self._basis, self._tasks)
        shrunk = self._inverse.times(inside)
        return inside.T @ inside - shrunk.T @ shrunk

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
        dense = rows @ np.minimum(rows, widths) / (heights.sum() or 1)  # entries a row, once eliminated
        if dense > _LOCAL_FILL * (sum(len(term.columns) for term in along) + 4):
            along = [term for term in along if term.modes == (mode,)]
        choices.append((mode, along))
    return max(choices, key=lambda choice: sum(term.size for term in choice[1]))


def _starts(counts: Ints) -> Ints:
    return np.concatenate(([0], counts.cumsum()))
