"""Figure 1: the three synthetic experiments."""

import numpy as np
import pandas as pd

from convexmtl import Problem, fast
from convexmtl.core.arrays import describe
from convexmtl.datasets import make_regression
from validation.papers import drawing
from validation.papers.claims import Claim, Contest
from validation.papers.run import TOLERANCE, Run, Section, alphas_for, least, squared_error, walk

NOISE = 0.1
PANELS = {"a": ((10, 10, 10), (3, 3, 3)), "b": ((10, 10, 10), (3, 6, 8)), "c": ((10, 3, 10), (3, 3, 8))}
MODES = ["mode:0", "mode:1", "mode:2"]


def measure(run: Run) -> pd.DataFrame:
    return run.gather(_trial, PANELS, run.either(range(10, 101, 10), [40]), range(run.either(10, 2)))


def _trial(panel: str, rows_per_task: int, repeat: int) -> list[dict]:
    # One seed draws the same W for every sample size, so a repeat is one whole learning curve.
    data = make_regression(*PANELS[panel], rows_per_task=rows_per_task, noise=NOISE, seed=repeat)
    problem = data.problem(weighting="tasks")
    halves = [Problem(data.x[k::2], data.y[k::2], data.tasks[k::2], problem.task_shape) for k in (0, 1)]

    def held_out_error(fits: tuple) -> float:
        pairs = zip(fits, reversed(halves), strict=True)
        return sum(squared_error(fit, other.x, other.tasks, other.y) for fit, other in pairs)

    records = []
    for norm in drawing.STYLES:
        # The paper's λ spans three decades. Ridge, which has no alpha_max to start from, gets more.
        alphas = alphas_for(problem, norm, step=2**0.5)[: None if norm == "ridge" else 20]
        paths = (walk(half, norm, alphas) for half in halves)
        (chosen, _), _ = least(zip(*paths, strict=True), held_out_error)
        weights = fast.solve(problem, norm, alpha=chosen.alpha, tol=TOLERANCE, start=chosen).weights
        # For standard normal x this is the test MSE exactly, less the noise variance.
        excess = np.sum((weights - data.weights) ** 2, axis=0).mean()
        records.append({"panel": panel, "m": rows_per_task, "repeat": repeat, "norm": norm, "excess": excess})
    return records


def report(records: pd.DataFrame) -> Section:
    figure, panels = drawing.panels(3)
    for axes, (panel, (shape, ranks)) in zip(panels, PANELS.items(), strict=True):
        drawing.curves(axes, records[records.panel == panel], "m", "excess")
        drawing.logarithmic(axes, "y")
        axes.set(title=f"({panel}) {describe(shape)}, ranks {ranks}", xlabel="samples per task")
    panels[0].set(ylabel="test MSE − noise variance")
    return Section(_claims(records), drawing.finish(figure))


def _claims(records: pd.DataFrame) -> list[Claim]:
    logs = records.assign(error=100 * np.log(records.excess)).pivot_table(
        "error", ["panel", "repeat"], "norm"
    )
    a, b, c = (Contest(logs.loc[panel], margin=10, unit="{:.1f} %") for panel in PANELS)
    return [
        a.beats("(a) Overlapped beats every single mode", ["overlapped"], MODES),
        a.beats("(a) The single modes beat both latent norms", MODES, ["latent", "scaled_latent"]),
        a.level("(a) Latent and scaled latent are level", "latent", ["scaled_latent"]),
        b.level("(b) Scaled latent is level with latent and mode 1", "scaled_latent", ["latent", "mode:0"]),
        b.no_worse("(b) Scaled latent is best", "scaled_latent"),
        b.beats("(b) The lower a mode's rank, the lower its error", *([mode] for mode in MODES)),
        b.beats("(b) Overlapped lies among the single modes", ["mode:0"], ["overlapped"], ["mode:2"]),
        c.level("(c) Scaled latent is level with mode 1", "scaled_latent", ["mode:0"]),
        c.beats("(c) Both beat overlapped", ["scaled_latent", "mode:0"], ["overlapped"]),
        c.beats("(c) Overlapped beats latent", ["overlapped"], ["latent"]),
        c.level("(c) Latent is level with mode 2", "latent", ["mode:1"]),
    ]
