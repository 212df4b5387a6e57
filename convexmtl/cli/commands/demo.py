"""convexmtl demo: impute tasks that have no rows, and match the fast answer to the exact one."""

from argparse import Namespace

import numpy as np

from convexmtl import datasets, progress, reference
from convexmtl.cli.outputs import check_table_output
from convexmtl.cli.terminal import aligned, show
from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.reading import table_of_frame
from convexmtl.files.tables.writing import write_table
from convexmtl.multilinear.regressor import MultilinearRegressor

_SHAPE, _RANKS = (5, 8, 6), (2, 2, 2)
_TASKS = ["task1", "task2"]
_NOISE = 0.05


def run(args: Namespace) -> int:
    check_table_output(args.out, [])
    rng = np.random.default_rng(args.seed)
    seen = datasets.make_regression(
        _SHAPE, _RANKS, rows_per_task=12, noise=_NOISE, missing_tasks=0.25, seed=rng
    )
    absent = np.ones(_SHAPE[1:], bool)
    absent[*seen.tasks.T] = False
    unseen = datasets.draw_rows(seen.weights, np.argwhere(absent).repeat(100, axis=0), noise=_NOISE, seed=rng)

    table, new = seen.frame(), unseen.frame().drop(columns="y")
    X = table.drop(columns="y")
    model = MultilinearRegressor(tasks=_TASKS, random_state=args.seed).fit(X, table["y"])
    pooled = MultilinearRegressor(tasks=None).fit(X.drop(columns=_TASKS), table["y"])
    predictions = {
        "pooled": pooled.predict(new.drop(columns=_TASKS)),
        "multilinear": model.predict(new),
        "true": np.einsum("nd,dn->n", unseen.x, seen.weights[:, *unseen.tasks.T]),
    }
    explained = {
        name: float(1 - np.mean((z - unseen.y) ** 2) / unseen.y.var()) for name, z in predictions.items()
    }

    progress.report("solving with CVXPY")
    ours = model.solution_
    exact = reference.solve(model.problem_, ours.norm, alpha=ours.alpha, radius=ours.radius)
    if args.out:
        write_table(table_of_frame(table.round(6), args.out, TableFormat()), args.out)

    summary = {
        "rows": len(table),
        "tasks": absent.size,
        "missing_tasks": int(absent.sum()),
        "explained_variance": explained,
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
        "Explained variance on new rows of those missing tasks:",
        *aligned(
            [
                ["  one pooled model", f"{100 * explained['pooled']:5.1f} %"],
                [f"  imputed by the {model.norm_} norm", f"{100 * explained['multilinear']:5.1f} %"],
                ["  the true weights", f"{100 * explained['true']:5.1f} %"],
            ]
        ),
        "",
        "The same problem, solved twice:",
        *aligned(
            [f"  {name}", f"objective {solution.objective:.8g}", f"certified gap {solution.gap:.1e}"]
            for name, solution in (("fast", ours), ("exact (CVXPY)", exact))
        ),
        "",
        f"Next: convexmtl fit {args.out or 'TABLE.csv'} {columns} --holdout 0.2 --out model.npz",
    ]
    show(summary, lines, as_json=args.json)
    return 0
