"""Each loss ℓ(z, y): as a CVXPY expression, and through its slope and its conjugate."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass

import cvxpy as cp
import numpy as np
from scipy import special

from convexmtl.core import losses
from convexmtl.core.arrays import Floats


class Loss(ABC):
    # A loss of z − y may declare ℓ(s z, s y) = s^degree ℓ(z, y), with its `lengths` times s too.
    # It is then solved with y at unit size.
    degree = 0
    lengths: tuple[str, ...] = ()
    kinked = False  # whether ℓ has a corner at z = y

    @abstractmethod
    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        """ℓ(z, y)"""

    @abstractmethod
    def pull(self, z: Floats, y: Floats) -> Floats:
        """θ = −ℓ′(z, y)"""

    @abstractmethod
    def domain(self, y: Floats) -> tuple[Floats | float, Floats | float]:
        """The least and the greatest θ at which ℓ*(−θ) is finite."""

    @abstractmethod
    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        """−ℓ*(−θ), for θ in the domain."""

    def value(self, z: Floats | float, y: Floats) -> Floats:
        return np.asarray(self.expression(cp.Constant(z), y).value)

    def best(self, y: float) -> float:
        """A z at which ℓ(z, y) is 0, to rounding."""
        return y


class Squared(Loss):
    degree = 2

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.square(z - y) / 2

    def pull(self, z: Floats, y: Floats) -> Floats:
        return y - z

    def domain(self, y: Floats) -> tuple[float, float]:
        return -np.inf, np.inf

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return theta * (y - theta / 2)


@dataclass
class Huber(Squared):
    delta: float
    lengths = ("delta",)

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.huber(z - y, self.delta) / 2

    def pull(self, z: Floats, y: Floats) -> Floats:
        return np.clip(y - z, -self.delta, self.delta)

    def domain(self, y: Floats) -> tuple[float, float]:
        return -self.delta, self.delta


class Absolute(Loss):
    degree = 1
    kinked = True

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.abs(z - y)

    def pull(self, z: Floats, y: Floats) -> Floats:
        return np.sign(y - z)

    def domain(self, y: Floats) -> tuple[float, float]:
        return -1.0, 1.0

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return theta * y


class Logistic(Loss):
    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.logistic(-cp.multiply(y, z))

    def pull(self, z: Floats, y: Floats) -> Floats:
        return y * special.expit(-y * z)

    def domain(self, y: Floats) -> tuple[Floats, Floats]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return special.entr(y * theta) + special.entr(1 - y * theta)

    def best(self, y: float) -> float:
        return 40 * y  # 0 is never attained, but exp(−40) is below the rounding of log 2


class Hinge(Loss):
    kinked = True

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.pos(1 - cp.multiply(y, z))

    def pull(self, z: Floats, y: Floats) -> Floats:
        return y * (y * z < 1)

    def domain(self, y: Floats) -> tuple[Floats, Floats]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return theta * y


_LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "huber": Huber,
    "absolute": Absolute,
    "logistic": Logistic,
    "hinge": Hinge,
}


def implement(loss: losses.Loss) -> Loss:
    return _LOSSES[loss.name](**asdict(loss))
