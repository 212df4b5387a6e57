"""Completion at scale against softImpute and TensorLy, and the cost of each loss."""

import math
import subprocess
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from convexmtl import ConvergenceWarning, Overlapped, Problem, fast
from convexmtl.core.arrays import Floats, Ints, Shape
from validation import data
from validation.benchmarks import harness
from validation.benchmarks.cases import NORMS, SHARES
from validation.benchmarks.harness import duration, publish, table, timed

HELD_OUT = 100_000
# shape, rank of the first mode, entries, norm, alpha / alpha_max
LARGE = [
    ((10_000, 2_000), 10, 1_000_000, "mode:0", 0.1),
    ((100_000, 20_000), 10, 10_000_000, "mode:0", 0.1),
    ((10_000, 2_000), 10, 1_000_000, "mode:0", 0.15),
    ((100_000, 20_000), 10, 10_000_000, "mode:0", 0.15),
    ((5_000, 2_000, 20), 5, 2_000_000, "scaled_latent", 0.1),
]


def rmse(errors: Floats) -> float:
    return math.sqrt(np.mean(errors**2))


def matrix_gap(fitted: Floats, indices: Ints, y: Floats, penalty: float) -> float:
    """The relative gap of ½ Σ residual² + penalty ‖W‖_tr, at the rescaled residual as dual point."""
    residual, spread = y - fitted[*indices.T], np.zeros_like(fitted)
    spread[*indices.T] = residual
    theta = residual * min(1, penalty / np.linalg.norm(spread, 2))
    return float(
        1 - theta @ (y - theta / 2) / (residual @ residual / 2 + penalty * np.linalg.norm(fitted, "nuc"))
    )


def soft_impute(indices: Ints, y: Floats, penalty: float, rank: int) -> tuple[float, float, float]:
    """The loosest threshold, in half decades, at which softImpute reaches gap 1e-4; that gap; and its time."""
    script = Path(__file__).with_name("soft_impute.R")
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"row": indices[:, 0], "column": indices[:, 1], "value": y}).to_csv(
            f"{folder}/entries.csv"
        )
        for threshold in 10 ** np.arange(-6, -14, -0.5):
            command = ["Rscript", script, folder, str(penalty), str(rank), str(threshold)]
            seconds = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
            fitted = np.fromfile(f"{folder}/fitted.bin").reshape(indices.max(axis=0) + 1)
            if (gap := matrix_gap(fitted, indices, y, penalty)) <= 1e-4:
                break
    return threshold, gap, seconds


def movielens(folder: Path) -> str:
    train, test = data.movielens(folder, "base"), data.movielens(folder, "test")
    indices, mean = train[["user", "film"]].to_numpy() - 1, train["rating"].mean()
    y, lines = train["rating"].to_numpy() - mean, []
    for penalty in (30, 15):
        solution, quick = timed(
            lambda penalty=penalty: fast.solve(
                Problem.from_entries(indices, y, (943, 1682)), "mode:0", alpha=penalty / len(y), tol=1e-4
            ),
            5,
        )
        assert matrix_gap(solution.weights, indices, y, penalty) <= 1e-4
        rank = solution.ranks[0]
        threshold, gap, slow = soft_impute(indices, y, penalty, rank + 5)
        error = rmse(
            solution.entries(test[["user", "film"]].to_numpy() - 1) + mean - test["rating"].to_numpy()
        )
        peer = f"{duration(slow)} (threshold {threshold:.0e}, gap {gap:.0e})"
        lines.append([penalty, rank, f"{error:.4f}", peer, duration(quick), f"{slow / quick:.1f}×"])
    return table(["MovieLens λ", "rank", "test RMSE", "softImpute", "fast", "speed-up (goal 20×)"], lines)


def _large(shape: Shape, rank: int, count: int, norm: str, share: float, limit: float) -> list[str]:
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((side, rank)) for side in (shape[0], math.prod(shape[1:])))
    flat = rng.choice(math.prod(shape), count + HELD_OUT, replace=False)
    y = 0.3 * rng.standard_normal(len(flat))
    for a, b in zip(left.T, right.T, strict=True):
        y += a[flat // len(b)] * b[flat % len(b)] / math.sqrt(rank)
    indices = np.column_stack(np.unravel_index(flat, shape))
    fast.solve(
        Problem.from_entries(indices[:999] % 9, y[:999], [9] * len(shape)),
        alpha=0.01,
        tol=1e-3,
        method="factored",
    )
    problem, making = timed(partial(Problem.from_entries, indices[:count], y[:count], shape))
    indices, y, flat = indices[count:].copy(), y[count:].copy(), None
    top, finding = timed(partial(fast.alpha_max, problem, norm))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the gap is reported
        solution, solving = timed(
            partial(fast.solve, problem, norm, alpha=share * top, tol=1e-3, max_seconds=limit)
        )
    ranks = " + ".join(str(len(part.singular_values)) for part in solution.parts)
    error = rmse(solution.entries(indices) - y)
    return [ranks, f"{solution.gap:.1e}", f"{error:.3f}", duration(making + finding + solving)]


def large(limit: float) -> str:
    lines = []
    for shape, rank, count, norm, share in LARGE:
        figures, peak = harness.isolated(_large, shape, rank, count, norm, share, limit)
        lines.append(
            [
                " × ".join(f"{side:,}" for side in shape),
                f"{count:,}",
                share,
                *figures,
                f"{peak / 1000:.2f} GB",
            ]
        )
    return table(
        ["generated", "entries", "alpha", "rank found", "gap", "held-out RMSE", "time", "peak memory"], lines
    )


def _inpaint(holed: Floats, norm: str | Overlapped) -> Floats:
    """An image has next to no noise, so alpha is small."""
    problem = Problem.from_tensor(holed)
    return fast.solve(problem, norm, alpha=3e-4 * fast.alpha_max(problem, "latent"), tol=1e-2).weights


def astronaut() -> str:
    from skimage.data import astronaut
    from tensorly.decomposition import robust_pca

    image = astronaut() / 255
    seen = np.random.default_rng(0).random(image.shape) >= 0.7
    holed = np.where(seen, image, np.nan)
    runs = {
        "TensorLy `robust_pca`": timed(lambda: robust_pca(image * seen, mask=seen, verbose=0)[0]),
        "overlapped": timed(partial(_inpaint, holed, "overlapped")),
        "overlapped, rows and columns only": timed(partial(_inpaint, holed, Overlapped({0: 1, 1: 1}))),
    }
    slow = next(iter(runs.values()))[1]
    lines = [
        [name, f"{rmse((result - image)[~seen]):.4f}", duration(seconds), f"{slow / seconds:.1f}×"]
        for name, (result, seconds) in runs.items()
    ]
    return table(["astronaut, 70 % missing", "held-out RMSE", "time", "speed-up (goal 3×)"], lines)


def _seconds(rows: data.Rows, loss: str, norm: str, share: float, tol: float) -> float:
    options = {"loss": loss, "intercept": True}
    alpha = share * fast.alpha_max(rows.problem(**options), norm, tol=1e-3)
    return timed(lambda: fast.solve(rows.problem(**options), norm, alpha=alpha, tol=tol), 3)[1]


def losses(folder: Path) -> str:
    marks = data.school(folder)
    scores = marks.standardised()
    labels = replace(scores, y=np.where(scores.y > np.median(scores.y), 1.0, -1.0))
    others = {
        "logistic (goal 5×)": (labels, "logistic", 1e-6),
        "Poisson (3×)": (replace(scores, y=marks.y), "poisson", 1e-6),
        "hinge (10×)": (labels, "hinge", 1e-4),
        "absolute (10×)": (scores, "absolute", 1e-4),
    }
    lines = []
    for norm, share in product(NORMS, SHARES):
        squared = _seconds(scores, "squared", norm, share, 1e-6)
        ratios = (_seconds(rows, loss, norm, share, tol) / squared for rows, loss, tol in others.values())
        lines.append([norm, share, duration(squared), *(f"{ratio:.1f}×" for ratio in ratios)])
    return table(["School, all rows", "alpha", "squared", *others], lines)


def main() -> None:
    parser = harness.parser(__doc__)
    parts = ["soft-impute", "large", "astronaut", "losses"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--limit", type=float, default=120, help="the seconds after which a large solve stops"
    )
    options = parser.parse_args()
    jobs = [
        partial(movielens, options.data),
        partial(large, options.limit),
        astronaut,
        partial(losses, options.data),
    ]
    for name, job in zip(parts, jobs, strict=True):
        if name in options.parts:
            publish(name, job(), write=options.write)


if __name__ == "__main__":
    main()
