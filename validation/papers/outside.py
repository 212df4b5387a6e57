"""The audit at work on other people's solvers, and on solvers with a planted fault."""

import shutil
import subprocess
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

from convexmtl import Problem, audit
from convexmtl.core.arrays import Floats, fold, unfold
from validation.papers.claims import Claim
from validation.papers.run import Run, Section

MATRICES = ["matrix_completion", "matrix_observed_zeros"]
SOFT_IMPUTE = """
a <- as.numeric(commandArgs(TRUE)); set.seed(0)
x <- as.matrix(read.table(file("stdin"), na.strings = "nan"))
fit <- softImpute::softImpute(x, min(dim(x)) - 1, a[1], type = "svd", thresh = 1e-16, maxit = a[2])
write(t(fit$u %*% (fit$d * t(fit$v))), stdout())
"""


def pyproximal(steps: int, problem: Problem, norm: str, alpha: float, radius: None) -> Floats:
    import pylops
    from pyproximal import L2, Nuclear
    from pyproximal.optimization.primal import ProximalGradient

    size = np.prod(problem.shape)
    observe = pylops.Restriction(size, np.ravel_multi_index(problem.tasks.T, problem.shape))
    fit, penalty = L2(Op=observe, b=problem.y), Nuclear(problem.shape, alpha * len(problem.y))
    return ProximalGradient(fit, penalty, np.zeros(size), tau=1.0, niter=steps).reshape(problem.shape)


def soft_impute(steps: int, problem: Problem, norm: str, alpha: float, radius: None) -> Floats:
    matrix = np.full(problem.shape, np.nan)
    matrix[*problem.tasks.T] = problem.y
    command = [
        "Rscript",
        "-e",
        SOFT_IMPUTE.strip().replace("\n", "; "),
        str(alpha * len(problem.y)),
        str(steps),
    ]
    text = "\n".join(" ".join(map(str, row)) for row in matrix) + "\n"
    printed = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return np.array(printed.split(), dtype=float).reshape(problem.shape)


def proximal_gradient(fault: str | None, problem: Problem, norm: str, alpha: float, radius: None) -> Floats:
    """Singular-value thresholding for one mode, with the named fault planted."""
    mode, shape = int(norm.removeprefix("mode:")), problem.shape
    x = np.ones((len(problem.y), 1)) if problem.x is None else problem.x
    design = np.zeros((len(x), x.shape[1], *problem.task_shape))
    design[np.arange(len(x)), :, *problem.tasks.T] = x
    design = design.reshape(len(x), -1)
    omega = problem.row_weights * (problem.y != 0 if fault == "zeros" else 1)
    step, weights = 1 / np.linalg.norm(design.T * omega @ design, 2), np.zeros(shape)
    for _ in range(1000):
        moved = weights + step * (omega * (problem.y - design @ weights.ravel()) @ design).reshape(shape)
        matrix = unfold(moved, mode)
        if fault == "transposed":  # the same numbers, read with rows and columns exchanged
            matrix = matrix.reshape(matrix.shape[::-1])
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        weights = fold(left * np.maximum(values - step * alpha, 0) @ right, mode, shape)
    return weights


def measure(run: Run) -> pd.DataFrame:
    trials = [
        ("A plain proximal gradient", partial(proximal_gradient, None), [*MATRICES, "mode_1"], True),
        (
            "The same, with observed zeros treated as missing",
            partial(proximal_gradient, "zeros"),
            MATRICES[1:],
            False,
        ),
        (
            "The same, with a transposed unfolding",
            partial(proximal_gradient, "transposed"),
            ["mode_1"],
            False,
        ),
    ]
    for name, solver, installed in (
        ("PyProximal's proximal gradient", pyproximal, find_spec("pyproximal")),
        ("R softImpute", soft_impute, _has_soft_impute()),
    ):
        if installed:
            trials.append((f"{name}, run for up to 2,000 steps,", partial(solver, 2000), MATRICES, True))
            trials.append((f"{name}, stopped after 2 steps,", partial(solver, 2), MATRICES, False))
        else:
            print(f"{name} is not installed, and is left out")
    return pd.DataFrame(
        {
            "solver": name,
            "sound": sound,
            "status": outcome.status,
            "gap": outcome.verdict and outcome.verdict.gap,
        }
        for name, solver, cases, sound in trials
        for outcome in audit.run_suite(solver, names=cases, quiet=True).outcomes.values()
    )


def _has_soft_impute() -> bool:
    command = ["Rscript", "-e", "loadNamespace('softImpute')"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def report(records: pd.DataFrame) -> Section:
    claims = []
    for (name, sound), rows in records.groupby(["solver", "sound"], sort=False):
        # A crash also fails the suite, but shows nothing about the judge.
        holds = rows.gap.notna().all() and (rows.status == ("pass" if sound else "FAIL")).all()
        told = "gap " + ", ".join(f"{gap:.1e}" for gap in rows.gap)
        claims.append(Claim(f"{name} {'passes' if sound else 'fails'}", told, "1e-04", holds))
    return Section(claims)
