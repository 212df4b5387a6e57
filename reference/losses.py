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
    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        """θ = −ℓ′(z, y)"""

    @abstractmethod
    def domain(self, y: Floats) -> tuple[Floats | float, Floats | float]:
        """The least and the greatest θ at which ℓ*(−θ) is finite."""

    @abstractmethod
    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        """−ℓ*(−θ), for θ in the domain."""

    def value(self, z: Floats | float, y: Floats) -> Floats:
        return np.asarray(self.expression(cp.Constant(z), y).value)

    def centre(self, y: Floats, offset: Floats, omega: Floats) -> float:
        """A first guess at the intercept."""
        return float(omega @ (y - offset))


class Squared(Loss):
    degree = 2

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.square(z - y) / 2

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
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

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        return np.clip(y - z, -self.delta, self.delta)

    def domain(self, y: Floats) -> tuple[float, float]:
        return -self.delta, self.delta


class Absolute(Loss):
    degree = 1
    kinked = True

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.abs(z - y)

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        return np.sign(y - z)

    def domain(self, y: Floats) -> tuple[float, float]:
        return -1.0, 1.0

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return theta * y


@dataclass
class Quantile(Absolute):
    q: float

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.maximum(self.q * (y - z), (self.q - 1) * (y - z))

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        return np.where(y < z, self.q - 1, self.q)

    def domain(self, y: Floats) -> tuple[float, float]:
        return self.q - 1, self.q


class Logistic(Loss):
    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.logistic(-cp.multiply(y, z))

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        return y * special.expit(-y * z)

    def domain(self, y: Floats) -> tuple[Floats, Floats]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return special.entr(y * theta) + special.entr(1 - y * theta)


class Hinge(Loss):
    kinked = True

    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        return cp.pos(1 - cp.multiply(y, z))

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        return y * (y * z < 1)

    def domain(self, y: Floats) -> tuple[Floats, Floats]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        return theta * y


class Poisson(Loss):
    def expression(self, z: cp.Expression, y: Floats) -> cp.Expression:
        unit = np.where(y > 0, y, y.mean() or 1.0)  # each exponential cone is then of about unit size
        ratio = z - np.log(unit)
        return cp.multiply(unit, cp.exp(ratio)) - cp.multiply(y, ratio + 1)

    def negative_gradient(self, z: Floats, y: Floats) -> Floats:
        return y - np.exp(z)

    def domain(self, y: Floats) -> tuple[float, Floats]:
        return -np.inf, y

    def dual_value(self, theta: Floats, y: Floats) -> Floats:
        unit = np.where(y > 0, y, 1.0)
        return np.asarray(theta * (np.log(unit) - 1) - special.rel_entr(y - theta, unit))

    def centre(self, y: Floats, offset: Floats, omega: Floats) -> float:
        return float(np.log(omega @ y or 1.0) - special.logsumexp(offset, b=omega))


_LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "huber": Huber,
    "absolute": Absolute,
    "logistic": Logistic,
    "hinge": Hinge,
    "poisson": Poisson,
    "quantile": Quantile,
}


def implement(loss: losses.Loss) -> Loss:
    return _LOSSES[loss.name](**asdict(loss))
