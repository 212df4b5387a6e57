"""convexmtl complete: fill the empty cells of a table's number columns, or the NaN of a .npy array."""

import re
import shlex
import warnings
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.cli.inputs.reading_options import read_main_table
from convexmtl.cli.outputs import check_free, check_table_output, deliver
from convexmtl.cli.terminal import clear_progress, show
from convexmtl.columns.names import listed
from convexmtl.completion.api import completion_of
from convexmtl.completion.result import Completion
from convexmtl.core.arrays import describe
from convexmtl.files.atomic import atomic_write, together
from convexmtl.files.tables.table import Table
from convexmtl.files.tables.writing import check_table_suffix, write_table

_IDENTIFIER = re.compile(r"(.*[ _.])?(?i:id)|.*[a-z](Id|ID)")  # id, user_id, userId


def run(args: Namespace) -> int:
    check_free([args.out, args.std_out, args.report], [args.table])
    (_complete_array if _is_array(args.table) else _complete_table)(args)
    return 0


def _complete_array(args: Namespace) -> None:
    if args.out is None or not all(map(_is_array, filter(None, [args.out, args.std_out]))):
        raise ValueError("a .npy array is written to files of the same kind, as in --out filled.npy")
    if args.labels:
        raise ValueError("--labels names columns of a table, and an array has none")
    with args.table.open("rb") as file:
        try:
            array = np.lib.format.read_array(file)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{args.table} is not a .npy file of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{args.table} holds values of type {array.dtype}, and not real numbers")
    found = _completion(array, args)
    filled = found.filled.astype(array.dtype) if found.missing.any() else array
    with together():
        for path, values in ((args.out, filled), (args.std_out, found.std)):
            if path is not None:
                with atomic_write(path) as file:
                    np.save(file, values)
        _write_report(found, None, args)
    clear_progress()
    summary = {"shape": array.shape, "filled": int(found.missing.sum()), "out": str(args.out)} | _facts(found)
    line = f"Filled {summary['filled']:,} of {describe(array.shape)} entries.{_accuracy(found)} Wrote {args.out}."
    show(summary, [line], as_json=args.json)


def _complete_table(args: Namespace) -> None:
    check_table_output(args.out, [args.table], as_json=args.json)
    for path in filter(None, [args.out, args.std_out]):
        check_table_suffix(path)
        if _is_array(path):
            raise ValueError(f"{path} is named like an array, but {args.table} is a table: name it .csv")
    table = read_main_table(args)
    rows = table.without_totals()
    numbers, others = _roles(rows, [table.find(name) for name in args.labels])
    holes, first = numbers.isna(), np.s_[:, : numbers.shape[1]]
    _warn_of_blanks(holes, table)
    found = _completion(pd.concat([numbers, others], axis=1), args)
    found = replace(found, filled=found.filled[first], std=found.std[first], missing=found.missing[first])
    filled, std = (pd.DataFrame(each, numbers.index, numbers.columns) for each in (found.filled, found.std))

    labels = [name for name in table.names if name not in numbers]
    summary = {
        "rows": len(numbers),
        "columns": numbers.shape[1],
        "filled": int(found.missing.sum()),
        "labels": labels,
    }
    line = f"Filled {summary['filled']:,} of {holes.size:,} cells in {len(numbers):,} rows."
    line += f" Labels: {listed(labels)}." * bool(labels) + _accuracy(found)
    with together():
        if args.std_out is not None:
            write_table(_with_numbers(rows, std, placed=not labels), args.std_out)
        _write_report(found, numbers.columns.tolist(), args)
        deliver(
            _with_numbers(table, filled.where(holes), placed=not labels), summary | _facts(found), line, args
        )


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _completion(data: Any, args: Namespace) -> Completion:
    return completion_of(data, error_bars=bool(args.std_out or args.report), random_state=args.seed)


def _roles(table: Table, labels: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The columns to fill, and those that only inform the filling."""
    first, numbers, others = table.names[0], {}, {}
    for name, saved_name in zip(table.names, table.header, strict=True):
        column = table.column(name)
        left_alone = name in labels or not (labels or saved_name.strip())
        if not left_alone and (column.is_numeric() or (column.is_empty() and name != first)):
            numbers[name] = column.numbers(f"; or pass --labels {shlex.quote(name)}")
            continue
        others[name] = column.labels()
        if column.holds_dates():
            with suppress(ValueError):  # dates that cannot be read for sure are still labels
                others[name] = pd.to_datetime(column.quantities(), unit="s")
    if not labels and first in numbers and len(numbers) > 2 and numbers[first].mod(1).eq(0).all():
        if _IDENTIFIER.fullmatch(first):
            others[first] = numbers.pop(first).astype("category")
        elif numbers[first].is_unique:  # a year or a dose names its row, and its size still tells
            others[first] = numbers.pop(first)
    if not any(values.notna().any() for values in numbers.values()):
        raise ValueError(f"{table.path} has no numbers to learn from: its columns are {listed(table.names)}")
    return pd.DataFrame(numbers), pd.DataFrame(others, index=table.cells.index)


def _with_numbers(table: Table, numbers: pd.DataFrame, *, placed: bool) -> Table:
    """The table with these numbers where they are not NaN. `placed` rows are known by position, so blank ones stay."""
    changed = {
        name: table.column(str(name)).filled_with(new.dropna())
        for name, new in numbers.items()
        if new.count()
    }
    cells = pd.DataFrame({name: changed.get(name, table.cells[name]) for name in table.names})
    return replace(
        table, cells=cells.reindex(range(cells.index[0], cells.index[-1] + 1)) if placed else cells
    )


def _warn_of_blanks(holes: pd.DataFrame, table: Table) -> None:
    """A column for notes, or a note below the table, looks like numbers that are all missing."""
    for kind, blank in (("column", holes.all()), ("row", holes.all(axis=1))):
        if names := blank.index[blank].tolist():
            message = (
                f"no number in {kind}(s) {listed(names)}, so those cells are filled from the others alone"
            )
            warnings.warn(f"{table.path}: {message}", stacklevel=2)


def _facts(found: Completion) -> dict[str, Any]:
    held = found.held_out
    scores = held and {
        "kind": held.kind,
        "values": len(held.truth),
        "error": held.error,
        "baseline": held.baseline_error,
    }
    return {"choices": found.choices, "residual": found.residual, "held_out": scores}


def _accuracy(found: Completion) -> str:
    if (held := found.held_out) is None:
        return ""
    return f" Held-out error: {held.error:.2g} deviations, where means have {held.baseline_error:.2g}."


def _write_report(found: Completion, names: list[str] | None, args: Namespace) -> None:
    if args.report is not None:
        from convexmtl.report import completion_page

        with atomic_write(args.report) as file:
            file.write(completion_page(found, names, title=f"Completion of {args.table.name}").encode())
