"""An estimator's parameters, checked before any work, and the norms that they name."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from convexmtl.core.arrays import Shape, as_integer, as_positive
from convexmtl.core.losses import LOSSES, Loss, as_loss
from convexmtl.core.norms import Form, Norm, as_form, as_norm
from convexmtl.core.problem import Effect


@dataclass(frozen=True, eq=False)
class Candidate:
    """A norm as the user would write it, and as the solver takes it."""

    given: str | Norm
    norm: Norm


@dataclass(frozen=True, eq=False)
class Settings:
    """`form` is None where alpha is to be tuned, and `effects` where their ridges are to be estimated."""

    tasks: Any
    norms: tuple[str | Norm, ...]
    form: Form | None
    intercept: bool
    effects: tuple[Effect, ...] | None
    standardize: bool
    loss: Loss
    weighting: str
    solver: str
    tol: float | None
    cv: Any
    n_jobs: int | None
    seed: int

    @classmethod
    def of(cls, model: Any, *, binary: bool) -> Self:
        loss = as_loss(model.loss)
        _one_of(loss.name, "loss", [name for name, each in LOSSES.items() if each.binary == binary])
        _one_of(model.standardize, "standardize", [True, False])
        norms = tuple(model.norm) if isinstance(model.norm, list | tuple | np.ndarray) else (model.norm,)
        if not norms:
            raise ValueError("norm is an empty list: name at least one")
        if isinstance(model.cv, Integral):
            as_integer(model.cv, "cv", least=2)
        return cls(
            tasks=model.tasks,
            norms=norms,
            form=None if model.alpha is None and model.radius is None else as_form(model.alpha, model.radius),
            intercept=model.effects is not None,
            effects=_effects(model.effects),
            standardize=bool(model.standardize),
            loss=loss,
            weighting=_one_of(model.weighting, "weighting", ["samples", "tasks"]),
            solver=_one_of(model.solver, "solver", ["fast", "reference"]),
            tol=None if model.tol is None else as_positive(model.tol, "tol"),
            cv=5 if model.cv is None else model.cv,
            n_jobs=model.n_jobs,
            seed=int(check_random_state(model.random_state).randint(2**31)),
        )

    def candidates(self, mode_names: Sequence[Hashable], shape: Shape) -> list[Candidate]:
        # A number always counts the modes of W, even where the columns are numbered too.
        names = [f"mode:{k if str(name).isdigit() else name}" for k, name in enumerate(mode_names)]
        found: dict[Norm, Candidate] = {}
        for listed in self.norms:
            for given in _automatic(names, shape) if listed == "auto" else [listed]:
                norm = as_norm(_by_position(given, names), shape)
                found.setdefault(norm, Candidate(given, norm))
        return list(found.values())


def _automatic(names: list[str], shape: Shape) -> list[str]:
    long = [name for name, size in zip(names, shape, strict=True) if size > 1]
    if len(long) > 2:
        return ["scaled_latent", "latent", *long]
    # On a matrix every trace norm is a multiple of one. As a single mode, it reports both sides' factors.
    return (long or names)[:1]


def _by_position(norm: str | Norm, names: list[str]) -> str | Norm:
    if norm in names:
        return f"mode:{names.index(norm)}"
    if isinstance(norm, str) and norm.startswith("mode:") and not norm[5:].isdigit():
        raise ValueError(f"norm {norm!r} names no mode: choose from {', '.join(names)}")
    return norm


def _effects(effects: Any) -> tuple[Effect, ...] | None:
    if effects is None:
        return ()
    if isinstance(effects, list | tuple) and all(isinstance(each, Effect) for each in effects):
        return tuple(effects)
    if effects != "auto":
        raise ValueError(f"effects must be 'auto', None or a list of Effect, not {effects!r}")
    return None


def _one_of(value: Any, name: str, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
