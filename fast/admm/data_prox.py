"""ADMM's step on the data:  minimise F(W, β) + ‖W − S‖² / (2τ).  It returns G, and W = S + τG.

Eliminating W leaves least squares in β on each task's rows whitened by (I + τ RRᵀ)^(-1/2), so the intercept
and effects are solved for exactly at every step and never slow ADMM down.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast.admm.iteration import DataProx
from convexmtl.fast.admm.norm_prox import Share
from convexmtl.fast.admm.start import Start
from convexmtl.fast.grouped_rows import GroupedRows

_RUNG = 4.0  # with effects, step sizes are powers of this, so that a run of solves meets the same few


class LeastSquares:
    """Σ_i ω_i (z_i − target_i)² / (2σ) + Σ_b ridge_b ‖β_b‖² / 2 + ‖W − S‖² / (2τ), factorised for one τ and σ."""

    def __init__(self, rows: GroupedRows, tau: float, sigma: float) -> None:
        self.sigma = sigma
        self._n_features, self._extra = rows.n_features, rows.effects.width - rows.n_features
        self.whitener, self._white = rows.reduced[1].whitened(tau / sigma, self._extra)
        self._regression = rows.effects.regression(self._white, sigma) if rows.effects.size else None

    def solve(self, fibres: Floats, target: Floats, beta: Floats) -> tuple[Floats, Floats, Floats]:
        """G as fibres, β, and the residual. The target and residual are whitened; `beta` is a guess."""
        if self._extra:
            fibres = np.concatenate((fibres, np.zeros((len(fibres), self._extra))), axis=1)
        residual = target - self._white.times(fibres.ravel())
        if self._regression is not None:
            beta, residual = self._regression.improve(residual, beta)
        descent = self._white.transposed_times(residual / self.sigma).reshape(len(fibres), -1)
        return descent[:, : self._n_features], beta, residual


Factorise = Callable[[float, float], LeastSquares]  # of τ and σ


def factoriser(rows: GroupedRows, kept: int = 0) -> Factorise:
    """It remembers the last `kept` factorisations, which changes no answer."""
    return lru_cache(kept)(partial(LeastSquares, rows))


class QuadraticProx(DataProx):
    """The step for a quadratic loss, which is exact."""

    def __init__(self, rows: GroupedRows, start: Start, factorise: Factorise) -> None:
        self.beta = start.beta
        self._adopt(rows, factorise)

    def _adopt(self, rows: GroupedRows, factorise: Factorise) -> None:
        self.rows, self._factorise = rows, factorise
        self._root = np.sqrt(rows.weights * rows.metric)
        self._basis = rows.reduced[0]
        # The target, in the span of each task's rows.
        self._inside = self._basis.times(self._root * rows.loss.y)

    def nearest(self, size: float) -> float:
        return (
            float(_RUNG ** np.round(np.log(size) / np.log(_RUNG)))
            if self.rows.effects.size and size
            else size
        )

    def prepare(self, tau: float, sigma: float, share: Share) -> None:
        super().prepare(tau, sigma, share)
        self._system = self._factorise(tau, sigma)
        self._target = self._system.whitener.times(self._inside)

    def step(self, fibres: Floats) -> Floats:
        descent, self.beta, self._residual = self._system.solve(fibres, self._target, self.beta)
        return descent

    def curvature(self, fibres: Floats) -> float:
        return float(self._root**2 @ self.rows.predict(fibres) ** 2)

    def theta(self) -> Floats:
        """The dual point at the last step."""
        return self.rows.loss.y - self._fitted()

    def _fitted(self) -> Floats:
        inside = self._inside - self._system.whitener.transposed_times(self._residual)
        return self._basis.transposed_times(inside) / self._root


class SplitProx(QuadraticProx):
    """The step for any other loss. A copy of z joins ADMM's state and takes the loss's prox, with step σ."""

    def __init__(self, rows: GroupedRows, start: Start, factorise: Factorise) -> None:
        near = rows.near(start.z)
        super().__init__(near, start, factorise if near is rows else factoriser(near))
        self.n_state = len(start.z)
        self._z, self._theta = start.z, start.theta
        distances = np.abs(rows.loss.y - np.median(rows.loss.y))
        self._far = 20 * float(np.median(distances[distances > 0])) if distances.any() else 1e100
        self._least_sigma = 1 / rows.loss.curvature
        # Near an exact fit the objective vanishes but θ need not, and a σ that followed it would lose θ to rounding.
        self._least_sigma = max(self._least_sigma, 1e-3 * self.balanced_sigma())

    def prepare(self, tau: float, sigma: float, share: Share) -> None:
        super().prepare(tau, sigma, share)
        self._share, self._unit = share, self._root / np.sqrt(sigma)
        self._step = sigma / self.rows.metric
        share.state[:] = self._unit * (self._z - self._step * self._theta)

    def revise(self) -> bool:
        near = self.rows.near(self._z)
        if near is self.rows:
            return False
        self._adopt(near, factoriser(near))
        return True

    def shrink(self) -> None:
        point = self._share.state / self._unit
        self._theta = self.rows.loss.prox(point, self._step, self._z)
        self._z = point + self._step * self._theta
        np.multiply(self._unit, self._z, out=self._share.primal)

    def step(self, fibres: Floats) -> Floats:
        self._inside = self._basis.times(self._root * (self._z + self._step * self._theta))
        self._target = self._system.whitener.times(self._inside)
        descent = super().step(fibres)
        np.multiply(self._unit, self._fitted() - self._z, out=self._share.change)
        return descent

    def balanced_sigma(self) -> float:
        """The objective over the mean θ²: a distance in z per unit of θ, which is 1/ℓ″ for a quadratic."""
        weights, loss = self.rows.weights, self.rows.loss
        if np.ndim(self.rows.metric):
            return 1.0
        # How far off an outlier lies has no bearing on the answer, so it must have none on the steps.
        values = np.minimum(loss.value(self._z), self._far * np.abs(self._theta).max())
        objective = float(abs(weights @ values) + abs(weights @ (self._theta * self._z)))
        spread = float(weights @ self._theta**2)
        if objective == 0 or spread < 1e-200:
            return self.sigma
        return max(objective / spread, self._least_sigma)

    def theta(self) -> Floats:
        return self._theta


class EffectsRefit:
    """The best β with W held, under a quadratic model of the loss: exact for the squared loss.

    The model is an upper bound if ℓ″ has one. Under a metric it is a Newton step, halved until it helps.
    """

    def __init__(self, rows: GroupedRows, factorise: Factorise) -> None:
        self._rows, self._system = rows, factorise(0.0, 1 / rows.loss.curvature)

    def __call__(self, fibres: Floats, z: Floats, beta: Floats) -> Floats:
        rows = self._rows
        target = np.sqrt(rows.weights * rows.metric) * (
            z + rows.loss.negative_gradient(z) / (rows.loss.curvature * rows.metric)
        )
        step = self._system.solve(fibres, rows.reduced[0].times(target), beta)[1] - beta
        if np.ndim(rows.metric):
            shift, before = rows.predict(rows.zeros(), step), rows.fit(z, beta) * (1 + 1e-14)
            step *= next(
                (t for t in 0.5 ** np.arange(30) if rows.fit(z + t * shift, beta + t * step) <= before), 0
            )
        return beta + step


def data_prox(rows: GroupedRows, start: Start, factorise: Factorise) -> QuadraticProx:
    return (QuadraticProx if rows.loss.quadratic else SplitProx)(rows, start, factorise)
