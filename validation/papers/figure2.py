"""Figure 2: the Restaurant and School data."""

from functools import partial

import numpy as np
import pandas as pd

from convexmtl import Solution
from validation import data
from validation.papers import drawing
from validation.papers.claims import Claim, Contest
from validation.papers.run import Run, Section, alphas_for, squared_error, walk

N_ALPHAS = 24


def measure(run: Run) -> pd.DataFrame:
    repeats = range(run.either(10, 2))
    restaurant = partial(_trial, "restaurant", data.restaurant(run.data), 250)
    school = partial(_trial, "school", data.school(run.data).standardised(), 1000)
    return pd.concat(
        [
            run.gather(restaurant, run.either(range(400, 2801, 400), [2800]), repeats),
            run.gather(school, run.either([1000, 2000, 4000, 6000, 8000, 10000, 12000], [4000]), repeats),
        ]
    )


def _trial(name: str, rows: data.Rows, n_validation: int, size: int, repeat: int) -> list[dict]:
    order = np.random.default_rng(repeat).permutation(len(rows.y))
    train, validation, test = (rows.take(part) for part in np.split(order, [size, size + n_validation]))
    problem = train.problem(weighting="tasks")

    def error(on: data.Rows, fit: Solution) -> float:
        return squared_error(fit, on.x, on.tasks, on.y)

    records = []
    for norm in drawing.STYLES:
        # The whole range, since Restaurant's validation error has a second minimum near alpha_max / 500.
        path = walk(problem, norm, alphas_for(problem, norm, step=2**0.5)[:N_ALPHAS])
        fit = min(path, key=partial(error, validation))
        mse = error(test, fit)
        scores = {"mse": mse, "explained": 100 * (1 - mse / test.y.var()), "ranks": str(fit.ranks)}
        records.append({"data": name, "size": size, "repeat": repeat, "norm": norm, **scores})
    return records


def report(records: pd.DataFrame) -> Section:
    restaurant, school = (records[records.data == name] for name in ("restaurant", "school"))
    figure, (left, right) = drawing.panels(2)
    drawing.curves(left, restaurant, "size", "mse")
    left.set(title="(a) Restaurant, 45 × 3 × 138", xlabel="training rows", ylabel="test MSE")
    drawing.curves(right, school, "size", "explained")
    right.set(title="(b) School, 24 × 139 × 3", xlabel="training rows", ylabel="explained variance, %")
    return Section([*_restaurant_claims(restaurant), *_school_claims(school)], drawing.finish(figure))


def _restaurant_claims(records: pd.DataFrame) -> list[Claim]:
    overall, largest = (
        Contest(rows.pivot_table("mse", "repeat", "norm"), margin=0.01, unit="{:.3f}")
        for rows in (records, records[records["size"] > 2400])
    )
    low, high = records.groupby(["norm", "size"]).mse.mean().agg(["min", "max"])
    ranks = records[records.norm == "overlapped"].ranks.value_counts(normalize=True)
    return [
        Claim(
            "(a) MSE lies between 0.35 and 0.7",
            f"{low:.3f} to {high:.3f}",
            "0.01",
            low >= 0.34 and high <= 0.71,
        ),
        overall.no_worse("(a) Scaled latent is best", "scaled_latent"),
        overall.level("(a) It is level with modes 2 and 3", "scaled_latent", ["mode:1", "mode:2"]),
        overall.level("(a) Mode 1 equals ridge", "mode:0", ["ridge"]),
        overall.beats("(a) Scaled latent beats latent", ["scaled_latent"], ["latent"]),
        largest.no_worse("(a) Latent catches up above 2,400 rows", "latent", ["scaled_latent"]),
        Claim(
            "(a) The overlapped ranks are typically (1, 3, 3)",
            ", ".join(f"{found} in {share:.0%} of fits" for found, share in ranks.head(3).items()),
            "the commonest",
            ranks.index[0] == "(1, 3, 3)",
        ),
    ]


def _school_claims(records: pd.DataFrame) -> list[Claim]:
    unexplained = 100 - records.pivot_table("explained", "repeat", "norm")
    contest = Contest(unexplained, margin=1, unit="{:.2f}")
    scaled = records[(records.norm == "scaled_latent") & (records["size"] == 4000)].explained
    return [
        contest.no_worse("(b) Scaled latent is best", "scaled_latent"),
        contest.level("(b) It is level with mode 2", "scaled_latent", ["mode:1"]),
        Claim(
            "(b) It passes 30 % near 4,000 rows",
            f"{scaled.mean():.1f} ± {scaled.sem():.1f} % at 4,000 rows",
            "at least 29 %",
            scaled.mean() >= 29,
        ),
        contest.level("(b) Latent is level with mode 3", "latent", ["mode:2"]),
        contest.no_worse("(b) Overlapped is level with mode 1, or better", "overlapped", ["mode:0"]),
        contest.beats("(b) Ridge is worst", unexplained.columns.drop("ridge"), ["ridge"]),
    ]
