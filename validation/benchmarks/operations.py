"""Time and peak memory of every public operation at three sizes, and of the solvers on awkward shapes."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import convexmtl
from convexmtl import datasets, fast
from convexmtl.core.arrays import Shape
from validation.benchmarks import harness
from validation.benchmarks.cases import generated
from validation.benchmarks.harness import duration, publish, table, timed
from validation.data import Rows

SEED = 7  # not that of the solver benchmark
# The regression's shape and rows; the matrix to complete; the rows to predict.
SIZES = {
    "small": ((6, 12, 4), 600, (40, 25), 10_000),
    "usual": ((20, 100, 5), 15_000, (400, 100), 100_000),
    "ten times": ((20, 1_000, 5), 150_000, (4_000, 100), 1_000_000),
}
PATIENCE = 120  # seconds, for a tuned fit of an awkward shape
TASKS = ["task1", "task2"]
COMMANDS = {
    "fit": "fit table.csv --target y --tasks task1 task2 --out fitted.npz",
    "predict": "predict model.npz table.csv --out predictions.csv",
    "complete": "complete holed.csv --out filled.csv",
    "check": "check table.csv --target y --tasks task1 task2",
}
# A child's peak starts at its parent's size, so commands are started by a parent that has imported nothing.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def frame_of(rows: Rows) -> tuple[pd.DataFrame, pd.Series]:
    frame = datasets.Sample(rows.x, rows.y, rows.tasks, np.zeros(0)).frame()
    return frame.drop(columns="y"), frame["y"]


def holed(shape: Shape) -> np.ndarray:
    """Rank 4 with noise of a third of the signal, and seven tenths missing."""
    rng = np.random.default_rng(SEED)
    matrix = datasets.make_tensor(shape, (4, 4), seed=rng)
    return np.where(rng.random(shape) < 0.7, np.nan, matrix / matrix.std() + rng.normal(0, 1 / 3, shape))


def _operation(name: str, size: str, folder: Path) -> Callable[[], object]:
    """The call to time, with its inputs made. Fitted models pass between processes through `folder`."""
    shape, n_rows, matrix_shape, n_new = SIZES[size]
    rows, matrix = generated(shape, n_rows, SEED), holed(matrix_shape)
    alpha = 0.1 * fast.alpha_max(rows.problem())
    if name == "solve":
        return lambda: fast.solve(rows.problem(), alpha=alpha)
    if name == "path":
        return lambda: fast.path(rows.problem())
    if name == "certify":
        return partial(convexmtl.reference.certify, rows.problem(), fast.solve(rows.problem(), alpha=alpha))
    if name == "complete":
        return partial(convexmtl.complete, matrix)
    X, y = frame_of(rows)
    model, stored = convexmtl.MultilinearRegressor(TASKS), folder / "model.pickle"
    if name.startswith("GP"):
        X, y = np.argwhere(~np.isnan(matrix)), matrix[~np.isnan(matrix)]
        model, stored = convexmtl.MultitaskGP([0, 1]), folder / "gp.pickle"
    if name.endswith("fit"):
        return lambda: stored.write_bytes(pickle.dumps(model.fit(X, y)))
    model = pickle.loads(stored.read_bytes())
    new = X.take(np.resize(np.arange(len(X)), n_new), axis=0) if name.endswith("predict") else None
    return {
        "predict": lambda: model.predict(new),
        "save": lambda: model.save(folder / "model.npz"),
        "load": lambda: convexmtl.load(folder / "model.npz"),
        "report": lambda: convexmtl.report.write_report(folder / "report.html", model),
        "GP predict": lambda: model.predict(new),
        "GP variance": lambda: pickle.loads(stored.read_bytes()).predict(X[: n_new // 100], return_std=True),
    }[name]


def _time_operation(name: str, size: str, folder: Path) -> float:
    return timed(_operation(name, size, folder), 3, budget=2.5)[1]


def cell(seconds: float, megabytes: float) -> str:
    return f"{duration(seconds)}, {megabytes:.0f} MB"


def cold(arguments: list[str], folder: Path) -> str:
    """Time and peak memory of a new Python process."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *arguments]
    output, _ = timed(partial(subprocess.check_output, command, cwd=folder), 2)
    return cell(*map(float, output.split()))


def operations() -> str:
    names = ["solve", "path", "certify", "tuned fit", "predict", "save", "load", "report", "complete"]
    names += ["GP fit", "GP predict", "GP variance"]
    columns = []
    for size, (shape, n_rows, matrix_shape, _) in SIZES.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            X, y = frame_of(generated(shape, n_rows, SEED))
            X.assign(y=y).to_csv(folder / "table.csv", index=False, float_format="%.6g")
            pd.DataFrame(holed(matrix_shape)).add_prefix("item").to_csv(
                folder / "holed.csv", float_format="%.6g"
            )
            column = [cell(*harness.isolated(_time_operation, name, size, folder)) for name in names]
            columns.append(
                column + [cold(["-m", "convexmtl", *line.split()], folder) for line in COMMANDS.values()]
            )
    lines = zip([*names, *(f"`convexmtl {name}`" for name in COMMANDS)], *columns, strict=True)
    starts = {
        "`convexmtl --help` (goal 0.2 s)": ["-m", "convexmtl", "--help"],
        "`from convexmtl import Problem, fast`": ["-c", "from convexmtl import Problem, fast"],
        "`from convexmtl import MultilinearRegressor`": ["-c", "from convexmtl import MultilinearRegressor"],
        "`convexmtl demo`": ["-m", "convexmtl", "demo"],
    }
    rows = [[name, cold(arguments, Path.cwd())] for name, arguments in starts.items()]
    return f"{table(['operation', *SIZES], lines)}\n\n{table(['from a cold process', 'time, peak memory'], rows)}"


def _lopsided() -> Rows:
    rng = np.random.default_rng(SEED)
    tasks = np.vstack((rng.integers((500, 4), size=(4_000, 2)), np.zeros((200_000, 2), int)))
    weights = datasets.make_tensor((20, 500, 4), (3, 3, 2), seed=rng)
    sample = datasets.draw_rows(weights / weights.std(), tasks, noise=1.5, seed=rng)
    return Rows(sample.x, sample.y, sample.tasks, (500, 4))


def _sparse() -> Rows:
    rng = np.random.default_rng(SEED)
    weights = datasets.make_tensor((10, 300, 300), (2, 2, 2), seed=rng)
    sample = datasets.draw_rows(
        weights / weights.std(), rng.integers(300, size=(30_000, 2)), noise=1.5, seed=rng
    )
    return Rows(sample.x, sample.y, sample.tasks, (300, 300))


def _badly_scaled() -> Rows:
    rows = generated((20, 100, 5), 15_000, SEED)
    return Rows(rows.x * np.geomspace(1e-3, 1e3, 20), rows.y, rows.tasks, rows.task_shape)


# Each with alpha as a share of the latent norm's alpha_max.
SHAPES: dict[str, tuple[Callable[[], Rows], float]] = {
    "tall: 10×8×5, 1,000,000 rows": (partial(generated, (10, 8, 5), 1_000_000, SEED), 0.03),
    "wide: 200×50×4, 1,000 rows": (partial(generated, (200, 50, 4), 1_000, SEED), 0.03),
    "four task modes: 12×8×7×6×5, 20,000 rows": (partial(generated, (12, 8, 7, 6, 5), 20_000, SEED), 0.03),
    "one task of 200,000 rows among 2,000 of 2": (_lopsided, 0.001),
    "mostly empty grid: 10×300×300, 30,000 rows": (_sparse, 0.2),
    "500 features: 500×20×5, 20,000 rows": (partial(generated, (500, 20, 5), 20_000, SEED), 0.03),
    "usual size, feature scales from 1e-3 to 1e3": (_badly_scaled, 1e-3),
    "usual size, tiny alpha": (partial(generated, (20, 100, 5), 15_000, SEED), 1e-6),
}


def _shape(name: str) -> list[str]:
    make, share = SHAPES[name]
    rows, cells = make(), []
    for norm in ("scaled_latent", "overlapped"):
        alpha = share * fast.alpha_max(rows.problem(), "latent" if norm == "overlapped" else norm)
        solution, seconds = timed(lambda n=norm, a=alpha: fast.solve(rows.problem(), n, alpha=a), 2)
        assert solution.converged
        cells.append(f"{duration(seconds)} ({solution.n_iter})")
    model = convexmtl.MultilinearRegressor([f"task{k + 1}" for k in range(len(rows.task_shape))])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(PATIENCE)
    try:
        return [*cells, duration(timed(partial(model.fit, *frame_of(rows)))[1])]
    except KeyboardInterrupt:
        return [*cells, f"over {PATIENCE} s"]
    finally:
        signal.alarm(0)


def shapes() -> str:
    lines = []
    for name, (_, share) in SHAPES.items():
        cells, peak = harness.isolated(_shape, name)
        lines.append([name, f"{share:g}", *cells, f"{peak:.0f} MB"])
    return table(
        ["problem", "alpha", "scaled latent (iterations)", "overlapped", "tuned fit", "peak memory"], lines
    )


def main() -> None:
    parts = {"operations": operations, "shapes": shapes}
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(convexmtl.__file__).parents[1])
    for name in options.parts:
        publish(name, parts[name](), write=options.write)


if __name__ == "__main__":
    main()
