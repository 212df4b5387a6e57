"""Each loss ℓ(z, y), with what the solvers ask of it. θ stands for −ℓ′(z), or a subgradient of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from convexmtl.core import losses
from convexmtl.core.arrays import Floats
from convexmtl.fast.linalg.jit import in_place, inlined

type StepSize = float | Floats  # one for each row, where the loss has a metric
_LARGEST_LOG = 200.0  # of a mean: far past any y that the solvers take, and its square is finite
_NEAR = 0.08  # from a first step this short, two reach the root to 1e-9
_MOST_NEWTON = 100


class Loss(ABC):
    curvature: float = 1.0  # the largest ℓ″; infinite where ℓ has a kink
    quadratic = False

    def __init__(self, y: Floats) -> None:
        self.y = y

    @abstractmethod
    def value(self, z: Floats) -> Floats:
        """ℓ(z)"""

    @abstractmethod
    def negative_gradient(self, z: Floats) -> Floats:
        """θ at z"""

    @abstractmethod
    def dual(self, theta: Floats) -> Floats:
        """−ℓ*(−θ), for θ in the range of `negative_gradient`"""

    @abstractmethod
    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        """θ at the z that minimises ℓ(z) + (z − s)² / (2 step), which is s + step θ. `guess` is a nearby z."""

    def mean_curvature(self, deviation: float) -> float:
        """E[ℓ″] where y − E[y] has this deviation: normal, or for labels ±1 of variance 4p(1 − p)."""
        return self.curvature

    @property
    def kinked(self) -> bool:
        return self.curvature == np.inf

    def metric(self, z: Floats) -> Floats | None:
        """Where ℓ″ has no bound: a stand-in for it near z. `curvature` then counts in it."""
        return None

    def centre(self, weights: Floats, offset: Floats | float = 0.0) -> float:
        """An intercept to start from."""
        return 0.0


class Squared(Loss):
    quadratic = True

    def value(self, z: Floats) -> Floats:
        return (z - self.y) ** 2 / 2

    def negative_gradient(self, z: Floats) -> Floats:
        return self.y - z

    def dual(self, theta: Floats) -> Floats:
        return theta * (self.y - theta / 2)

    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        return (self.y - s) / (1 + step)


class Huber(Squared):
    quadratic = False

    def __init__(self, y: Floats, delta: float) -> None:
        self.y, self.delta = y, delta

    def value(self, z: Floats) -> Floats:
        theta = self.negative_gradient(z)
        return theta * (self.y - z - theta / 2)

    def negative_gradient(self, z: Floats) -> Floats:
        return (self.y - z).clip(-self.delta, self.delta)

    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        return super().prox(s, step, guess).clip(-self.delta, self.delta)

    def mean_curvature(self, deviation: float) -> float:
        return math.erf(self.delta / deviation / math.sqrt(2))


class PiecewiseLinear(Loss):
    """max(low (y − z), high (y − z)). At the kink θ is anything from low to high."""

    curvature = np.inf

    def __init__(self, y: Floats, low: Floats | float, high: Floats | float) -> None:
        self.y, self.low, self.high = y, low, high

    def value(self, z: Floats) -> Floats:
        return np.maximum(self.low * (self.y - z), self.high * (self.y - z))

    def negative_gradient(self, z: Floats) -> Floats:
        at_kink = np.clip(0.0, self.low, self.high)
        return np.where(z < self.y, self.high, np.where(z > self.y, self.low, at_kink))

    def dual(self, theta: Floats) -> Floats:
        return theta * self.y

    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        return np.minimum(np.maximum((self.y - s) / step, self.low), self.high)

    def mean_curvature(self, deviation: float) -> float:
        """The jump in slope, times the normal density where the best z lies."""
        jump, normal = float(np.mean(self.high - self.low)), NormalDist()
        return jump * normal.pdf(normal.inv_cdf(float(np.mean(self.high)) / jump)) / deviation


class Hinge(PiecewiseLinear):
    def mean_curvature(self, deviation: float) -> float:
        return deviation**2 / 2  # as hinge(z) ≈ logistic(2z) / 2


class Logistic(Loss):
    curvature = 0.25

    def value(self, z: Floats) -> Floats:
        return np.asarray(np.maximum(-self.y * z, 0) + np.log1p(np.exp(-np.abs(z))))

    def negative_gradient(self, z: Floats) -> Floats:
        return np.asarray(self.y * _miss(self.y * z))

    def dual(self, theta: Floats) -> Floats:
        p = (self.y * theta).clip(1e-300, 1 - 1e-16)
        return np.asarray(-p * np.log(p) - (1 - p) * np.log1p(-p))

    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        """Newton on m − ys − step / (1 + eᵐ) = 0, for the margin m = yz.

        That function is convex below m = 0 and concave above, so Newton converges if m stays on the root's side.
        """
        start = self.y * s
        side = np.copysign(1.0, start + step / 2)
        margin = self.y * guess
        for _ in range(_MOST_NEWTON):
            margin = side * np.maximum(side * margin, 0)
            p = _miss(margin)
            change = (start + step * p - margin) / (1 + step * p * (1 - p))
            if np.abs(change).max() < 1e-3:
                break
            margin += change
        return np.asarray(self.y * p * (1 - (1 - p) * change))

    def mean_curvature(self, deviation: float) -> float:
        return deviation**2 / 4


def _miss(margin: Floats) -> Floats:
    """The probability of the wrong label."""
    return np.asarray(1 / (1 + np.exp(np.minimum(margin, 700))))


class Poisson(Loss):
    def __init__(self, y: Floats) -> None:
        self.y, self._unit = y, np.where(y > 0, y, 1.0)
        self._log = np.log(self._unit)

    def value(self, z: Floats) -> Floats:
        ratio = np.minimum(z, _LARGEST_LOG) - self._log  # from log y, so that large counts keep their digits
        return np.where(self.y > 0, self.y * (np.expm1(ratio) - ratio), np.exp(ratio))

    def negative_gradient(self, z: Floats) -> Floats:
        return self.y - np.exp(np.minimum(z, _LARGEST_LOG))

    def dual(self, theta: Floats) -> Floats:
        mean = np.maximum(self.y - theta, 0)
        near = np.log1p(((self.y - self._unit - theta) / self._unit).clip(-0.5))  # `mean` has rounded θ away
        log_ratio = np.where(2 * mean > self._unit, near, np.log((mean / self._unit).clip(1e-300)))
        return np.asarray(theta * (self._log - 1) - mean * log_ratio)

    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        guess = np.minimum(guess, _LARGEST_LOG)
        steps, theta = step if isinstance(step, np.ndarray) else np.full(len(s), step), np.exp(guess)
        _poisson_prox(self.y, s, steps, guess, theta)
        return theta

    def mean_curvature(self, deviation: float) -> float:
        return float(self.y.mean())

    def metric(self, z: Floats) -> Floats:
        """ℓ″ is the mean exp(z), and the optimum's lies between that and y."""
        mean = self.y.mean() or 1.0
        return np.asarray(self.y + np.exp(z.clip(max=_LARGEST_LOG)) + 1e-9 * mean) / 2

    def centre(self, weights: Floats, offset: Floats | float = 0.0) -> float:
        top = np.max(offset)
        return float(np.log((weights @ self.y or 1.0) / np.sum(weights * np.exp(offset - top))) - top)


@in_place
def _poisson_prox(y: Floats, s: Floats, step: Floats, guess: Floats, theta: Floats) -> None:
    """Newton on z + step exp(z) = s + step y. `theta` comes in holding exp(guess)."""
    for i in range(len(y)):  # near the guess a Taylor series serves for exp, and this loop vectorises
        stiffness = step[i] * theta[i]
        share = stiffness / (1 + stiffness)
        first = (s[i] + step[i] * y[i] - guess[i] - stiffness) / (1 + stiffness)
        move = first / (1 + share * first / 2)  # Halley's step, and then Newton's
        bend = _past_tangent(move)
        change = (first - move - share * bend) / (1 + share * (move + bend))
        mean = theta[i] * (1 + move + bend) * (1 + change * (1 + change / 2))
        theta[i] = y[i] - mean if abs(first) < _NEAR else np.nan
    for i in range(len(y)):  # the function is convex, so from above the root Newton never overshoots
        if not math.isnan(theta[i]):
            continue
        total = s[i] + step[i] * y[i]
        z, change, mean = min(guess[i], total), 0.0, 0.0
        for _ in range(_MOST_NEWTON):
            mean = math.exp(z)
            change = (total - z - step[i] * mean) / (1 + step[i] * mean)
            if abs(change) < 1e-4:
                break
            z += change
            if abs(change) > 0.5:  # far off, jump to where the exponential alone would meet the total
                z = min(z, math.log(max(total + math.log(step[i]), 1.0) / step[i]))
        theta[i] = y[i] - mean * (1 + change * (1 + change / 2))


@inlined
def _past_tangent(t: float) -> float:
    """exp(t) − 1 − t, for |t| up to `_NEAR`."""
    return t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040))))))


class Shifted(Loss):
    """ℓ(z + offset). The solvers then never meet the offset."""

    def __init__(self, loss: Loss, offset: Floats) -> None:
        self._loss, self._offset, self.y = loss, offset, loss.y - offset
        self.curvature, self.quadratic = loss.curvature, loss.quadratic

    def value(self, z: Floats) -> Floats:
        return self._loss.value(z + self._offset)

    def negative_gradient(self, z: Floats) -> Floats:
        return self._loss.negative_gradient(z + self._offset)

    def dual(self, theta: Floats) -> Floats:
        return self._loss.dual(theta) - theta * self._offset

    def prox(self, s: Floats, step: StepSize, guess: Floats) -> Floats:
        return self._loss.prox(s + self._offset, step, guess + self._offset)

    def mean_curvature(self, deviation: float) -> float:
        return self._loss.mean_curvature(deviation)

    def metric(self, z: Floats) -> Floats | None:
        return self._loss.metric(z + self._offset)

    def centre(self, weights: Floats, offset: Floats | float = 0.0) -> float:
        return self._loss.centre(weights, offset + self._offset)


_BY_NAME: dict[str, Callable[..., Loss]] = {  # each takes y, and the description's parameters by name
    "squared": Squared,
    "huber": Huber,
    "absolute": lambda y: PiecewiseLinear(y, -1.0, 1.0),
    "hinge": lambda y: Hinge(y, np.minimum(y, 0), np.maximum(y, 0)),
    "logistic": Logistic,
    "poisson": Poisson,
    "quantile": lambda y, q: PiecewiseLinear(y, q - 1, q),
}


def implement(description: losses.Loss, y: Floats, offset: Floats | None = None) -> Loss:
    loss = _BY_NAME[description.name](y, **vars(description))
    return Shifted(loss, offset) if offset is not None and offset.any() else loss
