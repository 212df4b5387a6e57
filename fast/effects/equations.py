"""Henderson's mixed-model equations: the one system of ridge equations for the effects.

    minimise ‖v − Zu‖² + Σ_j u_j² / θ_j,   that is   (ZᵀZ + Θ⁻¹) u = Zᵀv

The rows of Z and v are scaled by the roots of their weights. θ = 0 removes a column, and θ = ∞ leaves it unpenalised.
With Z = [B F], the border and one nest, and F = QR level by level, block elimination gives

    LLᵀ = I + RΘRᵀ                                   one small factor per level
    S = Bᵀ(I − QQᵀ)B + (L⁻¹QᵀB)ᵀ(L⁻¹QᵀB) + Θ⁻¹        the Schur complement of the border

so that a new θ never touches the rows. With several nests, the border and the first nest are eliminated like that, and
the rest are found by conjugate gradients, each preconditioned by its own system with the border.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.linalg import blas, lapack

from convexmtl.core.arrays import Floats, Ints
from convexmtl.fast.effects.model_matrix import ModelMatrix, add_times
from convexmtl.fast.linalg.block_diagonal import Blocks
from convexmtl.fast.linalg.block_qr import qr

_DAMPING = 1e-14  # of ZᵀZ's diagonal: just above its rounding, so that S stays definite if a ridge is lost
_ALIASED = 1e-12  # an unpenalised column is dropped if the others leave this share of its squared length
_ROUNDING, _TINY = np.finfo(float).eps ** 2, np.finfo(float).tiny ** 0.5
_REDUCTION = 1e-2  # of the excess by one call of `improve`, which is repeated as its target moves
MAX_CG_STEPS = 500  # tens are usual

_NO_BLOCKS = Blocks(np.zeros(0), np.zeros(1, np.int64), np.zeros(1, np.int64))


@dataclass(frozen=True, eq=False)
class Reduced:
    """A nest and the border, reduced to what does not depend on θ."""

    span: slice  # of the nest's coefficients
    order: Ints  # of the rows in Q
    basis: Blocks  # Qᵀ
    factor: Blocks  # R
    inside: Floats  # QᵀB
    outside: Floats  # Bᵀ(I − QQᵀ)B
    sign: float  # its multiple in the covariance: 1 for a nest, and 1 − nests for the border alone

    def project(self, v: Floats, border: Floats) -> tuple[Floats, Floats]:
        """Qᵀv and Bᵀ(I − QQᵀ)v, given Bᵀv."""
        inside = self.basis.times(v.take(self.order, axis=0))
        return inside, border - self.inside.T @ inside


class Equations:
    """The cross-products of Z."""

    def __init__(self, matrix: ModelMatrix) -> None:
        self.matrix, self.arrangement, self.gram, self.parts = matrix, matrix.arrangement, matrix.gram(), []
        for index, nest in enumerate(self.arrangement.nests):
            span, order = slice(nest.edges[0], nest.edges[-1]), nest.head.order
            basis, factor = qr(matrix.block_diagonal(index))
            inside = matrix.projected(basis, order)
            self.parts.append(Reduced(span, order, basis, factor, inside, self.gram - inside.T @ inside, 1.0))
        self.direct = len(self.parts) < 2
        if sign := 1.0 - len(self.parts):
            nothing = slice(0, 0), np.zeros(0, np.int64), _NO_BLOCKS, _NO_BLOCKS, self.gram[:0]
            self.parts.append(Reduced(*nothing, self.gram, sign))
        self.estimable = _independent(self.gram[: self.arrangement.n_flat, : self.arrangement.n_flat])

    @cached_property
    def energy(self) -> Floats:
        """The diagonal of ZᵀZ."""
        return np.concatenate([self.gram.diagonal(), *(part.factor.squares() for part in self.parts)])

    @cached_property
    def rooms(self) -> Floats:
        """For each nest, about the dimension of the space that it shares out with those before it."""
        finest = [nest.places[-1].grouping for nest in self.arrangement.nests]
        widths = [p.factor.rows[-1] / len(each.seen) for p, each in zip(self.parts, finest, strict=False)]
        rooms, cells = np.zeros(len(finest)), self.arrangement.structure.cells
        for f, g in combinations(range(len(finest)), 2):
            rooms[g] = max(rooms[g], cells(finest[f], finest[g]) * widths[f] * widths[g])
        n_rows = np.count_nonzero(sum(terms[0].values.any(axis=1) for terms in self.matrix.nests))
        return rooms.clip(max=n_rows)

    def project(self, v: Floats) -> tuple[Floats, Floats]:
        """On the first nest."""
        return self.parts[0].project(v, self.matrix.transposed_times(v, border=True))


class NestFactor:
    """The factorisation of one nest with the border."""

    def __init__(self, part: Reduced, ratios: Floats, ridges: Floats, scales: Floats) -> None:
        self.part, self.span, width = part, part.span, len(scales)
        self.ratios, self.ridges = ratios[self.span], ridges[:width]
        self.inverse, self.white, self.local_log_det = part.factor.cholesky(self.ratios)  # L⁻¹, L⁻¹R
        self.coupling = self.inverse.times(part.inside)
        self.gram = part.outside + self.coupling.T @ self.coupling  # S without Θ⁻¹
        kept = np.flatnonzero(ratios[:width])
        if len(kept) == width:  # S⁻¹ = rootᵀ root, which is lower triangular
            self.root, self.border_log_det = inverse_root(self.gram, self.ridges, scales)
        else:
            self.root, at = np.zeros((width, width)), np.ix_(kept, kept)
            self.root[at], self.border_log_det = inverse_root(self.gram[at], self.ridges[kept], scales[kept])

    def solve(
        self, inside: Floats, outside: Floats, centre: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """From v's projection: the border's coefficients, the nest's, and the residual times L⁻¹Qᵀ.

        With a `centre` the penalty is on u − centre, and the nest's coefficients are returned less it.
        """
        white = self.inverse.times(inside)
        if centre is not None:
            white -= self.white.times(centre[self.span])
            outside = outside + _scaled(self.ridges, centre[: len(outside)])
        border = self.root.T @ (self.root @ (outside + self.coupling.T @ white))
        white -= self.coupling @ border
        return border, _scaled(self.ratios, self.white.transposed_times(white)), white


class Factorisation:
    """The equations at one θ, which has an entry for each chosen block."""

    def __init__(self, equations: Equations, ratios: Floats) -> None:
        self.equations, self.block_ratios, arrangement = equations, ratios, equations.arrangement
        self.ratios = np.append(ratios, np.inf)[arrangement.block_of]
        self.ratios[: arrangement.n_flat] = np.where(equations.estimable, np.inf, 0.0)
        self.ridges = np.divide(1, self.ratios, out=np.zeros(arrangement.size), where=self.ratios > 0)
        scales = equations.gram.diagonal()
        self.factors = [NestFactor(part, self.ratios, self.ridges, scales) for part in equations.parts]

    def sweep(self, residual: Floats, u: Floats, *, every: bool = False) -> tuple[Floats, Floats]:
        """A block Gauss-Seidel step δ from u, and Zδ. It solves for the border and the first nest.

        With `every`, those must be solved for already, and the other nests move before them.
        """
        matrix, first, n_border = self.equations.matrix, self.factors[0], len(self.equations.gram)
        step, moved, centre = np.zeros_like(u), np.zeros(residual.shape), -u
        if every and not self.equations.direct:
            scores = _scaled(first.ridges, u[:n_border])  # Bᵀ residual
            for factor, terms in zip(self.factors[1:-1], matrix.nests[1:], strict=True):
                local = factor.solve(*factor.part.project(residual, scores), centre)[1]
                step[factor.span] = local - u[factor.span]
                add_times(terms, step, moved)
            residual = residual - moved
        step[:n_border], local, _ = first.solve(*self.equations.project(residual), centre)
        step[first.span] = local - u[first.span]
        moved += matrix.times(step[: max(first.span.stop, n_border)])
        return step, moved

    def improve(self, v: Floats, guess: Floats) -> tuple[Floats, Floats]:
        """u and the residual v − Zu. They are found as a change to `guess`, so that errors die away over calls."""
        if not self.equations.direct:
            return self.solve(v, guess, 0.0, _REDUCTION)[:2]
        residual = v - self.equations.matrix.times(guess)
        step, moved = self.sweep(residual, guess)
        return guess + step, residual - moved

    def solve(
        self, v: Floats, guess: Floats, tol: float, reduction: float = 0.0
    ) -> tuple[Floats, Floats, bool]:
        """u, the residual v − Zu, and whether the objective's excess is below `tol` times the objective.

        Conjugate gradients for least squares, which also stop once the excess has fallen by `reduction`. For one
        nest they are iterative refinement. v may be a matrix of targets.
        """
        u = _scaled(1.0 * (self.ratios > 0), guess)
        residual = v - self.equations.matrix.times(u)
        if not self.equations.direct:
            step, moved = self.sweep(residual, u)
            u, residual = u + step, residual - moved
        direction, image, previous, goal = np.zeros_like(u), np.zeros_like(v), np.array(np.inf), None
        for _ in range(MAX_CG_STEPS):
            (step, moved), pull = self.sweep(residual, u, every=True), _scaled(self.ridges, u)
            excess = (_dot(residual, moved) - _dot(pull, step)).clip(_TINY)
            goal = reduction * excess + _ROUNDING * _dot(v, v) + _TINY if goal is None else goal
            direction, image = step + excess / previous * direction, moved + excess / previous * image
            curvature = _dot(image, image) + _dot(direction, _scaled(self.ridges, direction))
            length = (_dot(residual, image) - _dot(pull, direction)) / (curvature + _TINY)
            u, residual, previous = u + length * direction, residual - length * image, excess
            if (excess <= goal + tol * (_dot(residual, residual) + _dot(pull, u))).all():
                return u, residual, True
        return u, residual, False


def inverse_root(gram: Floats, ridges: Floats, scales: Floats) -> tuple[Floats, float]:
    """L⁻¹ and log det LLᵀ, for LLᵀ = gram + diag(ridges). The rounding in `gram` is relative to `scales`."""
    if not len(gram):
        return gram, 0.0
    for damping in _DAMPING * 100.0 ** np.arange(7):
        matrix = gram.copy()
        matrix.flat[:: len(gram) + 1] += ridges + damping * scales
        upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if not failed:
            log_det = 2 * float(np.log(upper.diagonal()).sum())
            return lapack.dtrtri(upper, overwrite_c=True)[0].T, log_det
    raise ValueError("the effects' cross-products overflow: rescale the features or the weights")


def lower_times(lower: Floats, right: Floats) -> Floats:
    """The product of a lower triangular matrix with another, in half the usual time."""
    return blas.dtrmm(1.0, lower.T, right, trans_a=True) if right.size else right


def _scaled(factors: Floats, rows: Floats) -> Floats:
    return factors * rows if rows.ndim == 1 else factors[:, None] * rows


def _dot(a: Floats, b: Floats) -> Floats:
    """Column by column."""
    return np.asarray(a @ b if a.ndim == 1 else np.einsum("ij,ij->j", a, b))


def _independent(gram: Floats) -> Floats:
    """1 for each of a largest set of independent columns, by pivoted Cholesky, and 0 for the rest."""
    if len(gram) < 2:
        return (gram.diagonal() > 0).astype(float)
    lengths, kept = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0), np.zeros(len(gram))
    _, pivots, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=_ALIASED)
    kept[pivots[:rank] - 1] = 1.0
    return kept
