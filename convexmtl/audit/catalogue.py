"""The named hard cases. Each is tiny, and aims at one way in which solvers go wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convexmtl.core.losses import Huber, Quantile
from convexmtl.core.norms import Latent, Norm, Overlapped
from convexmtl.core.problem import Effect, Problem, ProblemOptions
from convexmtl.datasets import Sample, draw_rows, make_tensor


@dataclass(frozen=True)
class Case:
    """The arguments of one solve. Exactly one of `alpha` and `radius` is a number."""

    name: str
    problem: Problem
    norm: str | Norm
    alpha: float | None = None
    radius: float | None = None


def cases() -> dict[str, Case]:
    """Every case by name. They are the same on every call."""
    groups = (_norms(), _layouts(), _awkward_data(), _extremes(), _completion(), _losses(), _counts())
    return {case.name: case for group in groups for case in group}


def _sample(shape: tuple[int, ...] = (4, 3, 2), n_rows: int = 48) -> Sample:
    """Tasks have unequal numbers of rows, and W has rank 2 at most in each mode."""
    rng = np.random.default_rng(0)
    weights = make_tensor(shape, [min(size, 2) for size in shape], seed=rng)
    return draw_rows(weights, rng.integers(shape[1:], size=(n_rows, len(shape) - 1)), noise=0.3, seed=rng)


def _norms() -> Iterator[Case]:
    problem = _sample().problem()
    for norm in ("overlapped", "latent", "scaled_latent", "mode:1", "ridge"):
        name = norm.replace(":", "_")
        yield Case(name, problem, norm, alpha=0.04)
        yield Case(f"{name}_constrained", problem, norm, radius=1.0)
    yield Case("overlapped_own_weights", problem, Overlapped({0: 1.0, 2: 0.5}), alpha=0.04)
    yield Case("latent_own_weights", problem, Latent({1: 0.7, 2: 1.0}), alpha=0.04)


def _layouts() -> Iterator[Case]:
    data = _sample()
    yield Case("one_task_mode", _sample((4, 5)).problem(), "mode:0", alpha=0.05)
    yield Case("three_task_modes", _sample((3, 2, 2, 2)).problem(), "scaled_latent", alpha=0.05)
    yield Case("mode_of_length_1", _sample((4, 1, 3)).problem(), "overlapped", alpha=0.03)
    crowded = replace(data, tasks=np.where(data.tasks[:, :1] == 2, 0, data.tasks))
    yield Case("tasks_with_no_rows", crowded.problem(), "overlapped", alpha=0.02)
    yield Case("weighted_by_task", crowded.problem(weighting="tasks"), "scaled_latent", alpha=0.05)
    yield Case("sample_weights", data.problem(sample_weight=np.arange(48) % 4), "latent", alpha=0.04)
    shifted = replace(data, y=data.y + 100)
    yield Case("intercept", shifted.problem(intercept=True), "scaled_latent", alpha=0.05)
    effects = [Effect((), 0.1, range(4)), Effect((1,), 0.05), Effect((2,), 0.5, [0, 3])]
    yield Case("effects", shifted.problem(intercept=True, effects=effects), "scaled_latent", alpha=0.05)


def _awkward_data() -> Iterator[Case]:
    data = _sample()
    yield Case("huge_targets", replace(data, y=data.y * 1e6).problem(), "scaled_latent", alpha=5e4)
    yield Case("tiny_targets", replace(data, y=data.y * 1e-6).problem(), "overlapped", alpha=2e-8)
    uneven = replace(data, x=data.x * [1e-3, 1, 30, 1e3])
    yield Case("uneven_features", uneven.problem(), "scaled_latent", alpha=0.05)
    yield Case("zero_targets", replace(data, y=0 * data.y).problem(), "latent", alpha=0.04)
    yield Case("more_features_than_rows", _sample((7, 2, 2), 6).problem(), "scaled_latent", alpha=0.02)
    yield Case("duplicate_columns", replace(data, x=data.x[:, [0, 1, 1, 3]]).problem(), "latent", alpha=0.02)


def _extremes() -> Iterator[Case]:
    problem = _sample().problem()
    yield Case("alpha_above_max", problem, "scaled_latent", alpha=2.0)
    yield Case("radius_zero", problem, "overlapped", radius=0.0)
    yield Case("radius_far_too_large", problem, "latent", radius=4000.0)
    yield Case("exact_fit_allowed", _sample((7, 2, 2), 6).problem(), "overlapped", radius=100.0)


def _completion() -> Iterator[Case]:
    rng = np.random.default_rng(1)
    for kind, shape, norm in (("matrix", (6, 5), "mode:0"), ("tensor", (4, 3, 2), "overlapped")):
        full = 3 * make_tensor(shape, [2] * len(shape), seed=rng) + 0.3 * rng.standard_normal(shape)
        partial = np.where(rng.random(shape) < 0.3, np.nan, full)
        alpha = 0.05 / len(shape)
        yield Case(f"{kind}_denoising", Problem.from_tensor(full), norm, alpha)
        yield Case(f"{kind}_completion", Problem.from_tensor(partial), norm, alpha)
        ratings = np.clip(partial + 1, 0, None).round()
        yield Case(f"{kind}_observed_zeros", Problem.from_tensor(ratings), norm, alpha)
    indices, values = rng.integers((4, 3, 2), size=(30, 3)), rng.standard_normal(30)
    yield Case("repeated_entries", Problem.from_entries(indices, values, (4, 3, 2)), "scaled_latent", 0.05)


def _losses() -> Iterator[Case]:
    data = _sample()
    outliers = replace(data, y=data.y + 20 * (np.arange(48) % 12 == 0))
    yield Case("absolute", outliers.problem(loss="absolute", intercept=True), "scaled_latent", alpha=0.05)
    yield Case("huber", outliers.problem(loss=Huber(0.5)), "overlapped", alpha=0.01)
    problem = outliers.problem(loss=Quantile(0.8), intercept=True)
    yield Case("quantile", problem, "scaled_latent", alpha=0.02)
    labels = np.sign(data.y)
    separable = np.sign(data.x[:, 0])
    by_task = np.where(data.tasks[:, 0] == 0, 1, labels)
    for loss in ("logistic", "hinge"):
        yield Case(loss, replace(data, y=labels).problem(loss=loss), "scaled_latent", alpha=0.03)
        yield Case(f"{loss}_separable", replace(data, y=separable).problem(loss=loss), "latent", alpha=1e-3)
        problem = replace(data, y=by_task).problem(loss=loss, intercept=True)
        yield Case(f"{loss}_one_class_tasks", problem, "overlapped", radius=5.0)
        problem = replace(data, y=np.ones(48)).problem(loss=loss, intercept=True)
        yield Case(f"{loss}_one_class", problem, "scaled_latent", alpha=0.03)


def _counts() -> Iterator[Case]:
    """The Poisson loss, offsets, and columns that only effects use."""
    data, rng = _sample(), np.random.default_rng(2)
    exposure, bases = rng.uniform(0.2, 5, 48), np.cos(data.x[:, :1] * [1, 2])
    counts = np.floor(2 * np.exp(data.y))
    options: ProblemOptions = {"loss": "poisson", "intercept": True}
    yield Case("poisson", replace(data, y=counts).problem(loss="poisson"), "scaled_latent", alpha=0.1)
    exposed = replace(data, y=rng.poisson(exposure * (counts + 0.5)).astype(float))
    problem = exposed.problem(**options | {"offset": np.log(exposure)})
    yield Case("poisson_exposure", problem, "overlapped", alpha=0.1)
    amounts = replace(data, y=1e4 * counts * rng.exponential(size=48))
    yield Case("poisson_huge_amounts", amounts.problem(**options), "latent", radius=1.0)
    empty = replace(data, y=counts * (data.tasks[:, 0] > 0))
    problem = empty.problem(**options | {"effects": [Effect((1,), 0.01)]})
    yield Case("poisson_tasks_of_zeros", problem, "scaled_latent", alpha=0.05)
    yield Case("poisson_only_zeros", replace(data, y=0 * counts).problem(**options), "latent", alpha=0.05)
    problem = replace(data, y=np.sign(data.y)).problem(loss="logistic", offset=exposure - 2)
    yield Case("offset", problem, "scaled_latent", alpha=0.03)
    effects = [Effect((), 0.01, [1, 4, 5]), Effect((1,), 0.1, [5]), Effect((2,), 0.1)]
    problem = replace(data, y=data.y + bases.sum(axis=1)).problem(bases=bases, effects=effects)
    yield Case("bases", problem, "scaled_latent", alpha=0.05)
