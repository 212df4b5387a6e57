"""Each loss ℓ(z, y), with what the solvers ask of it. θ stands for −ℓ′(z), or a subgradient of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from convexmtl.core import losses
from convexmtl.core.arrays import Floats


class Loss(ABC):
    curvature: float = 1.0  # the largest ℓ″; infinite where ℓ has a kink
    quadratic = False

    def __init__(self, y: Floats, description: losses.Loss) -> None:
        self.y = y

    @abstractmethod
    def value(self, z: Floats) -> Floats:
        """ℓ(z)"""

    @abstractmethod
    def pull(self, z: Floats) -> Floats:
        """θ at z"""

    @abstractmethod
    def dual(self, theta: Floats) -> Floats:
        """−ℓ*(−θ), for θ in the range of `pull`"""

    @abstractmethod
    def prox(self, s: Floats, step: float, guess: Floats) -> Floats:
        """θ at the z that minimises ℓ(z) + (z − s)² / (2 step), which is s + step θ. `guess` is a nearby z."""

    @abstractmethod
    def mean_curvature(self, deviation: float) -> float:
        """E[ℓ″] where y − E[y] has this deviation: normal, or for labels ±1 of variance 4p(1 − p)."""

    @property
    def kinked(self) -> bool:
        return self.curvature == np.inf

    def perfect(self) -> Floats:
        """A z at which the loss is 0, to rounding."""
        return self.y


class Squared(Loss):
    quadratic = True

    def value(self, z: Floats) -> Floats:
        return (z - self.y) ** 2 / 2

    def pull(self, z: Floats) -> Floats:
        return self.y - z

    def dual(self, theta: Floats) -> Floats:
        return theta * (self.y - theta / 2)

    def prox(self, s: Floats, step: float, guess: Floats) -> Floats:
        return (self.y - s) / (1 + step)

    def mean_curvature(self, deviation: float) -> float:
        return 1.0


class Huber(Squared):
    quadratic = False

    def __init__(self, y: Floats, description: losses.Huber) -> None:
        self.y, self.delta = y, description.delta

    def value(self, z: Floats) -> Floats:
        theta = self.pull(z)
        return theta * (self.y - z - theta / 2)

    def pull(self, z: Floats) -> Floats:
        return (self.y - z).clip(-self.delta, self.delta)

    def prox(self, s: Floats, step: float, guess: Floats) -> Floats:
        return super().prox(s, step, guess).clip(-self.delta, self.delta)

    def mean_curvature(self, deviation: float) -> float:
        return math.erf(self.delta / deviation / math.sqrt(2))


class Absolute(Loss):
    curvature = np.inf

    def value(self, z: Floats) -> Floats:
        return np.abs(z - self.y)

    def pull(self, z: Floats) -> Floats:
        return np.asarray(np.sign(self.y - z))

    def dual(self, theta: Floats) -> Floats:
        return theta * self.y

    def prox(self, s: Floats, step: float, guess: Floats) -> Floats:
        return ((self.y - s) / step).clip(-1, 1)

    def mean_curvature(self, deviation: float) -> float:
        return math.sqrt(2 / math.pi) / deviation


class Hinge(Absolute):
    def value(self, z: Floats) -> Floats:
        return np.maximum(1 - self.y * z, 0)

    def pull(self, z: Floats) -> Floats:
        return np.where(self.y * z < 1, self.y, 0.0)

    def prox(self, s: Floats, step: float, guess: Floats) -> Floats:
        return np.asarray(self.y * ((1 - self.y * s) / step).clip(0, 1))

    def mean_curvature(self, deviation: float) -> float:
        return deviation**2 / 2  # as hinge(z) ≈ logistic(2z) / 2


class Logistic(Loss):
    curvature = 0.25

    def value(self, z: Floats) -> Floats:
        return np.asarray(np.maximum(-self.y * z, 0) + np.log1p(np.exp(-np.abs(z))))

    def pull(self, z: Floats) -> Floats:
        return np.asarray(self.y * _miss(self.y * z))

    def dual(self, theta: Floats) -> Floats:
        p = (self.y * theta).clip(1e-300, 1 - 1e-16)
        return np.asarray(-p * np.log(p) - (1 - p) * np.log1p(-p))

    def prox(self, s: Floats, step: float, guess: Floats) -> Floats:
        """Newton on m − ys − step / (1 + eᵐ) = 0, for the margin m = yz.

        That function is convex below m = 0 and concave above, so Newton converges if m stays on the root's side.
        """
        start = self.y * s
        side = np.copysign(1.0, start + step / 2)
        margin = self.y * guess
        for _ in range(100):
            margin = side * np.maximum(side * margin, 0)
            p = _miss(margin)
            change = (start + step * p - margin) / (1 + step * p * (1 - p))
            if np.abs(change).max() < 1e-3:
                break
            margin += change
        return np.asarray(self.y * p * (1 - (1 - p) * change))

    def mean_curvature(self, deviation: float) -> float:
        return deviation**2 / 4

    def perfect(self) -> Floats:
        return 40 * self.y


def _miss(margin: Floats) -> Floats:
    """The probability of the wrong label."""
    return np.asarray(1 / (1 + np.exp(np.minimum(margin, 700))))


_BY_NAME: dict[str, Callable[[Floats, Any], Loss]] = {
    "squared": Squared,
    "huber": Huber,
    "absolute": Absolute,
    "hinge": Hinge,
    "logistic": Logistic,
}


def implement(description: losses.Loss, y: Floats) -> Loss:
    return _BY_NAME[description.name](y, description)
