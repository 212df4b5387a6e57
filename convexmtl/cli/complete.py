"""convexmtl complete: fill the empty cells of a table's number columns, and leave every other cell alone."""

import shlex
from argparse import Namespace
from dataclasses import replace

import pandas as pd

from convexmtl.cli.paths import check_table_output, deliver, table_format
from convexmtl.completion import complete
from convexmtl.files.reading import read_table
from convexmtl.files.tables import Table, listed


def run(args: Namespace) -> int:
    check_table_output(args, [args.table])
    table = read_table(args.table, table_format(args))
    table.warn_of_totals()
    numbers = _numbers(table, [table.find(name) for name in args.labels])
    holes = numbers.isna()
    filled = complete(numbers, random_state=args.seed)
    changed = {name: _fill(table, name, filled[name][holes[name]]) for name in numbers.columns[holes.any()]}
    cells = pd.DataFrame({name: changed.get(name, table.cells[name]) for name in table.names})
    labels = [name for name in table.names if name not in numbers]
    if not labels:  # a row is then known by its position alone, which dropping a blank one would shift
        cells = cells.reindex(range(cells.index[0], cells.index[-1] + 1))

    n_filled = int(holes.to_numpy().sum())
    summary = {"rows": len(numbers), "columns": numbers.shape[1], "filled": n_filled, "labels": labels}
    line = f"Filled {n_filled:,} of {holes.size:,} cells in {len(numbers):,} rows."
    deliver(replace(table, cells=cells), summary, line + f" Labels: {listed(labels)}." * bool(labels), args)
    return 0


def _numbers(table: Table, labels: list[str]) -> pd.DataFrame:
    columns = {name: table.column(name) for name in table.names if name not in labels}
    first = table.names[0]
    if not labels and not table.header[0].strip():
        del columns[first]
    numbers = {
        name: column.numbers(f"; or pass --labels {shlex.quote(name)}")
        for name, column in columns.items()
        if column.is_numeric() or (column.is_empty() and name != first)
    }
    if not labels and first in numbers and len(numbers) > 2 and _counts_rows(numbers[first]):
        del numbers[first]
    if not any(column.notna().any() for column in numbers.values()):
        raise ValueError(f"{table.path} has no numbers to learn from: its columns are {listed(table.names)}")
    return pd.DataFrame(numbers)


def _counts_rows(values: pd.Series) -> bool:
    """Whole numbers that rise from row to row, as identifiers and years do."""
    return bool(values.mod(1).eq(0).all() and values.diff().iloc[1:].gt(0).all())


def _fill(table: Table, name: str, estimates: pd.Series) -> pd.Series:
    cells = table.cells[name]
    if isinstance(cells.dtype, pd.StringDtype):
        estimates = estimates.map(lambda value: f"{value:.12g}".replace(".", table.format.decimal))
    elif cells.dtype != object:
        cells = cells.astype("Float64")
    return cells.mask(cells.index.isin(estimates.index), estimates)
