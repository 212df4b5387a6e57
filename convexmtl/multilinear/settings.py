"""An estimator's parameters, checked before any work, and the norms that they name."""

import math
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
from convexmtl.multilinear.effects.wishes import Wishes
from convexmtl.multilinear.named import Term, as_names

MOST_DENSE = 200_000  # entries of W, up to which "auto" tries the overlapped norm, which holds them all


@dataclass(frozen=True, eq=False)
class Candidate:
    """A norm as the user would write it, and as the solver takes it."""

    given: str | Norm
    norm: Norm


@dataclass(frozen=True, eq=False)
class Settings:
    """`form` is None where alpha is to be tuned. There are either `wishes` for REML, or given `effects`."""

    tasks: Any
    norms: tuple[str | Norm, ...]
    form: Form | None
    intercept: bool
    effects: tuple[Effect, ...]
    wishes: Wishes | None
    refine: bool
    link: str
    exposure: Hashable
    side: Any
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
        loss = _loss(model.loss, binary)
        _one_of(model.standardize, "standardize", [True, False])
        norms = tuple(model.norm) if isinstance(model.norm, list | tuple | np.ndarray) else (model.norm,)
        if not norms:
            raise ValueError("norm is an empty list: name at least one")
        if isinstance(model.cv, Integral):
            as_integer(model.cv, "cv", least=2)
        form = None if model.alpha is None and model.radius is None else as_form(model.alpha, model.radius)
        effects, wishes = _effects(model)
        automatic = wishes is not None and wishes.terms is None
        exposure = None if binary else model.exposure
        return cls(
            tasks=model.tasks,
            norms=norms,
            form=form,
            intercept=model.effects is not None,
            effects=effects,
            wishes=wishes,
            refine=_refine(model.refine, loss, automatic and form is None),
            link="logit" if binary else _link(model.link, loss, exposure, automatic and model.standardize),
            exposure=exposure,
            side=model.side,
            standardize=bool(model.standardize),
            loss=loss,
            weighting=_one_of(model.weighting, "weighting", ["samples", "tasks"]),
            solver=_one_of(model.solver, "solver", ["fast", "reference"]),
            tol=None if model.tol is None else as_positive(model.tol, "tol"),
            cv=5 if model.cv is None else model.cv,
            n_jobs=model.n_jobs,
            seed=int(check_random_state(model.random_state).randint(2**31)),
        )

    def candidates(
        self,
        mode_names: Sequence[Hashable],
        shape: Shape,
        *,
        imputing: bool = False,
        thin: Sequence[int] = (),
    ) -> list[Candidate]:
        """With `imputing`, the grid has empty tasks. Along the `thin` modes, few fibres have two entries."""
        # A number always counts the modes of W, even where the columns are numbered too.
        names = [f"mode:{k if str(name).isdigit() else name}" for k, name in enumerate(mode_names)]
        found: dict[Norm, Candidate] = {}
        for listed in self.norms:
            for given in (
                _automatic(names, shape, imputing, thin, self.refine) if listed == "auto" else [listed]
            ):
                norm = as_norm(_by_position(given, names), shape)
                found.setdefault(norm, Candidate(given, norm))
        return list(found.values())


def _automatic(names: list[str], shape: Shape, imputing: bool, thin: Sequence[int], start: bool) -> list[str]:
    """With `start` a refinement follows, and does as well from any start."""
    long = [name for name, size in zip(names, shape, strict=True) if size > 1]
    if (
        len(long) <= 2
    ):  # every trace norm is a multiple of one. As a single mode, it reports both sides' factors
        return (long or names)[:1]
    if math.prod(shape) > MOST_DENSE and thin:  # such a mode cannot predict a new row, whose fibre is new too
        return [name for k, name in enumerate(names) if name in long and k not in thin]
    overlapped = ["overlapped"] if imputing and math.prod(shape) <= MOST_DENSE else []
    return [*overlapped, "scaled_latent", *([] if start else ["latent", *long])]


def _by_position(norm: str | Norm, names: list[str]) -> str | Norm:
    if norm in names:
        return f"mode:{names.index(norm)}"
    if isinstance(norm, str) and norm.startswith("mode:") and not norm[5:].isdigit():
        raise ValueError(f"norm {norm!r} names no mode: choose from {', '.join(names)}")
    return norm


def _loss(given: Any, binary: bool) -> Loss:
    name = given.name if isinstance(given, Loss) else given
    _one_of(name, "loss", [name for name, each in LOSSES.items() if each.binary == binary])
    return as_loss(given)


def _effects(model: Any) -> tuple[tuple[Effect, ...], Wishes | None]:
    """Curves and orders are "auto" only in the automatic model. With named terms they are what is listed."""
    effects = [model.effects] if isinstance(model.effects, Term) else model.effects
    listed = isinstance(effects, list | tuple)
    automatic = isinstance(effects, str) and effects == "auto"
    chosen: dict[str, Any] = {}
    for name in ("curves", "ordered"):
        auto = isinstance(value := getattr(model, name), str) and value == "auto"
        chosen[name] = as_names(value) if not auto else "auto" if automatic and model.standardize else ()
    if automatic or (listed and effects and all(isinstance(each, Term) for each in effects)):
        return (), Wishes(None if automatic else tuple(effects), **chosen)
    if effects is not None and not (listed and all(isinstance(each, Effect) for each in effects)):
        raise ValueError(f"effects must be 'auto', None, a list of Term or a list of Effect, not {effects!r}")
    if any(chosen.values()):
        raise ValueError(
            "curves and ordered need their ridges estimated: use effects='auto', or a list of Term"
        )
    return tuple(each for each in effects or () if isinstance(each, Effect)), None


def _link(link: Any, loss: Loss, exposure: Hashable, automatic: bool) -> str:
    _one_of(link, "link", ["auto", "identity", "log"])
    if exposure is None and loss.name != "poisson":
        return "identity" if link == "auto" and not automatic else str(link)
    if link == "identity":
        raise ValueError(
            f"{'the poisson loss' if exposure is None else 'an exposure'} needs link='log' or 'auto'"
        )
    return "log"


def _refine(refine: Any, loss: Loss, automatic: bool) -> bool:
    smooth = not loss.robust and loss.name != "hinge"
    if _one_of(refine, "refine", ["auto", True, False]) == "auto":
        return automatic and smooth
    if refine and not smooth:
        raise ValueError(f"refine=True needs a likelihood, which the {loss.name} loss does not have")
    return bool(refine)


def _one_of(value: Any, name: str, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
