"""Table 1: the error of denoising against the predicted rate."""

import numpy as np
import pandas as pd

from convexmtl import Problem, theory
from convexmtl.core.arrays import Shape, describe
from validation.benchmarks.harness import table
from validation.papers import drawing
from validation.papers.claims import Claim, one_constant, spoken
from validation.papers.run import Run, Section, oracle_error, unit_tensor

NOISE = 0.1
SETTINGS = [
    ((10, 10, 10), (1, 1, 1)),
    ((10, 10, 10), (3, 6, 8)),
    ((40, 3, 10), (3, 3, 8)),
    ((10, 10, 10), (3, 3, 3)),
    ((20, 20, 20), (2, 2, 2)),
    ((20, 20, 20), (8, 8, 8)),
    ((20, 20, 20), (2, 15, 15)),
    ((30, 30, 30), (2, 2, 2)),
    ((50, 50, 4), (4, 4, 4)),
    ((60, 20, 5), (5, 20, 5)),
    ((100, 10, 10), (8, 8, 8)),
    ((200, 20, 2), (4, 8, 2)),
]


def measure(run: Run) -> pd.DataFrame:
    return run.gather(_trial, run.either(SETTINGS, SETTINGS[:3]), range(run.either(5, 1)))


def _trial(setting: tuple[Shape, Shape], repeat: int) -> list[dict]:
    shape, ranks = setting
    rng = np.random.default_rng([repeat, *shape, *ranks])
    truth = unit_tensor(shape, ranks, rng)
    problem = Problem.from_tensor(truth + NOISE * rng.standard_normal(shape))
    return [
        {
            "setting": f"{describe(shape)}, ranks {ranks}",
            "uneven": len(set(shape)) > 1,
            "norm": norm,
            "predicted": rate,
            "measured": oracle_error(problem, norm, truth, step=2**0.5) / NOISE**2,
        }
        for norm, rate in theory.denoising_rate(shape, ranks).items()
    ]


def report(records: pd.DataFrame) -> Section:
    means = records.groupby(["setting", "norm"], sort=False).mean().reset_index()
    claims = [
        one_constant(f"The {spoken(norm)} error is of the order of its rate", rows.predicted, rows.measured)
        for norm, rows in means.groupby("norm", sort=False)
    ]
    uneven = means[means.uneven == 1].pivot(index="setting", columns="norm", values="measured")
    ratios = uneven.scaled_latent / uneven.latent
    told = f"its error is {ratios.min():.2f} to {ratios.max():.2f} of the latent norm's"
    claims.append(
        Claim("On uneven shapes, scaling improves the latent norm", told, "all below 1", ratios.max() < 1)
    )

    figure, panels = drawing.panels(1, width=6)
    drawing.against_prediction(panels[0], means)
    panels[0].set(xlabel="predicted rate", ylabel="error per entry / noise variance")
    rows = [
        [setting, *(f"{row.measured:.3f} ({row.predicted:.3f})" for row in group.itertuples())]
        for setting, group in means.groupby("setting", sort=False)
    ]
    details = table(["measured (predicted)", *map(spoken, theory.NORMS)], rows)
    return Section(claims, drawing.finish(figure), details)
