"""The term h(W) that the norm adds to F: a penalty or a constraint.

Each acts on singular values alone. `shrink` is the prox of h for blocks X_k with ‖W‖ = Σ_k rate_k ‖X_k‖_tr.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from convexmtl.core import norms
from convexmtl.core.arrays import Floats


class Form(ABC):
    @abstractmethod
    def shrink(self, spectra: Sequence[Floats], rates: Sequence[float]) -> float:
        """The level λ such that the prox lowers block k's singular values by λ rate_k, and stops them at 0."""

    @abstractmethod
    def primal(self, norm: float) -> tuple[float, float]:
        """The factor that makes a W of this norm feasible, and h there."""

    def envelope(self, norm: float, level: float, softness: float) -> tuple[float, float]:
        """A smooth stand-in for h as a function of the norm, and its slope, near the multiplier `level`."""
        return level * norm, level

    @abstractmethod
    def dual(self, dual_norm: float) -> tuple[float, float]:
        """The factor that makes a G of this dual norm feasible, and h* there."""


class LinearPenalty(Form):
    """alpha ‖W‖"""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def shrink(self, spectra: Sequence[Floats], rates: Sequence[float]) -> float:
        return self.alpha

    def primal(self, norm: float) -> tuple[float, float]:
        return 1.0, self.alpha * norm

    def dual(self, dual_norm: float) -> tuple[float, float]:
        return self.alpha / max(dual_norm, self.alpha), 0.0


class SquaredPenalty(LinearPenalty):
    """alpha ‖W‖² / 2, for one block with one singular value."""

    def shrink(self, spectra: Sequence[Floats], rates: Sequence[float]) -> float:
        return self.alpha * rates[0] * float(spectra[0][0]) / (1 + self.alpha * rates[0] ** 2)

    def primal(self, norm: float) -> tuple[float, float]:
        return 1.0, self.alpha * norm**2 / 2

    def dual(self, dual_norm: float) -> tuple[float, float]:
        return 1.0, dual_norm**2 / (2 * self.alpha)


class Ball(Form):
    """‖W‖ ≤ radius"""

    def __init__(self, radius: float) -> None:
        self.radius = radius

    def shrink(self, spectra: Sequence[Floats], rates: Sequence[float]) -> float:
        rate = np.repeat(rates, [len(values) for values in spectra])
        kinks = np.concatenate(spectra) / rate
        order = np.argsort(-kinks)
        mass = rate[order] ** 2
        return float((((mass * kinks[order]).cumsum() - self.radius) / mass.cumsum()).max(initial=0.0))

    def primal(self, norm: float) -> tuple[float, float]:
        return (self.radius / norm if norm > self.radius else 1.0), 0.0

    def dual(self, dual_norm: float) -> tuple[float, float]:
        return 1.0, self.radius * dual_norm

    def envelope(self, norm: float, level: float, softness: float) -> tuple[float, float]:
        """The augmented Lagrangian."""
        slope = max(0.0, level + (norm - self.radius) / softness)
        return softness * (slope**2 - level**2) / 2, slope


def implement(form: norms.Form, norm: norms.Norm) -> Form:
    if isinstance(form, norms.Constraint):
        return Ball(form.radius)
    return SquaredPenalty(form.alpha) if isinstance(norm, norms.Ridge) else LinearPenalty(form.alpha)
