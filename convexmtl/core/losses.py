"""The losses ℓ(z, y), as descriptions. `fast` and `reference` each implement them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from convexmtl.core.arrays import Flags, Floats, as_positive


@dataclass(frozen=True)
class Loss:
    """The fields of a subclass are its parameters. Model files and audit files store them by name."""

    name: ClassVar[str]
    binary: ClassVar[bool] = False  # whether y must be ±1
    robust: ClassVar[bool] = False  # whether θ stays bounded however far off an outlier lies

    def check(self, y: Floats) -> None:
        """Refuse targets for which ℓ is not defined."""
        if self.binary:
            self._require(np.abs(y) == 1, y, "y = ±1")

    def minimisers(self, y: Floats) -> tuple[Floats, Floats]:
        """The ends of the interval of z on which ℓ(z, y) is least, to rounding."""
        return y, y

    def targets(self, z: Floats) -> Floats:
        """Targets that suit this loss, made from real numbers of about unit size. For generated problems."""
        return np.where(z > 0, 1.0, -1.0) if self.binary else z

    def _require(self, good: Flags, y: Floats, what: str) -> None:
        if not good.all():
            row = good.argmin()
            raise ValueError(f"the {self.name} loss needs {what}, but y[{row}] is {y[row]}")


class Squared(Loss):
    """(z − y)² / 2"""

    name = "squared"


class Absolute(Loss):
    """|z − y|"""

    name = "absolute"
    robust = True


@dataclass(frozen=True)
class Huber(Loss):
    """(z − y)² / 2 within `delta` of y, and delta (|z − y| − delta / 2) beyond."""

    name = "huber"
    robust = True
    delta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", as_positive(self.delta, "delta"))


class Logistic(Loss):
    """log(1 + exp(−yz))"""

    name = "logistic"
    binary = True

    def minimisers(self, y: Floats) -> tuple[Floats, Floats]:
        return _margins_from(40.0, y)  # 0 is never attained, but exp(−40) is below the rounding of log 2


class Hinge(Loss):
    """max(0, 1 − yz)"""

    name = "hinge"
    binary = True

    def minimisers(self, y: Floats) -> tuple[Floats, Floats]:
        return _margins_from(1.0, y)


class Poisson(Loss):
    """exp(z) − yz − (y − y log y): half the deviance of the mean exp(z), for any y ≥ 0, whole or not."""

    name = "poisson"

    def check(self, y: Floats) -> None:
        self._require(y >= 0, y, "y ≥ 0")

    def minimisers(self, y: Floats) -> tuple[Floats, Floats]:
        high = np.log(y, out=np.full(len(y), -200.0), where=y > 0)  # far below the log of any count or amount
        return np.where(y > 0, high, -np.inf), high

    def targets(self, z: Floats) -> Floats:
        return 2 * np.exp(z.clip(max=3))


@dataclass(frozen=True)
class Quantile(Loss):
    """max(q (y − z), (q − 1) (y − z)), the pinball loss: a share `q` of the targets lies below the best z."""

    name = "quantile"
    robust = True
    q: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", as_positive(self.q, "q"))
        if self.q >= 1:
            raise ValueError(f"q must lie strictly between 0 and 1, not {self.q}")


LOSSES = {
    loss.name: loss for loss in (Squared(), Absolute(), Huber(), Logistic(), Hinge(), Poisson(), Quantile())
}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}: choose from {', '.join(LOSSES)}")
    return LOSSES[loss]


def _margins_from(margin: float, y: Floats) -> tuple[Floats, Floats]:
    """The z with yz ≥ `margin`."""
    return np.where(y > 0, margin, -np.inf), np.where(y > 0, np.inf, -margin)
