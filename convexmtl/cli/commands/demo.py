"""convexmtl demo: impute tasks that have no rows, and match the fast answer to the exact one."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from convexmtl import datasets, progress, reference
from convexmtl.cli.outputs import check_table_output
from convexmtl.cli.terminal import aligned, show
from convexmtl.core.arrays import Floats, Ints
from convexmtl.datasets import Sample
from convexmtl.files.tables.reading import table_of_frame
from convexmtl.files.tables.writing import write_table
from convexmtl.multilinear.regressor import MultilinearRegressor

_SHAPE, _RANKS = (5, 8, 6), (2, 2, 2)
_TASKS = ["task1", "task2"]
_NOISE = 0.05
_MODELS = {"pooled": "one pooled model", "multilinear": "the imputed slopes", "true": "the true slopes"}


def run(args: Namespace) -> int:
    check_table_output(args.out, [])
    seen, unseen = draw(args.seed)
    table, model = seen.frame(), fit(seen, args.seed)
    explained, coverage = score(model, seen, unseen)

    progress.report("solving with CVXPY")
    ours = model.solution_
    exact = reference.solve(model.problem_, ours.norm, alpha=ours.alpha, radius=ours.radius)
    if args.out:
        write_table(table_of_frame(table.round(6), args.out), args.out)

    absent = np.zeros(_SHAPE[1:], bool)
    absent[*unseen.tasks.T] = True
    facts = {
        "rows": len(table),
        "tasks": absent.size,
        "missing_tasks": int(absent.sum()),
        "explained_variance": explained,
        "coverage": coverage,
        "norm": model.norm_,
        "ranks": ours.ranks,
        "fast": {"objective": ours.objective, "gap": ours.gap},
        "reference": {"objective": exact.objective, "gap": exact.gap},
    }
    columns = "--target y --tasks task1 task2" if args.out else "--target COLUMN --tasks COLUMN COLUMN"
    lines = [
        f"{len(table)} generated rows, in {_SHAPE[1]} × {_SHAPE[2]} tasks of {_SHAPE[0]} features each. "
        f"The {absent.sum()} tasks marked ? have no rows at all.",
        "",
        *("  " + " ".join("?" if cell else "." for cell in row) for row in absent.T),
        "",
        "The two of them with the largest slopes:",
        *aligned(_slopes(model, seen.weights, np.argwhere(absent))),
        "",
        "Explained variance on new rows of all those tasks:",
        *aligned([f"  {words}", f"{100 * explained[name]:5.1f} %"] for name, words in _MODELS.items()),
        f"The 90 % intervals hold {100 * coverage:.0f} % of those rows.",
        "",
        "The convex step, solved twice. Each gap bounds the distance from the least objective:",
        *aligned(
            [f"  {name}", f"objective {solution.objective:.8g}", f"certified gap {solution.gap:.1e}"]
            for name, solution in (("fast", ours), ("exact (CVXPY)", exact))
        ),
        "",
        f"Next: convexmtl fit {args.out or 'TABLE.csv'} {columns} --holdout 0.2 --out model.npz",
    ]
    show(facts, lines, as_json=args.json)
    return 0


def draw(seed: int) -> tuple[Sample, Sample]:
    """The table, and new rows of the tasks that it lacks."""
    rng = np.random.default_rng(seed)
    seen = datasets.make_regression(
        _SHAPE, _RANKS, rows_per_task=12, noise=_NOISE, missing_tasks=0.25, seed=rng
    )
    absent = np.ones(_SHAPE[1:], bool)
    absent[*seen.tasks.T] = False
    tasks = np.argwhere(absent).repeat(100, axis=0)
    return seen, datasets.draw_rows(seen.weights, tasks, noise=_NOISE, seed=rng)


def fit(seen: Sample, seed: int) -> MultilinearRegressor:
    return MultilinearRegressor(tasks=_TASKS, random_state=seed).fit(seen.frame().drop(columns="y"), seen.y)


def score(model: MultilinearRegressor, seen: Sample, unseen: Sample) -> tuple[dict[str, float], float]:
    """The variance that each of `_MODELS` explains in the missing tasks, and the coverage of the intervals."""
    new = unseen.frame().drop(columns="y")
    predictions = {
        "pooled": MultilinearRegressor().fit(seen.x, seen.y).predict(unseen.x),
        "multilinear": model.predict(new),
        "true": np.einsum("nd,dn->n", unseen.x, seen.weights[:, *unseen.tasks.T]),
    }
    explained = {
        name: float(1 - np.mean((z - unseen.y) ** 2) / unseen.y.var()) for name, z in predictions.items()
    }
    low, high = model.predict_interval(new, 0.9)
    return explained, float(np.mean((low <= unseen.y) & (unseen.y <= high)))


def _slopes(model: MultilinearRegressor, weights: Floats, tasks: Ints) -> Iterator[list[str]]:
    imputed = model.coef_
    sizes = np.linalg.norm(weights[:, *tasks.T], axis=0)
    for first, second in tasks[np.argsort(-sizes)[:2]].tolist():
        if (first, second) in imputed.index:  # a label may have lost all its tasks
            slopes = imputed.loc[first, second]
            yield [f"  task ({first}, {second})", "imputed", *(f"{w:z6.2f}" for w in slopes)]
            yield ["", "true", *(f"{w:z6.2f}" for w in weights[:, first, second])]
