"""The terms of the restricted likelihood and of its derivatives, at one θ = variances / noise.

With V = I + ZΘZᵀ, X the unpenalised columns and P = V⁻¹ − V⁻¹X (XᵀV⁻¹X)⁻¹ XᵀV⁻¹:

    log_det = log |V| + log |XᵀV⁻¹X|       its derivative in θ_b is the trace of Z_bᵀPZ_b
    misfit = yᵀPy                          its derivative is −‖s_b‖², with the scores s = ZᵀPy
    information_bc = (Z_b s_b)ᵀ P (Z_c s_c)

The misfit and the scores are always exact; `determinant` says when the rest are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.covariance import Block
from convexmtl.fast.effects.arrangement import Arrangement
from convexmtl.fast.effects.determinant import Determinant
from convexmtl.fast.effects.equations import Equations

_CANCELLED = 1e-6  # a misfit below this share of ‖y‖² has lost too many digits, and is recomputed on the rows
_INFORMATION_TOL = 1e-4  # it only steers the steps
_LEAST_LEFT = 1e-12  # of a prior variance: less is rounding


class Response:
    """The weighted y, and its projection. The equations are of some of these `blocks`, with rows scaled by `root`."""

    def __init__(self, equations: Equations, blocks: list[Block], root: Floats, y: Floats) -> None:
        self.equations, self.blocks, self.root, self.v = equations, blocks, root, root * y
        self.total, self.projection = float(self.v @ self.v), equations.project(self.v)


@dataclass(frozen=True)
class Derivatives:
    traces: Floats  # the first three are by chosen block
    squares: Floats  # of the scores
    information: Floats
    column_traces: Floats  # these two are by column
    scores: Floats


class Evaluation:
    """The solution at one θ, which may come factorised. If it iterates, its misfit is within `tol`, relatively."""

    def __init__(
        self, target: Response, at: Floats | Determinant, tol: float, guess: Floats | None = None
    ) -> None:
        self.target, self.equations = target, target.equations
        self.determinant = at if isinstance(at, Determinant) else Determinant.of(self.equations, at)
        self.system = system = self.determinant.system
        self.ratios = system.block_ratios
        self.misfit, self.solved, self.tol = 0.0, True, 0.0 if self.equations.direct else tol
        self.coefficients = np.zeros(self.equations.arrangement.size) if guess is None else guess
        self._residual: Floats | None = None
        if self.equations.direct:
            self._solve_directly()
        if self.misfit <= _CANCELLED * target.total:
            self.coefficients, self._residual, self.solved = system.solve(target.v, self.coefficients, tol)
            self.misfit = float(self._residual @ self._residual + system.ridges @ self.coefficients**2)

    def _solve_directly(self) -> None:
        (factor,), (inside, outside) = self.system.factors, self.target.projection
        border, local, white = factor.solve(inside, outside)
        left = outside - factor.part.outside @ border
        self.coefficients = np.concatenate([border, local])
        on_border, on_nest = left + factor.coupling.T @ white, factor.white.transposed_times(white)
        self._scores = np.concatenate([on_border, on_nest])
        beyond = self.target.total - inside @ inside - border @ (outside + left)
        self.misfit = float(beyond + white @ white + factor.ridges @ border**2)

    def coefficients_for(self, other: Arrangement) -> Floats:
        """In another arrangement, with zeros for the blocks that are new."""
        own, moved = self.equations.arrangement, np.zeros(other.size)
        moved[: own.n_flat] = self.coefficients[: own.n_flat]
        for b in set(own.chosen) & set(other.chosen):
            moved[other.positions(b)] = self.coefficients[own.positions(b)]
        return moved

    def residual(self) -> Floats:
        """Py, on the weighted rows."""
        if self._residual is None:
            return self.target.v - self.equations.matrix.times(self.coefficients)
        return self._residual

    def log_likelihood(self, noise: float, residual_count: float) -> float:
        log_det = self.determinant.log_det + residual_count * np.log(2 * np.pi * noise)
        return -float(log_det + self.misfit / noise) / 2

    def gains(self, noise: float) -> Floats:
        """About what each block adds to ℓ at its best θ, against θ = 0, with the others held.

        It leans low. One estimate is exact if Z_bᵀPZ_b has k eigenvalues λ and no others, as for offsets; then k λ is
        its trace, and λ ‖s_b‖² its information. The other is exact if that is diagonal, as for a spline; it is
        halved, since it overshoots where columns are correlated.
        """
        terms, block_of = self.derivatives, self.equations.arrangement.block_of
        with np.errstate(divide="ignore", invalid="ignore"):
            value = terms.information.diagonal() / terms.squares
            ratio = terms.squares / terms.traces / noise / (1 - self.ratios * value).clip(_LEAST_LEFT)
            even = np.nan_to_num(terms.traces / value * (ratio - 1 - np.log(ratio)) * (ratio > 1))
        ratios = np.append(self.ratios, 0.0)[block_of]
        left = (1 - ratios * terms.column_traces).clip(_LEAST_LEFT, 1)  # of each column's prior variance
        by_column = ratios * terms.scores**2 / noise / left + np.log(left)
        diagonal = np.bincount(block_of, by_column, len(even) + 1)
        return np.asarray(np.maximum(even, diagonal[:-1] / 2).clip(0) / 2)

    def exact_information(self) -> Floats:
        """For several nests, at the price of a solve for each block."""
        block_of = self.equations.arrangement.block_of
        spread = self.derivatives.scores[:, None] * (block_of[:, None] == np.arange(len(self.ratios)))
        images = self.equations.matrix.times(spread)
        information = images.T @ self.system.solve(images, 0 * spread, _INFORMATION_TOL)[1]
        return (information + information.T) / 2

    @cached_property
    def derivatives(self) -> Derivatives:
        system, arrangement = self.system, self.equations.arrangement
        if self._residual is not None:
            self._scores = self.equations.matrix.transposed_times(self._residual)
        strong = system.ridges < self.equations.energy
        scores = np.where(strong & (system.ratios > 0), system.ridges * self.coefficients, self._scores)
        k, block_of, width = len(arrangement.chosen), arrangement.block_of, arrangement.n_border
        spread = np.zeros((width, k + 1))  # column b holds s_b
        spread[np.arange(width), block_of[:width]] = scores[:width]
        images = [
            each.white.grouped_times(scores[each.span], block_of[each.span], k) for each in system.factors
        ]
        traces, information = self.determinant.traces, self.determinant.information(spread[:, :k], images)
        totals, squares = (np.bincount(block_of, each, k + 1)[:k] for each in (traces, scores**2))
        return Derivatives(totals, squares, information, traces, scores)
