"""The trace-norm solvers against textbook ADMM and CVXPY, at relative gap 1e-6 with set-up included."""

import importlib.util
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from convexmtl import Solution, fast
from convexmtl.core.arrays import describe
from convexmtl.core.norms import Latent
from convexmtl.core.tensors import Factored
from validation.benchmarks import harness
from validation.benchmarks.cases import NORMS, SHARES, alpha_scale, drawn, generated, speed_cases
from validation.benchmarks.harness import duration, publish, table, timed
from validation.data import Rows

FIRST_CALL = (
    "from convexmtl import datasets, fast; fast.solve(datasets.make_regression().problem(), alpha=0.01)"
)


def ours(rows: Rows, norm: str, **options: Any) -> Solution:
    solution = fast.solve(rows.problem(), norm, **options)
    assert solution.converged
    return solution


def theirs(textbook: ModuleType, rows: Rows, norm: str, alpha: float) -> tuple[float, int, float]:
    """The baseline's objective, iterations, and best time by its own clock, which leaves out its gap checks."""
    runs = []
    timed(
        lambda: runs.append(textbook.solve(rows.x, rows.y, rows.tasks, rows.task_shape, norm, alpha)), 5, 0.5
    )
    assert runs[0].gap <= 1e-6
    return runs[0].objective, runs[0].n_iter, min(run.seconds for run in runs)


def radius_of(solution: Solution) -> float:
    if not isinstance(solution.norm, Latent):
        return fast.norm_value(solution.weights, solution.norm)
    parts = [part for part in solution.parts if isinstance(part, Factored)]
    return sum(solution.norm.mode_weights[part.mode] * part.singular_values.sum() for part in parts)


def against_textbook(textbook: ModuleType, cases: dict[str, Rows]) -> str:
    lines, gains, costs = [], [], []
    for name, rows in cases.items():
        for norm in NORMS:
            for share in SHARES:
                alpha = share * alpha_scale(rows, norm)
                objective, n_iter, slow = theirs(textbook, rows, norm, alpha)
                solution, quick = timed(partial(ours, rows, norm, alpha=alpha), 5, 0.5)
                bounded, bound = timed(partial(ours, rows, norm, radius=radius_of(solution)), 5, 0.5)
                assert abs(objective - solution.objective) <= 2e-6 * objective
                gains.append(slow / quick)
                costs.append(bound / quick)
                times = f"{duration(slow)} ({n_iter})", f"{duration(quick)} ({solution.n_iter})"
                lines.append(
                    [name, norm, share, *times, f"{gains[-1]:.1f}×", f"{costs[-1]:.2f} ({bounded.n_iter})"]
                )
    header = ["case", "norm", "alpha", "textbook (iterations)", "fast", "speed-up", "constrained / penalised"]
    return (
        f"{table(header, lines)}\n\nSpeed-up: **{statistics.geometric_mean(gains):.1f}×** in geometric mean "
        f"(goal 30×), {min(gains):.1f}× at least (goal 10×). The constrained solve takes "
        f"{statistics.geometric_mean(costs):.2f} "
        f"of the penalised one's time in geometric mean, and {max(costs):.2f} at most (goal 2)."
    )


def on_fresh_problems(textbook: ModuleType, seed: int, count: int) -> str:
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        rows, norm, share = drawn(rng)
        alpha = share * alpha_scale(rows, norm)
        objective, _, slow = theirs(textbook, rows, norm, alpha)
        solution, quick = timed(partial(ours, rows, norm, alpha=alpha), 5, 0.5)
        assert abs(objective - solution.objective) <= 2e-6 * objective
        found.append((slow / quick, f"{describe(solution.shape)}, {norm}, alpha {share:.2g}"))
    gains = [gain for gain, _ in found]
    return (
        f"On {count} problems drawn from seed {seed}: **{statistics.geometric_mean(gains):.1f}×** in geometric mean "
        f"(goal 20×), and {min(gains):.1f}× at least (goal 8×), on {min(found)[1]}."
    )


def paths(textbook: ModuleType, rows: Rows) -> str:
    lines = []
    for norm in NORMS:
        solutions, quick = timed(lambda norm=norm: fast.path(rows.problem(), norm), 3)
        assert all(each.converged for each in solutions)
        slow = sum(theirs(textbook, rows, norm, each.alpha)[2] for each in solutions)
        lines.append([norm, duration(slow), duration(quick), f"{slow / quick:.1f}×"])
    return table(["School, 20 alphas", "textbook, cold", "`fast.path`", "speed-up (goal 30×)"], lines)


def against_cvxpy(rows: Rows) -> str:
    from convexmtl import reference

    lines, gains = [], []
    for norm in NORMS:
        for share in SHARES:
            alpha = share * alpha_scale(rows, norm)
            _, slow = timed(partial(reference.solve, rows.problem(), norm, alpha=alpha, solver="scs"), 2)
            _, quick = timed(partial(ours, rows, norm, alpha=alpha), 20)
            gains.append(slow / quick)
            lines.append([norm, share, duration(slow), duration(quick), f"{gains[-1]:.0f}×"])
    header = ["10×10×10", "alpha", "CVXPY with SCS", "fast", "speed-up"]
    mean = statistics.geometric_mean(gains)
    return f"{table(header, lines)}\n\nSpeed-up: **{mean:.0f}×** in geometric mean (goal 1000×)."


def _resident_before_solve(rows: Rows, norm: str) -> float:
    ours(generated((4, 4, 4), 100), norm, alpha=0.01)
    alpha = SHARES[-1] * alpha_scale(rows, norm)
    before = harness.resident()
    ours(rows, norm, alpha=alpha)
    return before


def memory(name: str, rows: Rows) -> str:
    tasks, features = rows.task_shape[0] * rows.task_shape[1], rows.x.shape[1]
    allowed = 50 + (60 * tasks * features * 8 + rows.x.nbytes + tasks * features**2 * 8) / 1e6
    used = max(
        peak - before for before, peak in (harness.isolated(_resident_before_solve, rows, n) for n in NORMS)
    )
    return (
        f"Solving {name} adds at most {used:.0f} MB to the process. The goal, 60 copies of W, 50 MB, "
        f"the data and its per-task Gram matrices, is {allowed:.0f} MB."
    )


def first_call() -> str:
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.run,
            [sys.executable, "-c", FIRST_CALL],
            env={**os.environ, "NUMBA_CACHE_DIR": cache},
            check=True,
        )
        cold, warm = timed(run)[1], timed(run, 3)[1]
    return (
        f"A fresh process imports and solves 10×10×10 in {duration(warm)} (goal 2 s); "
        f"the first ever, which compiles, in {duration(cold)} (goal 20 s)."
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--textbook", type=Path, help="textbook_admm.py; by default in baselines/ beside the data"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the fixed cases")
    parser.add_argument(
        "--fresh-seed", type=int, default=secrets.randbelow(10**6), help="by default a new one"
    )
    parts = ["solvers", "solvers-fresh", "solvers-paths", "solvers-cvxpy", "solvers-costs"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    location = options.textbook or options.data.parent / "baselines" / "textbook_admm.py"
    spec = importlib.util.spec_from_file_location("textbook_admm", location)
    textbook = sys.modules["textbook_admm"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(textbook)
    cases = speed_cases(options.data, options.seed)
    jobs = [
        partial(against_textbook, textbook, cases),
        partial(on_fresh_problems, textbook, options.fresh_seed, 30),
        partial(paths, textbook, cases["School"]),
        partial(against_cvxpy, cases["10×10×10"]),
        lambda: (
            f"{memory('64×300×20', cases['64×300×20'])} {first_call()}\n\n{harness.versions('cvxpy', 'scs')}"
        ),
    ]
    for name, job in zip(parts, jobs, strict=True):
        if name in options.parts:
            publish(name, job(), write=options.write)


if __name__ == "__main__":
    main()
