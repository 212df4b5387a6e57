"""The files that a command writes. Each is checked before the work starts."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from convexmtl.cli.terminal import clear_progress, show
from convexmtl.files.atomic import check_writable
from convexmtl.files.tables.formats import PARQUET, WORKBOOKS
from convexmtl.files.tables.table import Table
from convexmtl.files.tables.writing import check_table_suffix, write_table


def check_fit_outputs(args: Namespace, inputs: Sequence[Path]) -> None:
    check_free([args.out, args.report], inputs)
    for path, kind, suffix in (
        (args.out, "--out is a model", ".npz"),
        (args.report, "--report is a page", ".html"),
    ):
        if path and path.suffix.lower() in (".csv", ".tsv", *WORKBOOKS, *PARQUET):
            raise ValueError(f"{path} is named like a table, but {kind}: call it {path.with_suffix(suffix)}")


def check_table_output(out: Path | None, inputs: Sequence[Path], *, as_json: bool = False) -> None:
    if out is not None:
        check_free([out], inputs)
        check_table_suffix(out)
    elif as_json:
        raise ValueError("--json needs --out, because the table would share standard output with it")


def deliver(table: Table, summary: dict[str, Any], line: str, args: Namespace) -> None:
    """The table on standard output; or in --out, with the summary on standard output."""
    clear_progress()
    write_table(table, args.out)
    if args.out is not None:
        show(summary | {"out": str(args.out)}, [f"{line} Wrote {args.out}."], as_json=args.json)


def check_free(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Each output can be written, and replaces no file that the command needs."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        check_writable(path)
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or output of this command: choose another name")
        taken.append(path.resolve())
