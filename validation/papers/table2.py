"""Table 2: the samples needed to reach a fixed error, against the predicted complexity."""

import math

import numpy as np
import pandas as pd

from convexmtl import Problem, theory
from convexmtl.core.arrays import describe
from validation.benchmarks.harness import table
from validation.papers import drawing
from validation.papers.claims import Claim, spoken
from validation.papers.run import Run, Section, oracle_error, unit_tensor

NOISE, TARGET = 0.3, 0.2
SETTINGS = {  # the shapes, and their ranks
    "matrix completion": ([(1, 12, 12), (1, 24, 24), (1, 48, 48)], (1, 2, 2)),
    "matrix multitask": ([(12, 12, 1), (24, 24, 1), (48, 48, 1)], (2, 2, 1)),
    "homogeneous": ([(6, 6, 6), (10, 10, 10), (16, 16, 16)], (2, 3, 4)),
    "heterogeneous": ([(10, 2, 10), (20, 2, 20), (40, 2, 40)], (2, 2, 4)),
    "tensor completion": ([(10, 3, 8), (20, 3, 16), (40, 3, 32)], (3, 3, 3)),
}


def measure(run: Run) -> pd.DataFrame:
    return run.gather(_trial, SETTINGS, range(run.either(3, 2)), range(run.either(3, 1)), [run.either(7, 3)])


def _trial(setting: str, size: int, repeat: int, halvings: int) -> list[dict]:
    shapes, ranks = SETTINGS[setting]
    # One seed draws the same core for every shape, so that only the dimensions grow.
    shape, rng = shapes[size], np.random.default_rng(repeat)
    truth, most = unit_tensor(shape, ranks, rng), 8 * math.prod(shape)
    indices = rng.integers(shape, size=(most, 3))
    x = rng.standard_normal((most, shape[0])) / math.sqrt(shape[0])  # so that κ = 1, as in completion
    signal = (
        truth[*indices.T] if "completion" in setting else np.einsum("nd,dn->n", x, truth[:, *indices.T[1:]])
    )
    y = signal + NOISE * rng.standard_normal(most)

    def first(n: int) -> Problem:
        if "completion" in setting:
            return Problem.from_entries(indices[:n], y[:n], shape)
        return Problem(x[:n], y[:n], indices[:n, 1:], shape[1:])

    records = []
    for norm, complexity in theory.sample_complexity(shape, ranks).items():
        low, high = most / 128, most
        for _ in range(halvings):
            middle = math.sqrt(low * high)
            reached = oracle_error(first(round(middle)), norm, truth, step=2) <= TARGET
            low, high = (low, middle) if reached else (middle, high)
        found = {"predicted": complexity, "measured": math.sqrt(low * high)}
        records.append({"setting": setting, "shape": describe(shape), "norm": norm, **found})
    return records


def report(records: pd.DataFrame) -> Section:
    means = records.groupby(["setting", "shape", "norm"], sort=False).mean().reset_index()
    figure, panels = drawing.panels(len(SETTINGS), width=12, shared=True)
    claims = []
    for axes, (setting, rows) in zip(panels, means.groupby("setting", sort=False), strict=True):
        drawing.against_prediction(axes, rows, joined=True)
        axes.set(title=setting, xlabel="predicted complexity")
        claims += _claims(setting, rows)
    panels[0].set(ylabel="samples needed")
    rows = [
        [
            setting,
            shape,
            SETTINGS[setting][1],
            *(f"{r.measured:,.0f} ({r.predicted:,.0f})" for r in group.itertuples()),
        ]
        for (setting, shape), group in means.groupby(["setting", "shape"], sort=False)
    ]
    details = table(["measured (predicted)", "shape", "ranks", *map(spoken, theory.NORMS)], rows)
    return Section(claims, drawing.finish(figure), details)


def _claims(setting: str, rows: pd.DataFrame) -> list[Claim]:
    by_norm = rows.groupby("norm", sort=False)[["measured", "predicted"]]
    growth, largest = by_norm.last() / by_norm.first(), by_norm.last().measured
    told = "; ".join(f"{spoken(r.Index)} {r.measured:.1f}× ({r.predicted:.1f}×)" for r in growth.itertuples())
    holds = (growth.measured <= 1.25 * growth.predicted).all()
    claims = [Claim(f"{setting.capitalize()}: samples grow no faster than predicted", told, "25 %", holds)]
    if setting != "homogeneous":  # there the two latent norms are one
        ratio = largest.scaled_latent / largest.latent
        said = f"{setting.capitalize()}: scaled latent needs fewer samples than latent"
        claims.append(Claim(said, f"{ratio:.2f} as many, at the largest shape", "at most 0.9", ratio <= 0.9))
    return claims
