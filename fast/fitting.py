"""ADMM's step on the data:  minimise F(W, β) + ‖W − S‖² / (2τ).  It returns G, and W = S + τG.

Eliminating W leaves least squares in β on each task's rows whitened by (I + τ RRᵀ)^(-1/2), so the intercept
and effects are solved for exactly at every step and never slow ADMM down.
"""

from typing import TYPE_CHECKING

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.rows import Rows

if TYPE_CHECKING:
    from convexmtl.fast.regression import EffectRegression


class LeastSquares:
    """Σ_i ω_i (z_i − target_i)² / (2σ) + Σ_b ridge_b ‖β_b‖² / 2 + ‖W − S‖² / (2τ), factorised for one τ and σ."""

    def __init__(self, rows: Rows, tau: float, sigma: float) -> None:
        self.tau, self.sigma = tau, sigma
        self._n_features, self._extra = rows.n_features, rows.effects.width - rows.n_features
        self.whitener, self._white = rows.reduced[1].whitened(tau / sigma, self._extra)
        self._regression: EffectRegression | None = None
        if rows.effects.size:
            from convexmtl.fast import regression  # loads scipy.sparse, which the plain model can do without

            self._regression = regression.EffectRegression(rows.effects, self._white, sigma)

    def solve(self, fibres: Floats, target: Floats, beta: Floats) -> tuple[Floats, Floats, Floats]:
        """G as fibres, β, and the residual. The target and residual are whitened; `beta` is a guess."""
        if self._extra:
            fibres = np.concatenate((fibres, np.zeros((len(fibres), 1))), axis=1)
        residual = target - self._white.times(fibres.ravel())
        if self._regression is not None:
            beta, residual = self._regression.solve(residual, beta)
        descent = self._white.transposed_times(residual / self.sigma).reshape(len(fibres), -1)
        return descent[:, : self._n_features], beta, residual


class Fit:
    """The step for a quadratic loss, which is exact."""

    n_state = 0  # numbers that this step adds to ADMM's state

    def __init__(self, rows: Rows, beta: Floats, z: Floats, theta: Floats) -> None:
        self.rows, self.beta, self.sigma = rows, beta, 1.0
        self._root = np.sqrt(rows.weights)
        self._system: LeastSquares | None = None

    def prepare(self, tau: float, state: Floats) -> None:
        """Factorise for a new step size, and write this step's share of the state."""
        self._system = None
        self._system = LeastSquares(self.rows, tau, self.sigma)
        self._target = self._system.whitener.times(self.rows.reduced[0].times(self._root * self.rows.loss.y))

    def step(self, fibres: Floats, state: Floats, change: Floats) -> Floats:
        assert self._system is not None
        descent, self.beta, self._residual = self._system.solve(fibres, self._target, self.beta)
        return descent

    def theta(self) -> Floats:
        """The dual point at the last step."""
        return self._misfit(self.rows.loss.y, self.rows.reduced[0].times(self._root * self.rows.loss.y))

    def curvature(self, fibres: Floats) -> float:
        return float(self.rows.weights @ self.rows.predict(fibres) ** 2) / self.sigma

    def retune(self) -> bool:
        return False

    def _misfit(self, target: Floats, inside: Floats) -> Floats:
        """target − z at the last step, where `inside` is the target's part in the span of each task's rows."""
        assert self._system is not None
        fitted = inside - self._system.whitener.transposed_times(self._residual)
        return target - self.rows.reduced[0].transposed_times(fitted) / self._root


class SplitFit(Fit):
    """The step for any other loss. A copy of z joins ADMM's state and takes the loss's prox, with step σ."""

    def __init__(self, rows: Rows, beta: Floats, z: Floats, theta: Floats) -> None:
        super().__init__(rows, beta, z, theta)
        self.n_state = len(z)
        self._z, self._theta = z, theta
        self._anchor = (z, theta)
        self.sigma = 1 / rows.loss.curvature
        reach = float(rows.weights @ rows.loss.value(z)) / (float(rows.weights @ theta**2) or 1.0)
        from convexmtl.fast.admm import P

        self.sigma = max(self.sigma, reach * P["s0"]) or 1.0

    def prepare(self, tau: float, state: Floats) -> None:
        super().prepare(tau, state)
        self._unit = self._root / np.sqrt(self.sigma)
        state[:] = self._unit * (self._z - self.sigma * self._theta)

    def step(self, fibres: Floats, state: Floats, change: Floats) -> Floats:
        assert self._system is not None
        point = state / self._unit
        self._theta = self.rows.loss.prox(point, self.sigma, self._z)
        push = self.sigma * self._theta
        self._z = point + push
        target = self._z + push
        inside = self.rows.reduced[0].times(self._root * target)
        self._target = self._system.whitener.times(inside)
        descent = super().step(fibres, state, change)
        np.multiply(self._unit, push - self._misfit(target, inside), out=change)
        return descent

    def theta(self) -> Floats:
        return self._theta

    def retune(self) -> bool:
        """Move σ towards the distance z has gone, over the distance θ has, since the last call."""
        from convexmtl.fast.admm import P

        (z, theta), self._anchor = self._anchor, (self._z, self._theta)
        moved, turned = (float(self.rows.weights @ each**2) for each in (self._z - z, self._theta - theta))
        factor = (
            np.clip(P["sb"] * np.sqrt((moved + 1e-300) / (turned + 1e-300)) / self.sigma, 1e-2, 1e2)
            ** P["sg"]
        )
        if abs(np.log(factor)) < np.log(P["hyst"]):
            return False
        self.sigma *= float(factor)
        return True


def fit_for(rows: Rows, beta: Floats, z: Floats, theta: Floats) -> Fit:
    return (Fit if rows.loss.quadratic else SplitFit)(rows, beta, z, theta)
