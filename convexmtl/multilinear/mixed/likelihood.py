"""Ridges by restricted marginal likelihood.

    y = intercept + Σ_b Z_b β_b + noise,   noise ~ N(0, σ² / weight),   β_b ~ N(0, σ² / λ_b)

With σ² profiled out, the log likelihood has gradient (γ_b − λ_b ‖β_b‖² / σ²) / 2 in log λ_b, where γ_b is
the block's effective number of coefficients. Newton's method climbs it, with the average of the observed
and the expected information as curvature, which costs no traces.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexmtl import progress
from convexmtl.core.arrays import Floats
from convexmtl.multilinear.mixed.blocks import Block
from convexmtl.multilinear.mixed.equations import Equations, Factor
from convexmtl.multilinear.rows import Rows

MAX_STEPS = 40
SETTLED = 0.005  # the gain in log likelihood that is not worth another step
ROUGHLY_SETTLED = 0.05  # the same, where the traces are approximate


@dataclass(frozen=True, eq=False)
class Estimate:
    ridges: Floats  # λ, per block
    noise: float  # σ²
    variances: Floats  # what each block adds to the variance of a row
    fitted: Floats


class MixedModel:
    """The design of `blocks` on `rows`, ready for any target. Shared blocks come first."""

    def __init__(self, rows: Rows, blocks: Sequence[Block]) -> None:
        designs = [block.design(rows) for block in (Block(()), *blocks)]
        self.root_weights, self.n_rows = np.sqrt(rows.weights), float(rows.weights.sum())
        shared = sum(not block.columns for block in blocks)
        self.equations = Equations(designs, shared, cluster_size=2 * max(rows.x.shape[1], 24))
        self.n_blocks = len(blocks)
        energies = [design.energy for design in designs[1:]]
        self.mean_squares = np.array([energy.sum() / self.n_rows for energy in energies])
        # Between these a block goes from unpenalised to absent, and the equations stay well conditioned.
        self.lowest = np.log([max(1e-6 * np.median(energy), 1e-11 * energy.max()) for energy in energies])
        self.highest = np.log([1e5 * energy.max() for energy in energies])

    def estimate(self, y: Floats, start: Estimate | None = None) -> Estimate:
        mean = np.average(y, weights=self.root_weights**2)
        target = (y - mean) * self.root_weights
        rhs, coefficients = self.equations.correlate(target), None
        least_noise = 1e-14 * (target @ target) / self.n_rows or 1e-300
        logs = np.log(10 * self.mean_squares if start is None else start.ridges)
        step, reach = np.zeros(self.n_blocks), np.full(self.n_blocks, 2.0)
        noises = np.ones(len(self.equations.families))
        for _ in progress.track(range(MAX_STEPS), "estimating the effects"):
            logs = np.clip(logs + step, self.lowest, self.highest)
            ridges = np.concatenate([[0.0], np.exp(logs)])[self.equations.block_of]
            factors = self.equations.factorise(ridges, noises)
            coefficients = self.equations.solve(factors, ridges, rhs, coefficients)
            fitted = self.equations.predict(coefficients)
            misfit = np.square(target - fitted).sum() + ridges @ coefficients**2
            noise = max(misfit / max(self.n_rows - 1, 1), least_noise)
            freedom = 1 - np.max([factor.shrinkage() for factor in factors], axis=0)
            gradient, information = self._derivatives(factors, ridges, freedom, coefficients / np.sqrt(noise))
            noises = self._noises(factors, freedom)
            free = np.where(gradient > 0, logs < self.highest, logs > self.lowest)
            # The gradient's own term bounds the steps of a variance that is on its way to zero.
            curvature = information + np.diag(np.abs(gradient) / 2 + 1e-6)
            newton = np.zeros(self.n_blocks)
            newton[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
            reach = np.where(newton * step < 0, reach / 2, np.minimum(1.2 * reach, 2.0))
            step = newton.clip(-reach, reach)
            if np.abs(gradient * step).sum() < (SETTLED if len(factors) == 1 else ROUGHLY_SETTLED):
                break
        variances = noise * self.mean_squares / np.exp(logs)
        return Estimate(np.exp(logs), float(noise), variances, mean + fitted / self.root_weights)

    def _noises(self, factors: list[Factor], freedom: Floats) -> Floats:
        """(n − γ_family) / (n − γ_all): how much the other families raise each one's noise."""
        left = self.n_rows - np.array(
            [freedom[each.own].sum() + freedom[each.border].sum() for each in factors]
        )
        others = (freedom.sum() - (self.n_rows - left)) / left.clip(1)
        return np.asarray(1 / (1 - others.clip(0, 0.8)))

    def _derivatives(
        self, factors: list[Factor], ridges: Floats, freedom: Floats, standard: Floats
    ) -> tuple[Floats, Floats]:
        """The gradient and the average information, at coefficients in units of the noise."""
        member = self.equations.block_of[:, None] == np.arange(1, self.n_blocks + 1)
        gradient = (freedom - ridges * standard**2) @ member / 2
        information = np.zeros((self.n_blocks, self.n_blocks))
        for factor in factors:
            share = np.zeros(len(ridges))
            share[factor.border], share[factor.own] = len(factors) ** -0.5, 1.0
            effects = member * (share * standard)[:, None]
            kept = effects - factor.solve(factor.ridges[:, None] * effects)
            information += (ridges[:, None] * effects).T @ kept  # as ZᵀPZ = Λ − Λ (ZᵀZ + Λ)⁻¹ Λ
            penalties = ridges @ effects**2
            information -= np.outer(penalties, penalties) / max(self.n_rows - 1, 1)  # for profiling σ² out
        values, axes = np.linalg.eigh(information)
        return gradient, (axes * values.clip(0)) @ axes.T / 2
