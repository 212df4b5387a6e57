"""convexmtl predict: the input table, row for row and cell for cell, with predictions added."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from convexmtl.cli.inputs.reading_options import read_main_table
from convexmtl.cli.inputs.recipe import STACKED, Recipe, read_predicting_model
from convexmtl.cli.outputs import check_table_output, deliver
from convexmtl.columns import Levels
from convexmtl.core.errors import warn
from convexmtl.files.models import ModelFile
from convexmtl.files.tables.table import Table
from convexmtl.fitted import Predicts


def run(args: Namespace) -> int:
    saved = read_predicting_model(args.model)
    if saved.predictor.classes is not None and (args.std or args.interval):
        flag = "--std" if args.std else "--interval"
        raise ValueError(f"{flag} needs a model of numbers, but {args.model} is a classifier")
    args.missing = [*saved.notes.get("missing", []), *args.missing]
    extend = partial(with_predictions, saved, std=args.std, level=args.interval)
    if args.table.is_dir() and args.out is not None and not args.out.suffix:
        from convexmtl.cli.inputs.folders import predict_folder  # Dask is an extra

        return predict_folder(args, extend)
    if args.scheduler:
        raise ValueError("--scheduler needs a folder of Parquet files, and a new folder for --out")
    check_table_output(args.out, [args.table, args.model], as_json=args.json)
    table = read_main_table(args)
    result = extend(table)
    added = result.names[len(table.names) :]
    line = f"Added {', '.join(added)} to {len(table.cells):,} rows."
    deliver(result, {"rows": len(table.cells), "added": added}, line, args)
    return 0


def with_predictions(saved: ModelFile, table: Table, *, std: bool, level: float | None) -> Table:
    model, X = saved.predictor, Recipe.of(saved).apply(table)
    for name, known in model.categories.items():
        if name in X and str(name) in table.names:
            _check_known(X[name].dropna(), known, table)
    stacked = {f"_{name}": X.assign(**{STACKED: name}) for name in saved.notes.get("stacked", [])}
    columns = {
        name + suffix: values
        for suffix, rows in (stacked or {"": X}).items()
        for name, values in _predictions(model, rows, std, level).items()
    }
    added = pd.DataFrame(columns, index=table.cells.index)
    while added.columns.isin(table.names).any():  # the input's own columns are never overwritten
        added = added.add_prefix("new_")
    return replace(table, cells=table.cells.join(added), header=(*table.header, *added.columns))


def _check_known(labels: pd.Series, known: list[Any], table: Table) -> None:
    """The estimator takes a new category in silence, but in a table that was typed it may be a slip."""
    if len(unknown := labels[Levels(known).codes(labels) < 0]):
        warn(
            f"{table.path}, row {unknown.index[0]}: column {labels.name!r} has {unknown.iloc[0]!r}, which "
            f"was absent or rare in the fit; {len(unknown):,} such row(s) count as no known category"
        )


def _predictions(model: Predicts, X: pd.DataFrame, std: bool, level: float | None) -> dict[str, Any]:
    if std:
        results = dict(zip(("prediction", "prediction_std"), model.predict(X, return_std=True), strict=True))
    else:
        results = {"prediction": model.predict(X)}
    if level:
        results["prediction_low"], results["prediction_high"] = model.predict_interval(X, level)
    suffixes = [f"_{target}" for target in model.targets or ()] if len(model.targets or ()) > 1 else [""]
    if model.classes is not None and (shares := model.probabilities(X)) is not None:
        results |= {f"probability_{label}": shares[..., k] for k, label in enumerate(model.classes)}
    return {
        name + suffix: values.reshape(len(X), len(suffixes))[:, k]
        for k, suffix in enumerate(suffixes)
        for name, values in results.items()
    }
