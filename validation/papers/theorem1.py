"""Theorem 1: the expected dual norm against its three leading terms."""

import math

import numpy as np
import pandas as pd

from convexmtl import Problem, theory
from convexmtl.core.arrays import Shape, describe
from validation.papers import drawing
from validation.papers.claims import Claim, one_constant, spoken
from validation.papers.run import Run, Section

# Each meets the theorem's assumption, that no side is longer than the product of the other two.
SHAPES = [(5, 5, 5), (10, 3, 10), (10, 10, 10), (20, 20, 20), (30, 3, 30), (4, 10, 40), (50, 10, 10)]


def measure(run: Run) -> pd.DataFrame:
    return run.gather(
        _trial, run.either(SHAPES, SHAPES[:2]), run.either([2, 8, 32, 128], [2, 8]), range(run.either(3, 1))
    )


def _trial(shape: Shape, rows_per_task: int, repeat: int) -> list[dict]:
    rng = np.random.default_rng([repeat, rows_per_task, *shape])
    tasks = rng.permutation(np.argwhere(np.ones(shape[1:])))[: math.prod(shape[1:]) // 2]
    tasks = tasks.repeat(rows_per_task, axis=0)
    x = rng.standard_normal((len(tasks), shape[0]))
    x /= np.linalg.norm(x, axis=1, keepdims=True)  # so that κ = R = 1
    problem = Problem(x, np.zeros(len(x)), tasks, shape[1:], weighting="tasks")
    return [
        {
            "shape": describe(shape),
            "samples": len(x),
            "norm": norm,
            "predicted": rate,
            "measured": theory.expected_dual_norm(problem, norm, draws=3, seed=repeat).mean,
        }
        for norm, rate in theory.dual_norm_rate(shape, len(x)).items()
    ]


def report(records: pd.DataFrame) -> Section:
    means = records.groupby(["norm", "shape", "samples"], sort=False).mean().reset_index()
    claims = [
        one_constant(
            f"The {spoken(norm)} dual norm is of the order of its term", rows.predicted, rows.measured
        )
        for norm, rows in means.groupby("norm", sort=False)
    ]
    curves = means.groupby(["norm", "shape"])
    slopes = [np.polyfit(np.log(rows.samples), np.log(rows.measured), 1)[0] for _, rows in curves]
    told = f"exponents from {min(slopes):.2f} to {max(slopes):.2f}".replace("-", "−")
    holds = np.allclose(slopes, -0.5, rtol=0, atol=0.1)
    claims.append(Claim("Each falls as 1 / √(m\\|S\\|), at every shape", told, "−0.5 ± 0.1", holds))
    figure, panels = drawing.panels(1, width=6)
    drawing.against_prediction(panels[0], means)
    panels[0].set(xlabel="leading term", ylabel="expected dual norm / |S|")
    return Section(claims, drawing.finish(figure))
