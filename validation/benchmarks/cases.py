"""The problems on which the trace-norm solvers are timed."""

from pathlib import Path

import numpy as np

from convexmtl import datasets
from convexmtl.core.arrays import Shape, unfold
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


def alpha_scale(rows: Rows, norm: str) -> float:
    """alpha_max for the latent norms; for overlapped 1 / Σ_k (1 / σ_k), σ_k the top singular values at W = 0."""
    gradient = np.zeros((*rows.task_shape, rows.x.shape[1]))
    np.add.at(gradient, tuple(rows.tasks.T), rows.x * rows.y[:, None] / len(rows.y))
    tops = np.array([np.linalg.norm(unfold(gradient, mode), 2) for mode in range(gradient.ndim)])
    if norm == "overlapped":
        return float(1 / (1 / tops).sum())
    return float((tops * np.sqrt(gradient.shape) if norm == "scaled_latent" else tops).max())
