"""The default model on panels, growth curves, counts and prices, against three peers that are set up by hand."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean

from convexmtl import MultilinearClassifier, MultilinearRegressor
from convexmtl.core.arrays import Floats
from validation.benchmarks import harness
from validation.benchmarks.grouped_peers import PEERS, Trial
from validation.benchmarks.grouped_tables import TABLES, USES, GroupedTable


def ours(trial: Trial, models: list) -> Floats:
    """It is told the task columns and the exposure, and nothing else."""
    table = trial.table
    x, y = table.rows.drop(columns=table.target), table.rows[table.target]
    binary = table.kind == "binary"
    model = (
        MultilinearClassifier(table.tasks)
        if binary
        else MultilinearRegressor(table.tasks, exposure=table.exposure)
    )
    models.append(model.fit(x[~trial.new], y[~trial.new]))
    return model.predict_proba(x[trial.new])[:, 1] if binary else model.predict(x[trial.new])


def measure(table: GroupedTable, use: str, peers: dict) -> dict | None:
    trials, models = [Trial(table, new) for new in table.held_out(use)], []
    if not trials:
        return None
    y, found = np.concatenate([table.rows[table.target].to_numpy(float)[each.new] for each in trials]), {}
    for name, method in {"ours": partial(ours, models=models), **peers}.items():
        answers, seconds = harness.timed(lambda method=method: [method(each) for each in trials])
        found |= {name: table.error(y, np.concatenate(answers)), f"{name} s": seconds / len(trials)}
    if table.kind != "binary":
        low, high = np.hstack(
            [m.predict_interval(table.rows[each.new]) for m, each in zip(models, trials, strict=True)]
        )
        found["coverage"] = 100 * np.mean((low <= y) & (y <= high))
    return found


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, help="by default, all")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in ("cigar", "verbagg"):  # loads the compiled code
        measure(TABLES[name](), "groups", {})
    tables = {name: TABLES[name]() for name in args.tables or TABLES}
    cells = {
        (name, use): found
        for name, table in tables.items()
        for use in USES
        if (found := measure(table, use, PEERS))
    }
    results = pd.DataFrame.from_dict(cells, "index")
    ratios = results["ours"] / results[list(PEERS)].min(axis=1)
    rows = [
        [
            *key,
            *(f"{row[name]:,.0f}" if row[name] >= 1e3 else f"{row[name]:.4g}" for name in ("ours", *PEERS)),
            f"**{ratios[key]:.2f}**",
            "" if np.isnan(row["coverage"]) else f"{row['coverage']:.0f} %",
            " / ".join(f"{row[f'{name} s']:.2f}" for name in ("ours", *PEERS)),
        ]
        for key, row in results.iterrows()
    ]
    header = [
        "table",
        "held out",
        "ours",
        *PEERS,
        "ours / best",
        "in the 90 % interval",
        "seconds a fit, in that order",
    ]
    times = ", ".join(
        f"{gmean(results['ours s'] / results[f'{name} s']):.2f} of {name}'s" for name in list(PEERS)[1:]
    )
    coverage = ", ".join(
        f"{use} {share:.1f} %"
        for use, share in results["coverage"].groupby(level=1, sort=False).mean().items()
    )
    summary = (
        f"Error over the best peer's: **{gmean(ratios):.3f}** in geometric mean (goal 0.90), "
        f"and {ratios.max():.2f} at worst "
        f"(goal 1.05). Time: {times} in geometric mean (goal 0.5). Mean coverage: {coverage}."
    )
    text = f"{harness.table(header, rows)}\n\n{summary}\n\n{harness.versions('catboost', 'gpboost')}"
    harness.publish("grouped", text, write=args.write)


if __name__ == "__main__":
    main()
