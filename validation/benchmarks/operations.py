"""Time and peak memory of every public operation at three sizes, and of the solvers on awkward shapes."""

import os
import pickle
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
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

type Job = Callable[[], object]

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
    "show": "show model.npz",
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


def _solvers(rows: Rows) -> dict[str, Job]:
    alpha = 0.1 * fast.alpha_max(rows.problem())
    solution = fast.solve(rows.problem(), alpha=alpha)
    return {
        "solve": lambda: fast.solve(rows.problem(), alpha=alpha),
        "path": lambda: fast.path(rows.problem()),
        "certify": partial(convexmtl.reference.certify, rows.problem(), solution),
    }


def _multilinear(size: str, folder: Path) -> Iterator[tuple[str, Job]]:
    shape, n_rows, _, n_new = SIZES[size]
    rows = generated(shape, n_rows, SEED)
    yield from _solvers(rows).items()
    (X, y), model = frame_of(rows), convexmtl.MultilinearRegressor(TASKS)
    yield "tuned fit", lambda: model.fit(X, y)
    new = X.take(np.resize(np.arange(len(X)), n_new))
    yield "predict", lambda: model.predict(new)
    yield "predict with std", lambda: model.predict(new, return_std=True)
    yield "predict_interval", lambda: model.predict_interval(new)
    yield "explain", lambda: model.explain(new)
    yield "summary", lambda: str(model.summary())
    yield "level_effects", lambda: model.level_effects(TASKS[0])
    yield "save", lambda: model.save(folder / "model.npz")
    yield "load", lambda: convexmtl.load(folder / "model.npz")
    yield "report", lambda: convexmtl.report.write_report(folder / "report.html", model)
    yield "hold_out, one use", lambda: convexmtl.report.hold_out(model, X, y, others=False)
    counts = np.random.default_rng(SEED).poisson(np.exp(y / y.std()))
    yield "tuned fit of counts", lambda: convexmtl.MultilinearRegressor(TASKS, loss="poisson").fit(X, counts)
    yield "tuned fit of two classes", lambda: convexmtl.MultilinearClassifier(TASKS).fit(X, y > 0)


def _arrays(size: str, folder: Path) -> Iterator[tuple[str, Job]]:
    matrix, n_new = holed(SIZES[size][2]), SIZES[size][3]
    yield "complete", lambda: convexmtl.complete(matrix)
    yield "complete with std", lambda: convexmtl.complete(matrix, return_std=True)
    imputer = convexmtl.MultitaskImputer()
    yield "imputer fit", lambda: imputer.fit(matrix)
    yield "imputer transform", lambda: imputer.transform(matrix)
    X, y, gp = np.argwhere(~np.isnan(matrix)), matrix[~np.isnan(matrix)], convexmtl.MultitaskGP()
    yield "GP fit", lambda: gp.fit(X, y)
    new, unused = X[np.resize(np.arange(len(X)), n_new)], pickle.dumps(gp)
    yield "GP predict", lambda: gp.predict(new)
    yield "GP variance", lambda: pickle.loads(unused).predict(X[: n_new // 100], return_std=True)


def _time_each(family: Callable[..., Iterator[tuple[str, Job]]], size: str, folder: Path) -> dict[str, str]:
    """The operations run in order, since later ones use the models that earlier ones fit."""
    cells = {}
    for name, job in family(size, folder):
        Path("/proc/self/clear_refs").write_text("5")  # Linux then measures the peak afresh
        seconds = timed(job, 3, budget=2.0)[1]
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        cells[name] = cell(seconds, int(peak[1]) * 1024 / 1e6)
    return cells


def cell(seconds: float, megabytes: float) -> str:
    return f"{duration(seconds)}, {megabytes:.0f} MB"


def cold(arguments: list[str], folder: Path, repeats: int = 1) -> str:
    """Time and peak memory of a new Python process, at its quickest."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *arguments]
    outputs = [subprocess.check_output(command, cwd=folder) for _ in range(repeats)]
    return cell(*min([*map(float, output.split())] for output in outputs))


def _column(size: str, folder: Path) -> dict[str, str]:
    shape, n_rows, matrix_shape, _ = SIZES[size]
    X, y = frame_of(generated(shape, n_rows, SEED))
    X.assign(y=y).to_csv(folder / "table.csv", index=False, float_format="%.6g")
    pd.DataFrame(holed(matrix_shape)).add_prefix("item").to_csv(folder / "holed.csv", float_format="%.6g")
    cells = {}
    for family in (_multilinear, _arrays):
        cells |= harness.isolated(_time_each, family, size, folder)[0]
    return cells | {
        f"`convexmtl {name}`": cold(["-m", "convexmtl", *line.split()], folder)
        for name, line in COMMANDS.items()
    }


def operations() -> str:
    columns = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(_column(size, Path(folder)))
    return table(["operation", *SIZES], ([name, *(each[name] for each in columns)] for name in columns[0]))


def starts() -> str:
    lines = {
        "`convexmtl --help` (goal 0.2 s)": "-m convexmtl --help",
        "`import pandas`": "-c 'import pandas'",
        "`convexmtl predict` on a small table (goal: twice `import pandas`)": f"-m convexmtl {COMMANDS['predict']}",
        "`from convexmtl import Problem, fast`": "-c 'from convexmtl import Problem, fast'",
        "`from convexmtl import MultilinearRegressor`": "-c 'from convexmtl import MultilinearRegressor'",
        "`convexmtl demo`": "-m convexmtl demo",
    }
    X, y = frame_of(generated(*SIZES["small"][:2], SEED))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        X.to_csv(folder / "table.csv", index=False, float_format="%.6g")
        convexmtl.MultilinearRegressor(TASKS).fit(X, y).save(folder / "model.npz")
        rows = [[name, cold(shlex.split(line), folder, repeats=5)] for name, line in lines.items()]
    return table(["from a cold process", "time, peak memory"], rows)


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
    parts = {"operations": operations, "starts": starts, "shapes": shapes}
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    os.environ["PYTHONPATH"] = str(Path(convexmtl.__file__).parents[1])
    for name in options.parts:
        publish(name, parts[name](), write=options.write)


if __name__ == "__main__":
    main()
