"""A folder of Parquet files, which Dask reads a partition at a time."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
from dask.base import compute
from dask.delayed import delayed

from convexmtl.cli.inputs.dataset import Dataset, read_dataset
from convexmtl.cli.inputs.estimators import connected
from convexmtl.cli.inputs.reading_options import table_format
from convexmtl.cli.inputs.recipe import Recipe
from convexmtl.cli.terminal import show
from convexmtl.files.atomic import atomic_folder
from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.parquet import ParquetPart, as_pandas, find_parts, write_extended
from convexmtl.files.tables.reading import table_of_frame
from convexmtl.files.tables.table import Table


class Folder:
    """The rows of a folder, lazily. Its first partition, `sample`, decides which columns are used, and as what."""

    def __init__(self, args: Namespace) -> None:
        self._parts, self._read = find_parts(args.table), partial(_as_table, args.table, table_format(args))
        self._first = self._read(self._parts[0].read())
        self.sample = read_dataset(args, table=self._first)

    def dataset(self) -> Dataset:
        """With X, the target and the weights as Dask collections."""
        sample, read = self.sample, self._read
        target = str(sample.targets.columns[0])
        weights = [] if sample.weights is None else [sample.weights.name]
        kinds = {name: "number" if cells.dtype.kind == "f" else "label" for name, cells in sample.X.items()}
        recipe = Recipe(kinds | dict.fromkeys([target, *weights], "number"), dict(sample.dates))
        one_row = recipe.apply(replace(self._first, cells=self._first.cells.head(1)))
        meta = dd.utils.clear_known_categories(one_row.head(0))
        rows = dd.from_map(lambda part: recipe.apply(read(part.read())), self._parts, meta=meta)
        rows = rows.dropna(subset=[target, *sample.tasks])
        X, weighted = rows[list(kinds)], rows[weights[0]] if weights else None
        return replace(sample, X=X, targets=rows[[target]], weights=weighted)

    def counted(self, n_fitted: int) -> Dataset:
        """The sample, with the whole folder's counts of rows."""
        left_out = sum(part.fragment.count_rows() for part in self._parts) - n_fitted
        reasons = {"no target or label": left_out} if left_out else {}
        return replace(self.sample, n_rows=n_fitted, rows_left_out=reasons)


def predict_folder(args: Namespace, extend: Callable[[Table], Table]) -> int:
    """Write a folder like the input, each partition extended. It appears whole or not at all."""
    if args.out.exists():
        raise ValueError(f"{args.out} exists already: name a new folder for the predictions")
    parts, read = find_parts(args.table), partial(_as_table, args.table, table_format(args))

    def write(part: ParquetPart, path: Path) -> list[str]:
        rows = part.read()
        added = extend(read(rows)).cells.iloc[:, rows.num_columns :]
        write_extended(rows, added, path)
        return list(added.columns)

    with atomic_folder(args.out) as draft, connected(args.scheduler):
        jobs = [delayed(write)(part, draft / f"part.{k}.parquet") for k, part in enumerate(parts)]
        added, *_ = compute(*jobs)
    n_rows = sum(part.fragment.count_rows() for part in parts)
    summary = {"rows": n_rows, "added": added, "out": str(args.out)}
    show(summary, [f"Added predictions to {n_rows:,} rows. Wrote {args.out}."], as_json=args.json)
    return 0


def _as_table(path: Path, format: TableFormat, rows: Any) -> Table:
    return table_of_frame(as_pandas(rows), path, format)
