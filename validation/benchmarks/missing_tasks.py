"""Tasks that have no rows: the default model against its convex step alone, the truth, and lme4."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from convexmtl import MultilinearRegressor, UnseenLabelWarning, datasets
from convexmtl.cli.commands import demo
from convexmtl.core.arrays import Shape
from validation import data
from validation.benchmarks import harness
from validation.benchmarks.peers import Split, lme4

# shape, ranks, rows in each observed task, share of the tasks that are missing
PROBLEMS = [
    ((10, 10, 10), (3, 3, 3), 20, 0.3),
    ((10, 10, 10), (3, 3, 3), 8, 0.3),
    ((10, 10, 10), (3, 6, 8), 40, 0.2),
    ((5, 8, 6), (2, 2, 2), 12, 0.25),
    ((20, 30, 5), (4, 4, 3), 40, 0.4),
    ((6, 8, 7, 6), (3, 3, 3, 3), 10, 0.6),
]
NOISE, NEW_ROWS = 0.3, 40


def generated(shape: Shape, ranks: Shape, rows: int, share: float, seed: int) -> Split:
    """The signal has variance 1. The test rows are of the missing tasks, and have no noise."""
    rng = np.random.default_rng(seed)
    weights = datasets.make_tensor(shape, ranks, seed=rng)
    weights = weights / np.sqrt(np.mean(weights**2) * shape[0])
    grid = np.argwhere(np.ones(shape[1:]))
    gone = rng.random(len(grid)) < share

    def draw(tasks):
        x = rng.standard_normal((len(tasks), shape[0]))
        return pd.DataFrame(np.c_[x, tasks]), np.einsum("nd,dn->n", x, weights[:, *tasks.T])

    (train, z), test = draw(grid[~gone].repeat(rows, axis=0)), draw(grid[gone].repeat(NEW_ROWS, axis=0))
    return Split(train, z + NOISE * rng.standard_normal(len(z)), *test, list(train)[shape[0] :])


def without_tasks(table: pd.DataFrame, target: str, tasks: list[str], seed: int = 0) -> Split:
    """A fifth of the tasks is held out whole."""
    task = table.groupby(tasks).ngroup().to_numpy()
    gone = (np.random.default_rng(seed).permutation(task.max() + 1) % 5 == 0)[task]
    X, y = table.drop(columns=target), table[target].to_numpy(float)
    return Split(X[~gone], y[~gone], X[gone], y[gone], tasks)


def fitted(split: Split, **options) -> tuple[MultilinearRegressor, float]:
    return harness.timed(lambda: MultilinearRegressor(split.tasks, **options).fit(split.train, split.train_y))


def explained(split: Split, predictions) -> float:
    return float(100 * (1 - np.mean((predictions - split.test_y) ** 2) / split.test_y.var()))


def covered(model: MultilinearRegressor, split: Split, noise: float = 0.0) -> float:
    y = split.test_y + noise * np.random.default_rng(0).standard_normal(len(split.test_y))
    low, high = model.predict_interval(split.test, 0.9)
    return float(100 * np.mean((low <= y) & (y <= high)))


def against_the_truth() -> Iterator[list[str]]:
    for problem in PROBLEMS:
        figures = []
        for split in map(partial(generated, *problem), range(5)):
            (model, seconds), (convex, alone) = fitted(split), fitted(split, refine=False)
            scores = (explained(split, each.predict(split.test)) for each in (model, convex))
            figures.append([*scores, covered(model, split, NOISE), seconds, alone])
        ours, convex, coverage, *times = np.transpose(figures)
        scores = np.median(ours), ours.min(), np.median(convex), coverage.mean()
        durations = (harness.duration(each.mean()) for each in times)
        yield [*map(str, problem), *(f"{each:.1f}" for each in scores), *durations]


def of_the_demo() -> str:
    scores = []
    for seed in range(10):
        seen, unseen = demo.draw(seed)
        scores.append(100 * demo.score(demo.fit(seen, seed), seen, unseen)[0]["multilinear"])
    return f"`convexmtl demo`, seeds 0 to 9: median {np.median(scores):.1f} %, least {min(scores):.1f} %."


def against_lme4(folder: Path) -> Iterator[list[str]]:
    for name, split in (
        ("School", without_tasks(data.school_table(folder), "score", ["school", "year"])),
        ("Restaurant", without_tasks(data.restaurant_table(folder), "rating", ["aspect", "consumer"])),
    ):
        (model, seconds), (theirs, their_seconds) = fitted(split), lme4(split, slopes=True)
        results = (model.predict(split.test), seconds), (theirs, their_seconds)
        cells = (f"{explained(split, z):.2f} in {harness.duration(time)}" for z, time in results)
        yield [name, *cells, f"{covered(model, split):.1f}", "no" if model.posterior_ is None else "yes"]


def on_movielens(folder: Path) -> Iterator[list[str]]:
    train, test = (data.movielens(folder, part) for part in ("base", "test"))
    train_y, test_y = (rows.pop("rating").to_numpy(float) for rows in (train, test))
    split = Split(train, train_y, test, test_y, ["user", "film"])
    for name, refine in (("default", "auto"), ("`refine=False`", False)):
        model, seconds = fitted(split, refine=refine)
        error = np.sqrt(np.mean((model.predict(test) - test_y) ** 2))
        yield [name, f"{error:.4f}", f"{covered(model, split):.1f}", harness.duration(seconds)]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=["generated", "lme4", "movielens"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnseenLabelWarning)
    fitted(generated(*PROBLEMS[3], seed=5))  # loads the compiled code

    def text(name: str) -> str:
        if name == "generated":
            header = "shape", "ranks", "rows", "missing", "median", "least", "convex", "covered"
            table = harness.table([*header, "time", "convex time"], against_the_truth())
            return f"{table}\n\n{of_the_demo()}"
        if name == "lme4":
            header = "table", "default", "lme4 with random slopes", "covered", "refined"
            return harness.table(header, against_lme4(args.data))
        table = harness.table(["MovieLens `ua`", "RMSE", "covered", "time"], on_movielens(args.data))
        return f"{table}\n\n{harness.versions()}"

    for name in args.only or ["generated", "lme4", "movielens"]:
        harness.publish(f"missing-{name}", text(name), write=args.write)


if __name__ == "__main__":
    main()
