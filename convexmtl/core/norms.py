"""The norms ‖W‖, and the penalty or constraint built on one, as descriptions."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Shape, as_integer, as_positive


@dataclass(frozen=True)
class TraceNorm:
    """A norm made of trace norms of unfoldings, with a weight c_k > 0 for each mode that takes part."""

    mode_weights: Mapping[int, float]

    def __post_init__(self) -> None:
        if not isinstance(self.mode_weights, Mapping) or not self.mode_weights:
            raise ValueError("mode_weights must map at least one mode to its weight, as in {0: 1.0, 2: 0.5}")
        modes = (as_integer(mode, "a mode in mode_weights", least=0) for mode in self.mode_weights)
        weights = {k: as_positive(self.mode_weights[k], f"the weight of mode {k}") for k in sorted(modes)}
        object.__setattr__(self, "mode_weights", weights)

    def __hash__(self) -> int:
        return hash(tuple(self.mode_weights.items()))


class Overlapped(TraceNorm):
    """Σ_k c_k ‖W_(k)‖_tr. With one mode it is the trace norm of that unfolding."""


class Latent(TraceNorm):
    """The least Σ_k c_k ‖W^k_(k)‖_tr over components with Σ_k W^k = W."""


@dataclass(frozen=True)
class Ridge:
    """‖W‖²_F / 2 as a penalty, ‖W‖_F as a constraint."""


Norm = Overlapped | Latent | Ridge


def as_norm(norm: str | Norm, shape: Shape) -> Norm:
    """The norm that a name means for a W of `shape`. "mode:k" is `Overlapped({k: 1})`."""
    if isinstance(norm, str):
        norm = _named(norm, shape)
    if not isinstance(norm, Norm):
        raise TypeError(f"norm must be a name, an Overlapped or a Latent, not {norm!r}")
    if isinstance(norm, TraceNorm) and (last := max(norm.mode_weights)) >= len(shape):
        raise ValueError(f"the norm names mode {last}, but W has modes 0 to {len(shape) - 1}")
    return norm


def _named(name: str, shape: Shape) -> Norm:
    ones = dict.fromkeys(range(len(shape)), 1.0)
    if name == "overlapped":
        return Overlapped(ones)
    if name == "latent":
        return Latent(ones)
    if name == "scaled_latent":
        return Latent({mode: size**-0.5 for mode, size in enumerate(shape)})
    if name == "ridge":
        return Ridge()
    if match := re.fullmatch(r"mode:([0-9]+)", name):
        return Overlapped({int(match[1]): 1.0})
    raise ValueError(f"unknown norm {name!r}: choose from overlapped, latent, scaled_latent, mode:K, ridge")


@dataclass(frozen=True)
class Penalty:
    """alpha ‖W‖, added to the objective."""

    alpha: float


@dataclass(frozen=True)
class Constraint:
    """‖W‖ ≤ radius."""

    radius: float


Form = Penalty | Constraint


def as_form(alpha: float | None, radius: float | None) -> Form:
    if (alpha is None) == (radius is None):
        given = "neither" if alpha is None else "both"
        raise ValueError(f"give exactly one of alpha (a penalty) and radius (a constraint), not {given}")
    if radius is None:
        return Penalty(as_positive(alpha, "alpha"))
    return Constraint(as_positive(radius, "radius", allow_zero=True))


def as_forms(
    alphas: Iterable[float] | None, radii: Iterable[float] | None, n_alphas: int, top: Callable[[], float]
) -> list[Form]:
    """A path. With neither alphas nor radii, `n_alphas` values fall geometrically from `top()` to 1/1000 of it."""
    if radii is not None:
        if alphas is not None:
            raise ValueError("give alphas or radii, not both")
        return [as_form(None, radius) for radius in radii]
    if alphas is None:
        alphas = np.geomspace(1, 1e-3, as_integer(n_alphas, "n_alphas", least=1)) * (top() or 1.0)
    return [as_form(alpha, None) for alpha in alphas]
