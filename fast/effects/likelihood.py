"""The terms of the restricted likelihood and of its derivatives, at one θ = variances / noise.

With V = I + ZΘZᵀ, X the unpenalised columns and P = V⁻¹ − V⁻¹X (XᵀV⁻¹X)⁻¹ XᵀV⁻¹:

    log_det = log |V| + log |XᵀV⁻¹X|       its derivative in θ_b is the trace of Z_bᵀPZ_b
    misfit = yᵀPy                          its derivative is −‖s_b‖², with the scores s = ZᵀPy
    information_bc = (Z_b s_b)ᵀ P (Z_c s_c)

For one nest all are exact. For several, the misfit and the scores are; the rest take the nests as independent
given the border, which holds exactly for a balanced crossing, and nearly for a random one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.covariance import Block
from convexmtl.fast.effects.equations import Equations, Factorisation, NestFactor, inverse_root

_CANCELLED = 1e-6  # a misfit below this share of ‖y‖² has lost too many digits, and is recomputed on the rows
_STRONG = 1e-2  # θ times a column's information from which Θ⁻¹ − Θ⁻¹C⁻¹Θ⁻¹ is the more accurate form of ZᵀPZ
_FLAT = 1e-9  # of ZᵀZ's diagonal: the ridge that stands for none, with digits to spare after an inversion


class Response:
    """The weighted y, and its projection. The equations are of some of these `blocks`, with rows scaled by `root`."""

    def __init__(self, equations: Equations, blocks: list[Block], root: Floats, y: Floats) -> None:
        self.equations, self.blocks, self.root, self.v = equations, blocks, root, root * y
        self.total, self.projection = float(self.v @ self.v), equations.project(self.v)[0]


@dataclass(frozen=True)
class Derivatives:
    """Each has an entry for each chosen block."""

    traces: Floats
    squares: Floats  # of the scores
    information: Floats


class Evaluation:
    """The solution at one θ. If it is iterative, its misfit is within `tol` of the least, relatively."""

    def __init__(
        self, target: Response, ratios: Floats | Factorisation, tol: float, guess: Floats | None = None
    ) -> None:
        system = ratios if isinstance(ratios, Factorisation) else Factorisation(target.equations, ratios)
        self.target, self.system, self.ratios, self.equations = (
            target,
            system,
            system.block_ratios,
            target.equations,
        )
        self.misfit, self.solved = 0.0, True
        self.coefficients = np.zeros(self.equations.arrangement.size) if guess is None else guess
        self._residual: Floats | None = None
        if self.equations.direct:
            self._solve_directly()
        if self.misfit <= _CANCELLED * target.total:
            self.coefficients, self._residual, self.solved = system.solve(target.v, self.coefficients, tol)
            self.misfit = float(self._residual @ self._residual + system.ridges @ self.coefficients**2)

    @cached_property
    def _border(self) -> _Exact | _Crossed:
        return (_Exact if self.equations.direct else _Crossed)(self.system)

    def _solve_directly(self) -> None:
        (factor,), (inside, outside) = self.system.factors, self.target.projection
        border, local, white = factor.solve(inside, outside)
        left = outside - factor.part.outside @ border
        self.coefficients = np.concatenate([border, local])
        self._scores = np.concatenate(
            [left + factor.coupling.T @ white, factor.white.transposed_times(white)]
        )
        beyond = self.target.total - inside @ inside - border @ (outside + left)
        self.misfit = float(beyond + white @ white + factor.ridges @ border**2)

    def residual(self) -> Floats:
        """Py, on the weighted rows."""
        return (
            self.target.v - self.equations.matrix.times(self.coefficients)
            if self._residual is None
            else self._residual
        )

    def log_likelihood(self, noise: float, residual_count: float) -> float:
        log_det = self._border.log_det + sum(factor.local_log_det for factor in self.system.factors)
        return -float(log_det + residual_count * np.log(2 * np.pi * noise) + self.misfit / noise) / 2

    def gains(self, noise: float) -> Floats:
        """About what each block adds to ℓ at its best θ, against θ = 0, with the others held.

        It is exact if Z_bᵀPZ_b has k eigenvalues λ and no others; then k λ is its trace, and λ ‖s_b‖² its information.
        """
        terms = self.derivatives
        with np.errstate(divide="ignore", invalid="ignore"):
            value = terms.information.diagonal() / terms.squares
            ratio = terms.squares / terms.traces / noise
            ratio = np.maximum(
                ratio / (1 - self.ratios * value).clip(1e-12), 1.0
            )  # ρ as it would be at θ = 0
            return np.nan_to_num(terms.traces / value * (ratio - 1 - np.log(ratio)) / 2).clip(0)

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
        traces, information = self._border.derivatives(spread[:, :k], images)
        return Derivatives(
            *(np.bincount(block_of, each, k + 1)[:k] for each in (traces, scores**2)), information
        )


class _Exact:
    def __init__(self, system: Factorisation) -> None:
        (self._factor,) = system.factors
        ridges = self._factor.ridges
        self.log_det = self._factor.border_log_det - float(np.log(ridges[ridges > 0]).sum())

    def derivatives(self, spread: Floats, images: list[Floats]) -> tuple[Floats, Floats]:
        """Each column's trace, and the information. `images` are the nests' L⁻¹R_b s_b."""
        factor, (image,) = self._factor, images
        gram, root, ridges = factor.gram, factor.root, factor.ridges
        weak = (ridges == 0) | (gram.diagonal() < _STRONG * ridges)
        traces = ridges - ridges**2 * np.einsum("ij,ij->j", root, root)
        traces[weak] = gram.diagonal()[weak] - np.square(root @ gram[:, weak]).sum(axis=0)
        in_data, in_prior = spread * weak[:, None], spread * ~weak[:, None]
        mixed, pushed, pulled = factor.coupling.T @ image, gram @ in_data, ridges[:, None] * in_prior
        fitted = root @ (mixed + pushed - pulled)
        whole = image.T @ image + in_data.T @ (pushed + mixed) + mixed.T @ in_data + in_prior.T @ pulled
        return np.concatenate([traces, _local_traces(factor, root)]), whole - fitted.T @ fitted


class _Crossed:
    """Under a flat prior, each nest adds to the covariance of the border: Σ = Σ_f Σ_f − (nests − 1) Σ_0.

    The border's true prior then enters as observations of it, through T = (Θ + Σ)⁻¹.
    """

    def __init__(self, system: Factorisation) -> None:
        self._factors, scales = system.factors, system.equations.gram.diagonal()
        ratios, scales = system.ratios[: len(scales)], np.where(scales > 0, scales, 1.0)
        self._roots, self.log_det, total = [], 0.0, np.zeros((len(scales),) * 2)
        for factor in system.factors:
            root, log_det = inverse_root(factor.gram, _FLAT * scales, scales)
            self._roots.append(root)
            self.log_det += factor.part.sign * log_det
            total += factor.part.sign * (root.T @ root)
        kept = np.flatnonzero(ratios < np.inf)
        self._prior = np.zeros((len(kept), len(scales)))  # T = priorᵀ prior
        self._prior[:, kept], log_det = inverse_root(
            total[kept][:, kept], ratios[kept], total.diagonal()[kept]
        )
        self.log_det += log_det

    def derivatives(self, spread: Floats, images: list[Floats]) -> tuple[Floats, Floats]:
        traces, information = [np.square(self._prior).sum(axis=0)], np.zeros((spread.shape[1],) * 2)
        for factor, root, image in zip(self._factors, self._roots, images, strict=True):
            fitted = root @ (factor.coupling.T @ image)
            information += image.T @ image - fitted.T @ fitted
            spread = spread + root.T @ fitted
            returned = factor.white.squares(factor.coupling @ (root.T @ (root @ self._prior.T)))
            traces.append(_local_traces(factor, root) + returned)
        observed = self._prior @ spread
        return np.concatenate(traces), information + observed.T @ observed


def _local_traces(factor: NestFactor, root: Floats) -> Floats:
    return factor.white.squares() - factor.white.squares(factor.coupling @ root.T)
