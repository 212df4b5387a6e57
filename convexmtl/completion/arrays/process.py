"""Measuring the kernels from the array itself. One round, at the covariance A diag(S) Aᵀ of `SpectralSystem`:

1. Fill the holes with their posterior mean, whose coefficients are w. Draw the posterior's error, whose
   coefficients are √S h, from white noise ξ. Then v = ξ − h is the whitened w of data drawn from the prior.
2. The evidence is stationary where the moments of w / √S match those of v. Move each measured basis towards that.
3. Move the spectra by MacKay's multiplicative update, which unlike EM does not slow down as holes increase.

The rounds are not a convex problem. Each solve within them is.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, Self

import numpy as np

from convexmtl.completion.arrays.modes import Mode, Prior, Slopes
from convexmtl.core.arrays import Floats, Reals, unfold
from convexmtl.fast import each
from convexmtl.fast.gp import Cosines, DenseBasis, Holes, SpectralSystem, spectrum, term_products

MAX_MEASURED = 400  # levels: a basis costs their cube in each round
_ERROR, _ITERATIONS = 0.01, 30  # of a round's solves; what the mean lacks, the next round makes up
_FIRST_SWEEPS = 8  # of the spectra, in bases that were just measured
_WEAK_PRIOR = 0.5  # fibres, for a variance of the cosines: one that no entry bears on stays where it is
_LARGEST_FACTOR = 10.0  # by which one sweep changes a variance


@dataclass(frozen=True, eq=False)
class Process:
    """The kernels, and the array `filled` with the last posterior mean. It is in float32, and of about unit size."""

    modes: tuple[Mode, ...]
    holes: Holes
    filled: Reals

    @classmethod
    def start(cls, z: Floats, holes: Holes, ordered: Sequence[bool]) -> Self:
        """Terms of equal variance, each smooth along some modes and white along the rest, as in an ANOVA."""
        smooth = _smooth_modes(z.ndim)
        modes = []
        for k, size in enumerate(z.shape):
            decay = (1.0 + np.arange(size)) ** (-2 * smooth[:, [k]])
            spectra = decay / decay.mean(axis=1, keepdims=True) / len(smooth) ** (1 / z.ndim)
            mode = Mode(Cosines.of(size), spectra, ordered=True)
            modes.append(mode if ordered[k] else mode.unordered())
        return cls(tuple(modes), holes, np.where(holes.missing, 0, z).astype(np.float32))

    @cached_property
    def system(self) -> SpectralSystem:
        return SpectralSystem(
            [mode.basis for mode in self.modes], [mode.spectra for mode in self.modes], self.holes
        )

    @property
    def measurable(self) -> list[int]:
        """The modes with no more levels than fibres. Longer ones are better taken as independent draws."""
        return [
            k
            for k, mode in enumerate(self.modes)
            if mode.size <= min(MAX_MEASURED, self.filled.size / mode.size)
        ]

    def mean(self) -> Reals:
        return self.system.estimate(self.filled, _ERROR, _ITERATIONS)

    def draw(self, white: Reals) -> tuple[Reals, Reals]:
        return self.system.draw(white, _ERROR, _ITERATIONS)

    def signs(self, rng: np.random.Generator) -> Reals:
        """White noise whose squares have no variance."""
        return np.asarray(2 * rng.integers(0, 2, self.filled.shape, np.int8) - 1, np.float32)

    def solved(self, rng: np.random.Generator) -> SolvedRound:
        white, _ = self.signs(rng), self.system  # built once, before the two threads need it
        jobs: list[Callable[[], Any]] = [self.mean, partial(self.draw, white)]
        mean, (error, variance) = each(operator.call, jobs)
        return SolvedRound(self, mean, white, error, variance)


@dataclass(frozen=True, eq=False)
class SolvedRound:
    """A posterior `mean`, a draw of its `error` from `white`, and the draw's estimate of `variance`."""

    process: Process
    mean: Reals
    white: Reals
    error: Reals
    variance: Reals

    def improved(self, rate: float) -> Process:
        """Steps 2 and 3, taken to the share `rate` of their length."""
        modes, system = list(self.process.modes), self.process.system
        w, doubt = system.analyse(self.mean), system.analyse(self.error)
        weights = (self.white - doubt * np.sqrt(system.precisions)) ** 2
        priors = {}
        for k, mode in enumerate(modes):
            if mode.scales is not None:
                priors[k] = mode.prior(_shares(weights * system.precisions, system.spectra, k).mean(axis=1))
                modes[k] = self._turned(k, w, doubt, priors[k], rate)
        modes = _fit_spectra(modes, w * w, weights, priors, rate, sweeps=2 if priors else 3)
        return Process(tuple(modes), self.process.holes, self.mean)

    def measured(self) -> Process:
        """With a higher-order SVD of a posterior draw in place of the cosines, wherever a basis can be measured."""
        modes, drawn = list(self.process.modes), self.mean + self.error
        smooth = _smooth_modes(len(modes))
        for k in self.process.measurable:
            rows = unfold(drawn, k).astype(float)
            values, vectors = np.linalg.eigh(rows @ rows.T)
            values = np.maximum(values / values.mean(), 1e-4)
            spectra = modes[k].spectra @ (modes[k].basis.matrix.T @ vectors) ** 2
            # The terms that were smooth take on half of the decay that the data show.
            spectra *= (values * spectra.mean(axis=1, keepdims=True) / spectra) ** (smooth[:, [k]] / 2)
            modes[k] = Mode(DenseBasis(vectors), spectra, modes[k].ordered, np.ones_like(spectra))
        system = replace(self.process, modes=tuple(modes)).system
        squares = system.analyse(self.mean) ** 2 + system.analyse(self.error) ** 2
        modes = _fit_spectra(modes, squares, np.float32(1), {}, 0.7, _FIRST_SWEEPS)
        return Process(tuple(modes), self.process.holes, self.mean)

    def _turned(self, k: int, w: Reals, doubt: Reals, prior: Prior, rate: float) -> Mode:
        mode, system = self.process.modes[k], self.process.system
        w, doubt, white, variances = (unfold(each, k) for each in (w, doubt, self.white, system.variances))
        precisions = 1 / variances
        drawn = white * np.sqrt(variances) - doubt  # √S v

        def moments(x: Reals) -> tuple[Floats, Floats]:
            """Σ x_a x_b / S_a over the fibres, and its variance."""
            scaled = x * precisions
            return (scaled @ x.T).astype(float), ((scaled * scaled) @ (x * x).T).astype(float)

        # Off the diagonal, v vᵀ and −h hᵀ have the same mean. Each pair takes more of the steadier one.
        (by_draw, information), (by_doubt, unsteadiness) = moments(drawn), moments(doubt)
        trust = unsteadiness / (unsteadiness + information + 1e-30)
        gradient = (w * precisions) @ w.T - trust * by_draw + (1 - trust) * by_doubt
        seen = drawn * drawn * precisions
        # A single strong fibre can hold all of a pair's curvature, and its v may be near 0 by chance.
        weights = np.maximum(seen, np.float32(1 - self.process.holes.share)) * precisions
        curvature = (weights @ (w * w + doubt * doubt).T).astype(float)
        slopes = Slopes(gradient, curvature, information, seen.sum(axis=1, dtype=float))

        step, stiffness = mode.direction(slopes, prior)
        # Pairs were solved apart, so a row overshoots where its directions are collinear in the data.
        assumed, held = (step**2 * curvature).sum(axis=1), (step**2 * stiffness).sum(axis=1) + 1e-30
        actual = np.vecdot(weights, (step.astype(np.float32) @ w) ** 2)
        step *= rate * np.minimum(1, (assumed + held) / (actual + held))[:, None]
        return mode.moved(step, slopes, prior, stiffness, w.shape[1])


def _smooth_modes(n_modes: int) -> Floats:
    """A row for each term, with 1 in its smooth modes: none, one, all but one, or all."""
    single = np.eye(n_modes)
    return np.unique(np.vstack([single, 1 - single, np.zeros(n_modes), np.ones(n_modes)]), axis=0)


def _fit_spectra(
    modes: list[Mode],
    squares: Reals,
    weights: Reals | np.float32,
    priors: dict[int, Prior],
    rate: float,
    sweeps: int,
) -> list[Mode]:
    """Multiplicative updates for the Itakura-Saito fit of weights × S to the squares."""
    spectra = [mode.spectra for mode in modes]
    for _, (k, mode) in product(range(sweeps), enumerate(modes)):
        precisions = 1 / spectrum(spectra)
        found = _shares(squares * precisions * precisions, spectra, k)
        expected = _shares(weights * precisions, spectra, k)
        if k in priors:
            strengths = priors[k].strengths[:, None]
            found, expected = found + strengths * priors[k].variances / spectra[k], expected + strengths
        else:
            pool = mode.pooled if mode.scales is None else np.asarray
            found, expected = pool(found) + _WEAK_PRIOR, pool(expected) + _WEAK_PRIOR
        spectra[k] = spectra[k] * (found / expected).clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR) ** rate
    return [replace(mode, spectra=each) for mode, each in zip(modes, spectra, strict=True)]


def _shares(values: Reals, spectra: Sequence[Floats], k: int) -> Floats:
    """Σ values × term t's part of S, over all modes but k: (terms, levels)."""
    n_terms, (*leading, last) = len(spectra[0]), spectra
    rows = values.reshape(-1, values.shape[-1])
    if k == len(leading):
        return np.asarray(term_products(leading, n_terms) @ rows * last)
    sums = (last.astype(np.float32) @ rows.T) * term_products(leading, n_terms)
    return np.asarray(
        sums.reshape(n_terms, math.prod(values.shape[:k]), values.shape[k], -1).sum((1, 3), float)
    )
