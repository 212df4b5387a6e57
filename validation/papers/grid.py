"""Seeded random problems, small enough for the reference, over every combination that the solvers take."""

import itertools
from collections.abc import Iterator

import numpy as np

from convexmtl import Effect, Huber, Latent, Overlapped, Problem
from convexmtl.audit import Case
from convexmtl.core.losses import LOSSES
from convexmtl.datasets import make_tensor

NORMS = ("overlapped", "latent", "scaled_latent", "mode", "ridge", "own overlapped", "own latent")
FORMS = ("penalised", "constrained")
JOBS = ("regression", "completion", "denoising")


def grid(seed: int = 0) -> Iterator[tuple[str, str, str, Case]]:
    """The loss, norm and form, and one random case for each job, for each of their combinations."""
    for number, (loss, norm, form, job) in enumerate(itertools.product(LOSSES, NORMS, FORMS, JOBS)):
        yield loss, norm, form, random_case(loss, norm, form, job, np.random.default_rng([seed, number]))


def random_case(loss: str, norm: str, form: str, job: str, rng: np.random.Generator) -> Case:
    """The shape, weighting, sample weights, intercept, effects and strength of the norm are drawn."""
    n_modes = rng.choice([2, 3, 3, 4])
    shape = tuple(rng.integers(2, {2: 7, 3: 5, 4: 3}[n_modes], size=n_modes).tolist())
    weights = make_tensor(shape, np.minimum(shape, 2), seed=rng)
    weights /= np.sqrt(np.mean(weights**2))
    if job == "regression":
        task_shape = shape[1:]
        tasks = rng.integers(task_shape, size=(rng.integers(6, 50), n_modes - 1))
        x = rng.standard_normal((len(tasks), shape[0]))
        signal = np.einsum("nd,dn->n", x, weights[:, *tasks.T])
    else:
        task_shape, x = shape, None
        tasks = rng.permutation(np.argwhere(np.ones(shape)))
        tasks = tasks if job == "denoising" else tasks[: 1 + 2 * len(tasks) // 3]
        signal = weights[*tasks.T]
    y = signal + 0.5 + 0.5 * rng.standard_normal(len(tasks))
    problem = Problem(
        x,
        LOSSES[loss].targets(y),
        tasks,
        task_shape,
        loss=Huber(rng.choice([0.3, 1.0])) if loss == "huber" else loss,
        weighting=rng.choice(["samples", "tasks"]),
        sample_weight=rng.uniform(0.1, 2, len(y)) if rng.random() < 0.3 else None,
        intercept=rng.random() < 0.5,
        effects=_effects(shape, x is not None, rng) if rng.random() < 0.4 else (),
    )
    own = {int(k): rng.uniform(0.3, 1.5) for k in rng.choice(n_modes, 2, replace=False)}
    named = {
        "mode": f"mode:{rng.integers(n_modes)}",
        "own overlapped": Overlapped(own),
        "own latent": Latent(own),
    }
    strength = 10 ** rng.uniform(-1.5, 0) / np.linalg.norm(weights)
    level = {"alpha": strength / 2} if form == "penalised" else {"radius": 0.2 / strength}
    return Case(f"{loss}-{norm}-{form}-{job}", problem, named.get(norm, norm), **level)


def _effects(shape: tuple[int, ...], features: bool, rng: np.random.Generator) -> list[Effect]:
    ridges, last = 10 ** rng.uniform(-2, 0, 3), len(shape) - 1
    offset = Effect((last,), ridges[0])
    if not features:
        return [offset, Effect((0,), ridges[1])]
    return [offset, Effect((), ridges[1], range(shape[0])), Effect((1,), ridges[2], [1])]
