"""Fast against reference, on generated problems or on the user's table.

CVXPY cannot solve a problem of real size in reasonable time. So the two solvers meet on a corner of it, and
the fast answer to the whole is checked by `reference.certify`, which needs no conic solve.
"""

import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from convexmtl import datasets, fast, progress, reference
from convexmtl.audit import Case
from convexmtl.cli.inputs.dataset import read_dataset
from convexmtl.cli.inputs.estimators import multilinear
from convexmtl.cli.terminal import aligned, show
from convexmtl.core.arrays import describe
from convexmtl.core.losses import LOSSES
from convexmtl.core.problem import Problem

TOL = 1e-6
KINKED_TOL = 1e-4  # for the hinge, absolute and quantile losses on a user's table
TENSOR_NORMS = ("overlapped", "latent", "scaled_latent")
_COLUMN_FLAGS = ("target", "tasks", "features", "drop", "categorical", "side", "exposure")
_ALPHA_SHARE = 0.2  # of alpha_max: small enough that W is far from zero
_MAX_CORNER_ENTRIES = 150
_MAX_CORNER_ROWS = 400


def run(args: Namespace) -> int:
    if args.table:
        note, solved, certified = _table_cases(args)
    elif given := [name for name in (*_COLUMN_FLAGS, "norm", "alpha", "loss") if getattr(args, name)]:
        raise ValueError(f"--{given[0]} needs a table")
    else:
        note, solved, certified = "Generated problems of shape 6 × 5 × 4.", list(_generated(args.seed)), []
    cases = [*((case, True) for case in solved), *((case, False) for case in certified)]
    tol = KINKED_TOL if str(args.loss).startswith(("absolute", "hinge", "quantile")) else TOL
    results = [compare(c, tol, solve=solve) for c, solve in progress.track(cases, "checking", len(cases))]
    passed = all(result["agrees"] for result in results)
    rows = []
    for each in results:
        figures = f"{each['fast']:.9g}", f"{each['reference']:.9g}", f"{each['difference']:.1e}"
        rows.append([each["case"], each["against"], *figures, "ok" if each["agrees"] else "DIFFERENT"])
    table = aligned([["problem", "against", "fast objective", "reference", "difference", ""], *rows])
    verdict = "The fast and reference solvers agree." if passed else "The fast and reference solvers DIFFER."
    facts = {"note": note, "cases": results, "passed": passed}
    show(facts, [note, "", *table, "", verdict], as_json=args.json)
    return 0 if passed else 1


def compare(case: Case, tol: float, *, solve: bool) -> dict[str, Any]:
    """The fast objective beside CVXPY's, or with `solve=False` beside an independent lower bound."""
    problem, norm = case.problem, case.norm
    scale = "latent" if norm == "ridge" else norm  # ridge has no alpha_max
    alpha = case.alpha or _ALPHA_SHARE * (fast.alpha_max(problem, scale) or 1.0)
    ours = fast.solve(problem, norm, alpha=alpha, tol=tol)
    certificate = reference.certify(problem, ours)
    theirs = (
        reference.solve(problem, norm, alpha=alpha, tol=tol).objective if solve else certificate.lower_bound
    )
    difference = abs(ours.objective - theirs) / (max(ours.objective, theirs) or 1.0)
    return {
        "case": case.name,
        "against": "CVXPY" if solve else "lower bound",
        "shape": problem.shape,
        "rows": len(problem.y),
        "alpha": alpha,
        "fast": float(ours.objective),
        "reference": float(theirs),
        "difference": float(difference),
        "agrees": bool(max(difference, certificate.gap) <= 2 * tol),  # each side may be off by tol
    }


def corner(problem: Problem) -> Problem:
    """The same model on its first features and best observed levels, small enough for CVXPY."""
    sizes = list(problem.shape)
    while math.prod(sizes) > _MAX_CORNER_ENTRIES:
        longest = int(np.argmax(sizes))
        sizes[longest] = sizes[longest] * 4 // 5
    rows = np.arange(len(problem.y))
    for column, size in enumerate(sizes[problem.first_task_mode :]):
        levels = problem.tasks[rows, column]
        rows = rows[np.isin(levels, np.argsort(-np.bincount(levels), kind="stable")[:size])]
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_CORNER_ROWS])
    tasks = np.column_stack([np.unique(levels, return_inverse=True)[1] for levels in problem.tasks[rows].T])
    n_features, n_kept = (0, 0) if problem.x is None else (problem.shape[0], sizes[0])
    kept = [*range(n_kept), *range(n_features, n_features + problem.n_bases)]  # of the columns [x bases]
    effects = [
        replace(effect, columns=effect.columns and [kept.index(k) for k in effect.columns if k in kept])
        for effect in problem.effects
        if effect.columns is None or set(effect.columns) & set(kept)
    ]
    return Problem(
        None if problem.x is None else problem.x[rows, :n_kept],
        problem.y[rows],
        tasks,
        tasks.max(axis=0) + 1,
        loss=problem.loss,
        sample_weight=problem.row_weights[rows],
        intercept=problem.intercept,
        effects=effects,
        offset=problem.offset[rows],
        bases=None if problem.bases is None else problem.bases[rows],
    )


def _generated(seed: int) -> Iterator[Case]:
    sample = datasets.make_regression((6, 5, 4), (2, 2, 2), rows_per_task=8, missing_tasks=0.2, seed=seed)
    for norm in (*TENSOR_NORMS, "mode:1", "ridge"):
        yield Case(f"{norm}, squared loss", sample.problem(), norm)
    for name, loss in list(LOSSES.items())[1:]:
        problem = replace(sample, y=loss.targets(sample.y)).problem(loss=loss, intercept=True)
        yield Case(f"scaled_latent, {name} loss", problem, "scaled_latent")


def _table_cases(args: Namespace) -> tuple[str, list[Case], list[Case]]:
    """A note on what is compared, the cases for CVXPY to solve, and those too large for it."""
    if not (args.target and args.tasks):
        raise ValueError(f"checking {args.table} needs --target and --tasks")
    data = read_dataset(args)
    model = multilinear(args, data)
    whole = model.pose(data.X, data.y)[0]
    small, asked = corner(whole), [model.norm] if isinstance(model.norm, str) else model.norm
    modes = ["features"] * whole.first_task_mode + data.tasks + ["target"] * (len(args.target) > 1)
    numbered = {f"mode:{name}": f"mode:{k}" for k, name in enumerate(modes)}  # as the solvers know them
    if strange := [name for name in asked if name.startswith("mode:") and name not in numbered]:
        raise ValueError(f"--norm {strange[0]}: the modes are {', '.join(numbered)}")
    norms = {name: numbered.get(name, name) for name in asked if name != "auto"}

    def cases(problem: Problem, part: str, chosen: dict[Any, Any]) -> list[Case]:
        return [Case(f"{name}, {part}", problem, norm, args.alpha) for name, norm in chosen.items()]

    every = norms or {name: name for name in TENSOR_NORMS}
    certified = norms or {"scaled_latent": "scaled_latent"}
    note = f"{args.table}: {len(whole.y):,} rows, and a tensor of {describe(whole.shape)}."
    if (small.shape, len(small.y)) == (whole.shape, len(whole.y)):
        return note, cases(whole, "whole table", every), []
    note += (
        f"\nThat is too slow for CVXPY, so it solves a sub-problem of {len(small.y):,} rows and "
        f"{describe(small.shape)}:\nthe first features, and the levels with most rows. On the whole table, "
        "the reference\nrecomputes the objective and its lower bound."
    )
    return note, cases(small, "sub-problem", every), cases(whole, "whole table", certified)
