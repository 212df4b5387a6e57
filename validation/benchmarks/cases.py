"""The problems on which the trace-norm solvers are timed."""

import math
from pathlib import Path

import numpy as np

from convexmtl import datasets
from convexmtl.core.arrays import Floats, Shape, unfold
from validation import data
from validation.data import Rows

NORMS = ("overlapped", "latent", "scaled_latent")
SHARES = (0.2, 0.03)


def generated(shape: Shape, n_rows: int, seed: int = 0) -> Rows:
    """Ranks of a quarter of each side, noise of a third of the signal, and rows dealt evenly to the tasks."""
    rng = np.random.default_rng(seed)
    weights = datasets.make_tensor(shape, [(size + 2) // 4 or 1 for size in shape], seed=rng)
    weights /= np.sqrt((weights**2).sum(axis=0).mean())
    flat = np.resize(rng.permutation(weights[0].size), n_rows)
    tasks = np.column_stack(np.unravel_index(flat, shape[1:]))
    sample = datasets.draw_rows(weights, tasks, noise=1 / 3, seed=rng)
    return Rows(sample.x, sample.y, sample.tasks, shape[1:])


def speed_cases(folder: Path, seed: int = 0) -> dict[str, Rows]:
    return {
        "10×10×10": generated((10, 10, 10), 2_000, seed),
        "30×40×20": generated((30, 40, 20), 16_000, seed),
        "64×300×20": generated((64, 300, 20), 60_000, seed),
        "School": data.school(folder).standardised().sample(4_000, seed),
        "Restaurant": data.restaurant(folder).standardised().sample(2_000, seed),
    }


def drawn(rng: np.random.Generator) -> tuple[Rows, str, float]:
    """Rows, a norm and a share of `alpha_scale` that nobody has chosen. Every range is uniform in the logarithm."""

    def between(low: float, high: float, size: int | None = None) -> Floats:
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    weights, n_modes = between(1_000, 50_000), rng.integers(2, 5)
    features = min(between(4, 60), weights / 3 ** (n_modes - 1))
    sides = (weights / features / 3 ** (n_modes - 1)) ** rng.dirichlet(np.ones(n_modes - 1))
    shape = tuple(round(side) for side in (features, *(3 * sides)))
    rows = generated(shape, round(math.prod(shape) * between(0.25, 2.5)), rng.integers(2**31))
    return rows, str(rng.choice(NORMS)), float(between(0.02, 0.5))


def alpha_scale(rows: Rows, norm: str) -> float:
    """alpha_max for the latent norms; for overlapped 1 / Σ_k (1 / σ_k), σ_k the top singular values at W = 0."""
    gradient = np.zeros((*rows.task_shape, rows.x.shape[1]))
    np.add.at(gradient, tuple(rows.tasks.T), rows.x * rows.y[:, None] / len(rows.y))
    tops = np.array([np.linalg.norm(unfold(gradient, mode), 2) for mode in range(gradient.ndim)])
    if norm == "overlapped":
        return float(1 / (1 / tops).sum())
    return float((tops * np.sqrt(gradient.shape) if norm == "scaled_latent" else tops).max())
