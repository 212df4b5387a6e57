"""A Gaussian process on a grid that is held whole, whose kernels share one basis in each mode.

    cov(y) = A diag(S) Aᵀ,    A = ⊗_k A_k,    S = Σ_t ⊗_k spectra_k[t] + NOISE

The precision Q = A⁻ᵀ diag(1 / S) A⁻¹ then costs as little as the covariance, however many terms there are. So the
unknowns are the holes m themselves: their posterior has the precision Q_mm, and its mean x solves

    Q_mm x = −Q_mo y_o

by conjugate gradients. The preconditioner is block Jacobi. A fibre that is wholly missing is one block, which is
diagonal in its mode's basis, and any other hole is a block of its own.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from convexmtl.core.arrays import Floats, Ints, Reals
from convexmtl.core.errors import ConvergenceWarning
from convexmtl.core.gp import GPProblem
from convexmtl.core.kernels import LowRank
from convexmtl.fast.linalg.cg import conjugate_gradients

NOISE = 1e-7  # the least of S, for values of about unit size: float32 resolves no less
_MAX_ITER = 3_000
_REFINEMENT = 1e-3  # what one float32 solve is asked to take off a float64 residual
_BY_FFT = 128  # levels, past which the cosine transform beats a matrix product


@dataclass(frozen=True, eq=False)
class DenseBasis:
    """The columns of an invertible `matrix` A. Each method multiplies along one axis of x."""

    matrix: Floats

    @cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.matrix), float)

    def synthesise(self, x: Reals, axis: int) -> Reals:
        return _along(self.matrix, x, axis)

    def transposed(self, x: Reals, axis: int) -> Reals:
        return _along(self.matrix.T, x, axis)

    def analyse(self, x: Reals, axis: int) -> Reals:
        """A⁻¹ x."""
        return _along(self.inverse, x, axis)

    def dual(self, x: Reals, axis: int) -> Reals:
        """A⁻ᵀ x."""
        return _along(self.inverse.T, x, axis)

    def diagonal(self, x: Reals, axis: int, *, dual: bool) -> Reals:
        """That of A diag(x) Aᵀ, or of A⁻ᵀ diag(x) A⁻¹."""
        return _along((self.inverse.T if dual else self.matrix) ** 2, x, axis)


@dataclass(frozen=True, eq=False)
class Cosines:
    """The orthonormal basis of the DCT-II, in which a stationary kernel is nearly diagonal. It starts with 1 / √n."""

    size: int

    @classmethod
    def of(cls, size: int) -> DenseBasis | Cosines:
        return cls(size) if size > _BY_FFT else DenseBasis(cls(size).matrix)

    @property
    def matrix(self) -> Floats:
        return self.synthesise(np.eye(self.size), 0)

    def synthesise(self, x: Reals, axis: int) -> Reals:
        return np.asarray(fft.idct(x, norm="ortho", axis=axis))

    def analyse(self, x: Reals, axis: int) -> Reals:
        return np.asarray(fft.dct(x, norm="ortho", axis=axis))

    dual, transposed = synthesise, analyse

    def diagonal(self, x: Reals, axis: int, *, dual: bool) -> Reals:
        """By 2 cos² θ = 1 + cos 2θ, in float64 because the two sums can cancel."""
        last = np.moveaxis(x, axis, -1).astype(float)
        doubled = fft.fft(last * np.exp(-1j * np.pi * np.arange(self.size) / self.size)).real
        sums = doubled + last[..., 1:].sum(axis=-1, keepdims=True)
        return np.asarray(np.moveaxis(sums / self.size, -1, axis), x.dtype, order="C")


class Holes:
    """`blocks` pairs each axis with the flat positions of its missing fibres, a row each, and None with the rest."""

    def __init__(self, missing: NDArray[np.bool_]) -> None:
        self.missing, self.share = missing, float(missing.mean())
        self.blocks: list[tuple[int | None, Ints]] = []
        left, positions = missing.copy(), np.arange(missing.size).reshape(missing.shape)
        for axis in sorted(range(missing.ndim), key=lambda k: -missing.shape[k]):
            if (whole := left.all(axis)).any():
                self.blocks.append((axis, np.moveaxis(positions, axis, -1)[whole]))
                left &= ~np.expand_dims(whole, axis)
        self.blocks.append((None, positions[left]))


class SpectralSystem:
    """With R Rᵀ the inverse of Q_mm's blocks, CG solves Rᵀ Q_mm R c = Rᵀ b, and x = R c.

    An entry of its residual is thus in deviations of a hole, given all entries outside that hole's block. Arrays
    have the grid's shape, and `spectra` one array of shape (terms, levels) for each mode.
    """

    def __init__(
        self, bases: Sequence[DenseBasis | Cosines], spectra: Sequence[Floats], holes: Holes
    ) -> None:
        self.bases, self.spectra, self.holes = bases, spectra, holes
        self.variances = spectrum(spectra)
        self.precisions = 1 / self.variances
        self._roots = [self._diagonal(axis).take(positions) ** -0.5 for axis, positions in holes.blocks]
        self._edges = [*accumulate(roots.size for roots in self._roots)]

    def analyse(self, values: Reals) -> Reals:
        """A⁻¹ values: coefficients that are independent under the prior, with the `variances` S."""
        for axis, basis in enumerate(self.bases):
            values = basis.analyse(values, axis)
        return values

    def estimate(self, filled: Reals, error: float, max_iter: int) -> Reals:
        """`filled`, with its holes moved to a residual of root mean square `error`. Unchecked: enough to tune by."""
        return np.asarray(filled + self._spread(self._iterate(self._residual(filled), error, max_iter)))

    def solve(self, filled: Reals, tol: float) -> tuple[Floats, float]:
        """The posterior mean, from the start `filled`, and its residual in float64.

        That is relative to the residual of x = 0, or to one deviation if 0 is already so near.
        """
        mean = filled.astype(float)
        size, before = max(_rms(self._residual(np.where(self.holes.missing, 0.0, mean))), 1.0), np.inf
        while tol < (reached := _rms(residual := self._residual(mean)) / size) < before / 2:
            goal, before = max(0.8 * tol / reached, _REFINEMENT), reached
            step = self._iterate((residual / (reached * size)).astype(np.float32), goal, _MAX_ITER)
            mean += reached * size * self._spread(step).astype(float)
        if reached > tol:
            message = f"CG stopped at a residual of {reached:.2g}, above tol={tol:g}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return mean, reached

    def draw(self, white: Reals, error: float, max_iter: int) -> tuple[Reals, Reals]:
        """A draw of y − E[y | y_o] by perturbation, from coefficients of variance 1; and an estimate of its variance.

        The estimate is unbiased and Rao-Blackwellised: the variance within a block, given the others, is exact.
        """
        rhs = self._gather(self._dual(white * np.sqrt(self.precisions)))
        unknowns = self._iterate(rhs, error, max_iter)
        return self._spread(unknowns), self._within + self._spread(unknowns - rhs) ** 2

    def surprises(self, filled: Reals) -> Reals:
        """Each entry's error given all the others, in its deviations: (Q y)_i / √Q_ii."""
        return np.asarray(self._dual(self.analyse(filled) * self.precisions) / np.sqrt(self._diagonal(None)))

    def problem(self, values: Floats) -> GPProblem:
        """The same process on the observed entries of `values`, as any other solver takes it."""
        modes = [
            map(LowRank(basis.matrix).reweighted, spectra)
            for basis, spectra in zip(self.bases, self.spectra, strict=True)
        ]
        terms = [*zip(*modes, strict=True)]
        floor = [LowRank(basis.matrix) for basis in self.bases]
        terms.append((floor[0].reweighted(NOISE * floor[0].weights), *floor[1:]))
        seen = ~self.holes.missing  # the noise is among the terms, so the problem's own is next to none
        return GPProblem.from_entries(np.argwhere(seen), values[seen], terms, NOISE**2)

    @cached_property
    def _within(self) -> Reals:
        variances = np.zeros(self.variances.shape, np.float32)
        for (axis, positions), roots in zip(self.holes.blocks, self._roots, strict=True):
            squares = roots**2
            variances.put(
                positions, squares if axis is None else self.bases[axis].diagonal(squares, 1, dual=False)
            )
        return variances

    def _diagonal(self, but: int | None) -> Reals:
        """That of Q; along the axis `but`, in that mode's basis."""
        diagonal = self.precisions
        for axis, basis in enumerate(self.bases):
            diagonal = diagonal if axis == but else basis.diagonal(diagonal, axis, dual=True)
        return diagonal

    def _dual(self, values: Reals) -> Reals:
        for axis, basis in enumerate(self.bases):
            values = basis.dual(values, axis)
        return values

    def _residual(self, filled: Reals) -> Reals:
        return -self._gather(self._dual(self.analyse(filled) * self.precisions))

    def _spread(self, unknowns: Reals) -> Reals:
        """R c, on the grid."""
        grid, parts = np.zeros(self.variances.size, unknowns.dtype), np.split(unknowns, self._edges[:-1])
        for (axis, positions), roots, part in zip(self.holes.blocks, self._roots, parts, strict=True):
            scaled = roots * part.reshape(roots.shape)
            grid[positions] = scaled if axis is None else self.bases[axis].synthesise(scaled, 1)
        return grid.reshape(self.variances.shape)

    def _gather(self, grid: Reals) -> Reals:
        """Rᵀ of the grid's holes."""
        parts = []
        for (axis, positions), roots in zip(self.holes.blocks, self._roots, strict=True):
            taken = grid.take(positions)
            parts.append((roots * (taken if axis is None else self.bases[axis].transposed(taken, 1))).ravel())
        return np.concatenate(parts)

    def _iterate(self, rhs: Reals, error: float, max_iter: int) -> Reals:
        def times(rows: Reals) -> Reals:
            return -self._residual(self._spread(rows[0]))[None]

        goal = np.array([error * math.sqrt(len(rhs))])
        return np.asarray(conjugate_gradients(times, lambda rows: rows, rhs[None], goal, max_iter)[0][0])


def spectrum(spectra: Sequence[Floats]) -> Reals:
    """S, in float32."""
    flat = term_products(spectra[:-1], len(spectra[-1])).T @ spectra[-1].astype(np.float32)
    flat += np.float32(NOISE)
    return np.asarray(flat.reshape([each.shape[1] for each in spectra]))


def term_products(spectra: Sequence[Floats], n_terms: int) -> Reals:
    """Each term's Kronecker product over these modes, as a row in float32."""

    def product(left: Reals, right: Floats) -> Reals:
        return np.asarray(left[:, :, None] * right[:, None, :].astype(np.float32)).reshape(n_terms, -1)

    return reduce(product, spectra, np.ones((n_terms, 1), np.float32))


def _along(matrix: Floats, x: Reals, axis: int) -> Reals:
    rounded, size = matrix.astype(x.dtype, copy=False), len(matrix)
    if axis == x.ndim - 1:
        return np.asarray(x.reshape(-1, size) @ rounded.T).reshape(x.shape)
    return np.asarray(rounded @ x.reshape(math.prod(x.shape[:axis]), size, -1)).reshape(x.shape)


def _rms(values: Reals) -> float:
    return float(np.sqrt(np.mean(values**2)))
