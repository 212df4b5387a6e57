"""The slides' table: RMSE on split `ua` of MovieLens-100k."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from convexmtl import Effect, Problem, Solution, fast
from validation.benchmarks import gp
from validation.benchmarks.harness import duration, table, timed, versions
from validation.data import movielens
from validation.papers.claims import Claim
from validation.papers.run import TOLERANCE, Run, Section, alphas_for, least, squared_error, walk

FACTORISATIONS = ["matrix factorisation", "matrix factorisation with offsets"]
SLIDES = dict.fromkeys(FACTORISATIONS, (0.9345, "1 m 38 s")) | gp.SLIDES
SHAPE, N_VALIDATION = (943, 1682), 4530
OFFSET_PRIOR = 10  # an offset is shrunk as if by this many ratings at the mean
MARGIN = 0.005


def measure(run: Run) -> pd.DataFrame:
    """One fit at a time, since this part reports times. A quick run has the first row alone."""
    records = []
    for method in run.either(list(SLIDES), FACTORISATIONS[:1]):
        if method in FACTORISATIONS:
            rmse, seconds = timed(
                partial(_factorise, run.data, method.endswith("offsets"), run.either(None, 3))
            )
        else:
            _, rmse, seconds = gp.fit_movielens(run.data, method)
        records.append({"method": method, "rmse": rmse, "seconds": seconds})
    return pd.DataFrame(records)


def _factorise(folder: Path, offsets: bool, n_alphas: int | None) -> float:
    base, test = (movielens(folder, part).to_numpy() - [1, 1, 0] for part in ("base", "test"))
    validation, train = np.split(np.random.default_rng(0).permutation(base), [N_VALIDATION])

    def problem(rows: np.ndarray) -> Problem:
        effects = [Effect((mode,), OFFSET_PRIOR / len(rows)) for mode in (0, 1) if offsets]
        return Problem.from_entries(rows[:, :2], rows[:, 2], SHAPE, intercept=True, effects=effects)

    def rmse(rows: np.ndarray, fit: Solution) -> float:
        return squared_error(fit, None, rows[:, :2], rows[:, 2]) ** 0.5

    tuning = problem(train)
    path = walk(tuning, "mode:0", alphas_for(tuning, "mode:0", step=2**0.5)[:n_alphas])
    chosen, _ = least(path, partial(rmse, validation))
    return rmse(test, fast.solve(problem(base), "mode:0", alpha=chosen.alpha, tol=TOLERANCE, start=chosen))


def report(records: pd.DataFrame) -> Section:
    rmse = records.set_index("method").rmse
    claims = [
        Claim(
            f"{_spoken(method).capitalize()} reaches {SLIDES[method][0]}",
            f"{value:.4f}",
            f"at most +{MARGIN}",
            value <= SLIDES[method][0] + MARGIN,
        )
        for method, value in rmse.items()
    ]
    orders = [("self_measuring", "side"), ("product", "self_measuring")]
    for better, worse in orders + [("product", method) for method in FACTORISATIONS]:
        if better in rmse:
            said, difference = (
                f"{_spoken(better).capitalize()} beats {_spoken(worse)}",
                rmse[better] - rmse[worse],
            )
            claims.append(
                Claim(said, f"{difference:+.4f}".replace("-", "−"), "by 0.001", difference <= -0.001)
            )
    rows = [[_spoken(r.method), SLIDES[r.method][1], duration(r.seconds)] for r in records.itertuples()]
    times = table(["method", "the slides' time, in 2011", "ours, tuning included"], rows)
    return Section(claims, details=f"{times}\n\n{versions()}")


def _spoken(method: str) -> str:
    return method if method in FACTORISATIONS else f"the {method.replace('_', '-')} kernel"
