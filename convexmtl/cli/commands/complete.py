"""convexmtl complete: fill the empty cells of a table's number columns, and leave every other cell alone."""

import re
import shlex
import warnings
from argparse import Namespace
from dataclasses import replace

import pandas as pd

from convexmtl.cli.inputs.reading_options import read_main_table
from convexmtl.cli.outputs import check_table_output, deliver
from convexmtl.columns.names import listed
from convexmtl.completion import complete
from convexmtl.files.tables.table import Table

_IDENTIFIER = re.compile(r"(.*[ _.])?(?i:id)|.*[a-z](Id|ID)")  # id, user_id, userId


def run(args: Namespace) -> int:
    check_table_output(args.out, [args.table], as_json=args.json)
    table = read_main_table(args)
    numbers = _numbers(table.without_totals(), [table.find(name) for name in args.labels])
    holes = numbers.isna()
    _warn_of_blanks(holes, table)
    filled = complete(numbers, random_state=args.seed)
    changed = {
        name: table.column(name).filled_with(filled[name][holes[name]])
        for name in numbers.columns[holes.any()]
    }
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
    first, numbers = table.names[0], {}
    for name, saved_name in zip(table.names, table.header, strict=True):
        column = table.column(name)
        if name in labels or not (labels or saved_name.strip()):
            continue
        if column.is_numeric() or (column.is_empty() and name != first):
            numbers[name] = column.numbers(f"; or pass --labels {shlex.quote(name)}")
    if not labels and first in numbers and len(numbers) > 2 and _identifies_rows(numbers[first]):
        del numbers[first]
    if not any(values.notna().any() for values in numbers.values()):
        raise ValueError(f"{table.path} has no numbers to learn from: its columns are {listed(table.names)}")
    return pd.DataFrame(numbers)


def _identifies_rows(values: pd.Series) -> bool:
    """Whole numbers that rise from row to row as years do, or that are named as identifiers."""
    rising = values.diff().iloc[1:].gt(0).all()
    return bool(values.mod(1).eq(0).all() and (rising or _IDENTIFIER.fullmatch(str(values.name))))


def _warn_of_blanks(holes: pd.DataFrame, table: Table) -> None:
    """A column for notes, or a note below the table, looks like numbers that are all missing."""
    for kind, blank in (("column", holes.all()), ("row", holes.all(axis=1))):
        if names := blank.index[blank].tolist():
            message = f"no number in {kind}(s) {listed(names)}, so those cells are filled with mere averages"
            warnings.warn(f"{table.path}: {message}", stacklevel=2)
