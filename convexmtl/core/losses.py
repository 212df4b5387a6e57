"""The losses ℓ(z, y), as descriptions. `fast` and `reference` each implement them."""

from dataclasses import dataclass
from typing import ClassVar

from convexmtl.core.arrays import as_positive


@dataclass(frozen=True)
class Loss:
    name: ClassVar[str]
    binary: ClassVar[bool] = False  # whether y must be ±1
    robust: ClassVar[bool] = False  # whether an outlier pulls no harder from further off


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


class Hinge(Loss):
    """max(0, 1 − yz)"""

    name = "hinge"
    binary = True


LOSSES = {loss.name: loss for loss in (Squared(), Absolute(), Huber(), Logistic(), Hinge())}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}: choose from {', '.join(LOSSES)}, or Huber(delta)")
    return LOSSES[loss]
