"""ADMM's step on the data: the prox of F, which minimises F(W, β) + ‖W − S‖² / (2τ).

For the squared loss that is one ridge regression. Any other loss splits off a copy of z, with the step size σ:

    z ← prox_σℓ(u_z),    (W, β) ← the ridge regression on the target 2z − u_z
"""

import math

import numpy as np

from convexmtl.core.arrays import Floats, Reals
from convexmtl.fast.admm.iteration import DataProx
from convexmtl.fast.admm.least_squares import Factorise, factoriser
from convexmtl.fast.admm.norm_prox import Segment
from convexmtl.fast.admm.start import Start
from convexmtl.fast.certificate import balanced
from convexmtl.fast.grouped_rows import GroupedRows

_RUNG = 4.0  # with effects, step sizes are powers of this, so that a run of solves meets the same few
_KEEP = 1.6  # step sizes within this factor of those wanted are not worth a new factorisation
_LONG_STEP = 1e3  # times σ: such a prox keeps all but a thousandth of a change to θ
_FAR = 20.0  # median distances from the median, past which a target counts as an outlier in sizing σ
_LEAST_SIGMA = 1e-3  # of the first σ


class QuadraticProx(DataProx):
    """The step for a quadratic loss, which is exact."""

    def __init__(self, rows: GroupedRows, start: Start, factorise: Factorise) -> None:
        self.beta = start.beta
        self._adopt(rows, factorise)

    def _adopt(self, rows: GroupedRows, factorise: Factorise) -> None:
        self.rows, self._factorise, self._sizes = rows, factorise, (0.0, 0.0)
        self._root = np.sqrt(rows.weights * rows.metric)
        self._basis = rows.reduced[0]
        # The target, in the span of each task's rows.
        self._inside = self._basis.times(self._root * rows.loss.y)

    def nearest(self, tau: float, sigma: float) -> tuple[float, float]:
        pairs = zip((tau, sigma), self._sizes, strict=True)
        if all(old / _KEEP <= new <= old * _KEEP for new, old in pairs):
            return self._sizes
        return (_on_rung(tau), _on_rung(sigma)) if self.rows.effects.size else (tau, sigma)

    def prepare(self, tau: float, sigma: float, segment: Segment) -> None:
        super().prepare(tau, sigma, segment)
        if self._sizes != (tau, sigma):
            vars(self).pop("_system", None)  # so that the next one reuses its memory
            self._system, self._sizes = self._factorise(tau, sigma), (tau, sigma)
            self._target = self._system.whitener.times(self._inside)

    def step(self, fibres: Reals) -> Reals:
        descent, self.beta, self._residual = self._system.solve(fibres, self._target, self.beta)
        return descent

    def curvature(self, fibres: Floats) -> float:
        return float(self._root**2 @ self.rows.predict(fibres) ** 2)

    def response(self, fibres: Reals) -> tuple[Reals, Reals]:
        """How G and the whitened residual change when S does by these fibres."""
        no_target, no_effects = np.zeros(len(self._target)), np.zeros(len(self.beta))
        descent, _, residual = self._system.solve(fibres, no_target, no_effects)
        return descent, residual

    def theta(self) -> Floats:
        """The dual point at the last step."""
        return self.rows.loss.y - self._fitted(np.asarray(self._residual, float))

    def settled(self, descent: Reals) -> Reals:
        """The fibres of G at `theta`, given those of the last step."""
        return descent

    def moved(self, change: Reals) -> Floats:
        """`theta`, after this change to the whitened residual."""
        return self.rows.loss.y - self._fitted(np.add(self._residual, change, dtype=float))

    def _fitted(self, residual: Floats) -> Floats:
        inside = self._inside - self._system.whitener.transposed_times(residual)
        return self._basis.transposed_times(inside) / self._root


class SplitProx(QuadraticProx):
    """The step for any other loss. A copy of z joins ADMM's state and takes the loss's prox, with step σ."""

    def __init__(self, rows: GroupedRows, start: Start, factorise: Factorise) -> None:
        near = rows.near(start.z)
        super().__init__(near, start, factorise if near is rows else factoriser(near))
        self.n_state = len(start.z)
        self._z, self._theta = start.z, start.theta
        distances = np.abs(rows.loss.y - np.median(rows.loss.y))
        self._far = _FAR * float(np.median(distances[distances > 0])) if distances.any() else 1e100
        self._least_sigma = 1 / rows.loss.curvature
        # Near an exact fit the objective vanishes but θ need not, and a σ that followed it would lose θ to rounding.
        self._least_sigma = max(self._least_sigma, _LEAST_SIGMA * self.balanced_sigma())

    def prepare(self, tau: float, sigma: float, segment: Segment) -> None:
        super().prepare(tau, sigma, segment)
        self._segment, self._unit = segment, self._root / np.sqrt(sigma)
        self._step = sigma / self.rows.metric
        segment.u[:] = self._unit * (self._z - self._step * self._theta)

    def revise(self) -> bool:
        near = self.rows.near(self._z)
        if near is self.rows:
            return False
        self._adopt(near, factoriser(near))
        return True

    def shrink(self) -> None:
        point = self._segment.u / self._unit
        self._theta = self.rows.loss.prox(point, self._step, self._z)
        self._z = point + self._step * self._theta
        np.multiply(self._unit, self._z, out=self._segment.x)

    def step(self, fibres: Reals) -> Reals:
        self._inside = self._basis.times(self._root * (self._z + self._step * self._theta))
        self._target = self._system.whitener.times(self._inside)
        descent = super().step(fibres)
        np.multiply(self._unit, self._fitted(self._residual) - self._z, out=self._segment.f)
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

    def _balanced(self) -> Floats:
        return balanced(self._theta, self.rows.weights) if self.rows.effects.has_intercept else self._theta

    def settled(self, descent: Reals) -> Reals:
        return self.rows.adjoint(self._balanced())[0]

    def moved(self, change: Reals) -> Floats:
        """A prox with a long step then brings θ back into the domain of the conjugate, and hardly moves it."""
        shift = self._basis.transposed_times(self._system.whitener.transposed_times(change)) / self._root
        step = _LONG_STEP * self._step
        theta = self._balanced() + shift / self._step
        return self.rows.loss.prox(self._z - shift - step * theta, step, self._z)


class EffectsRefit:
    """The best β with W held, under a quadratic model of the loss: exact for the squared loss.

    The model is an upper bound if ℓ″ has one. Under a metric it is a Newton step, halved until it helps.
    """

    def __init__(self, rows: GroupedRows, factorise: Factorise) -> None:
        self._rows, self._system = rows, factorise(0.0, 1 / rows.loss.curvature)

    def __call__(self, fibres: Floats, z: Floats, beta: Floats) -> Floats:
        rows = self._rows
        move = rows.loss.negative_gradient(z) / (rows.loss.curvature * rows.metric)
        target = np.sqrt(rows.weights * rows.metric) * (z + move)
        step = self._system.solve(fibres, rows.reduced[0].times(target), beta)[1] - beta
        if np.ndim(rows.metric):
            shift, before = rows.predict(rows.zeros(), step), rows.fit(z, beta) * (1 + 1e-14)
            halvings = 0.5 ** np.arange(30)
            step *= next((t for t in halvings if rows.fit(z + t * shift, beta + t * step) <= before), 0)
        return beta + step


def _on_rung(size: float) -> float:
    return math.pow(_RUNG, round(math.log(size, _RUNG))) if size else size


def data_prox(rows: GroupedRows, start: Start, factorise: Factorise) -> QuadraticProx:
    return (QuadraticProx if rows.loss.quadratic else SplitProx)(rows, start, factorise)
