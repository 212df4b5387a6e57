"""convexmtl predict: the input table, row for row and cell for cell, with predictions added."""

import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.cli.inputs.dataset import TARGET_MODE
from convexmtl.cli.inputs.reading_options import read_main_table
from convexmtl.cli.inputs.recipe import Recipe
from convexmtl.cli.outputs import check_table_output, deliver
from convexmtl.columns.features import Category
from convexmtl.files.models import ModelFile, read_model
from convexmtl.files.tables.table import Table
from convexmtl.fitted import tensor_fits


def run(args: Namespace) -> int:
    saved = read_model(args.model)
    if args.std and tensor_fits(saved.model):
        raise ValueError(f"--std needs a Gaussian process (fit --model gp), but {args.model} is multilinear")
    args.missing = [*saved.notes.get("missing", []), *args.missing]
    if args.table.is_dir() and args.out is not None and not args.out.suffix:
        from convexmtl.cli.inputs import cluster

        return cluster.predict_folder(args, lambda table: with_predictions(saved, table, std=args.std))
    if args.scheduler:
        raise ValueError("--scheduler needs a folder of Parquet files, and a new folder for --out")
    check_table_output(args.out, [args.table, args.model], as_json=args.json)
    table = read_main_table(args)
    result = with_predictions(saved, table, std=args.std)
    added = result.names[len(table.names) :]
    line = f"Added {', '.join(added)} to {len(table.cells):,} rows."
    deliver(result, {"rows": len(table.cells), "added": added}, line, args)
    return 0


def with_predictions(saved: ModelFile, table: Table, *, std: bool) -> Table:
    recipe = Recipe.of(saved)
    X = recipe.apply(table)
    for side in recipe.sides:
        side.check_covers(table.column(str(side.column)).labels(), fitting=False)
    for feature in saved.model.encoder_.columns if tensor_fits(saved.model) else ():
        if isinstance(feature, Category) and not any(
            feature.name in side.attributes for side in recipe.sides
        ):
            _check_known(X[feature.name].dropna(), feature, table)
    stacked = {f"_{name}": X.assign(**{TARGET_MODE: name}) for name in saved.notes.get("stacked", [])}
    columns = {
        name + suffix: values
        for suffix, rows in (stacked or {"": X}).items()
        for name, values in _predictions(saved.model, rows, std=std).items()
    }
    added = pd.DataFrame(columns, index=table.cells.index)
    while added.columns.isin(table.names).any():  # the input's own columns are never overwritten
        added = added.add_prefix("new_")
    return replace(table, cells=table.cells.join(added), header=(*table.header, *added.columns))


def _check_known(labels: pd.Series, feature: Category, table: Table) -> None:
    """The estimator takes a new category in silence, but in a table that was typed it may be a slip."""
    if len(unknown := labels[feature.read(labels) < 0]):
        warnings.warn(
            f"{table.path}, row {unknown.index[0]}: column {feature.name!r} has {unknown.iloc[0]!r}, which "
            f"was absent or rare in the fit; {len(unknown):,} such row(s) count as no known category",
            stacklevel=2,
        )


def _predictions(model: Any, X: pd.DataFrame, *, std: bool) -> dict[str, Any]:
    if std:
        return dict(zip(("prediction", "prediction_std"), model.predict(X, return_std=True), strict=True))
    predicted = np.asarray(model.predict(X)).reshape(len(X), -1)
    suffixes = [""]
    if predicted.shape[1] > 1:
        *_, targets = model.levels_.values()
        suffixes = [f"_{target}" for target in targets]
    columns = {f"prediction{suffix}": cells for suffix, cells in zip(suffixes, predicted.T, strict=True)}
    if hasattr(model, "predict_proba") and len(suffixes) == 1:
        shares = zip(model.classes_, model.predict_proba(X).T, strict=True)
        columns |= {f"probability_{label}": share for label, share in shares}
    return columns
