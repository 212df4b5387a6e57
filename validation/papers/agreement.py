"""The fast solvers against the reference, over every loss, norm and form."""

from functools import partial

import numpy as np
import pandas as pd

from convexmtl import fast, reference
from validation.benchmarks.harness import duration, table, timed, versions
from validation.papers.claims import Claim
from validation.papers.grid import grid
from validation.papers.run import Run, Section


def measure(run: Run) -> pd.DataFrame:
    """One problem at a time, since this part reports times."""
    records = []
    for seed in range(run.either(2, 1)):
        for loss, norm, form, case in list(grid(seed))[:: run.either(1, 11)]:
            problem, arguments = case.problem, {"norm": case.norm, "alpha": case.alpha, "radius": case.radius}
            ours, our_time = timed(partial(fast.solve, problem, **arguments))
            exact, exact_time = timed(partial(reference.solve, problem, **arguments))
            z, exact_z = (fit.predict(problem.x, problem.tasks) for fit in (ours, exact))
            # The gap's own denominator, with 1 for F₀: these targets are of unit size.
            scale = max(ours.objective, exact.objective, 1e-6)
            records.append(
                {
                    "loss": loss,
                    "norm": norm,
                    "form": form,
                    "objective": abs(ours.objective - exact.objective) / scale,
                    "crossing": max(ours.lower_bound - exact.objective, exact.lower_bound - ours.objective)
                    / scale,
                    "gap": reference.certify(problem, ours).gap,
                    "predictions": np.sqrt(problem.row_weights @ (z - exact_z) ** 2),
                    "fast": our_time,
                    "reference": exact_time,
                }
            )
    return pd.DataFrame(records)


def report(records: pd.DataFrame) -> Section:
    worst = records.max()
    checks = [
        (
            f"The objectives agree on all {len(records)} problems",
            "largest relative difference",
            worst.objective,
            1e-6,
        ),
        (
            "No lower bound is above the other side's objective",
            "largest relative excess",
            worst.crossing,
            1e-10,
        ),
        ("`reference.certify` confirms every fast answer", "largest gap", worst.gap, 1.001e-6),
    ]
    claims = [
        Claim(said, f"{what} {value:.1e}", f"{limit:.0e}", value <= limit)
        for said, what, value, limit in checks
    ]
    rows = [
        [
            name,
            f"{group.objective.max():.1e}",
            f"{group.predictions.median():.1e}",
            f"{group.predictions.max():.1e}",
            duration(group.fast.median()),
            duration(group.reference.median()),
        ]
        for column in ("loss", "norm", "form")
        for name, group in records.groupby(column, sort=False)
    ]
    header = ["", "objective, largest", "predictions, median", "predictions, largest", "fast", "reference"]
    return Section(claims, details=f"{table(header, rows)}\n\n{versions('cvxpy', 'scs', 'clarabel')}")
