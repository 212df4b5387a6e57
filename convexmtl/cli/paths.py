"""The files that a command names: how to read them, and whether its outputs can be written."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convexmtl.cli.terminal import clear_progress, show
from convexmtl.files.atomic import check_writable
from convexmtl.files.formats import TableFormat
from convexmtl.files.tables import Table
from convexmtl.files.writing import check_output, write_table

_READING_OPTIONS = ("sep", "decimal", "encoding", "sheet", "skip_rows", "names", "missing")
_SPELLED_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}


@dataclass(frozen=True)
class SideFile:
    """A table about the labels in `column` of the main table, which it keeps in its own column `key`."""

    column: str
    key: str
    path: Path
    format: TableFormat


def table_format(args: Namespace) -> TableFormat:
    options = {name: getattr(args, name) for name in _READING_OPTIONS}
    return _with_options(TableFormat(), {name: value for name, value in options.items() if value})


def side_files(args: Namespace) -> list[SideFile]:
    """Each COLUMN=FILE, with the OPTION=VALUE words after it. The marks and encoding are inherited."""
    main = table_format(args)
    inherited = TableFormat(decimal=main.decimal, encoding=main.encoding, missing=main.missing, is_side=True)
    sides: list[SideFile] = []
    for word in args.side:
        name, equals, value = word.partition("=")
        option = name.replace("-", "_")
        if not (name and equals and value):
            raise ValueError(f"--side takes COLUMN=FILE, then options such as sep=';', not {word!r}")
        if sides and option == "key":
            sides[-1] = replace(sides[-1], key=value)
        elif sides and option in _READING_OPTIONS:
            given = {option: value.split(",") if option in ("names", "missing") else value}
            sides[-1] = replace(sides[-1], format=_with_options(sides[-1].format, given))
        else:
            sides.append(SideFile(name, name, Path(value).expanduser(), inherited))
    return sides


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Fail before the work if an output cannot be written, or would replace a file that is needed."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        check_writable(path)
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or output of this command: choose another name")
        taken.append(path.resolve())


def check_table_output(args: Namespace, inputs: Sequence[Path]) -> None:
    if args.json and args.out is None:
        raise ValueError("--json needs --out, because the table would share standard output with it")
    check_outputs([args.out], inputs)
    check_output(args.out)


def deliver(table: Table, summary: dict[str, Any], line: str, args: Namespace) -> None:
    """The table on standard output; or in --out, with the summary on standard output."""
    clear_progress()
    write_table(table, args.out)
    if args.out is not None:
        show(summary | {"out": str(args.out)}, [f"{line} Wrote {args.out}."], as_json=args.json)


def _with_options(format: TableFormat, typed: dict[str, Any]) -> TableFormat:
    options = dict(typed)
    if "sep" in typed:
        options["sep"] = _SPELLED_SEPARATORS.get(typed["sep"], typed["sep"])
    if "skip_rows" in typed:
        if not typed["skip_rows"].isdecimal():
            raise ValueError(f"{format.flag('skip-rows', typed['skip_rows'])}: give a number of rows")
        options["skip_rows"] = int(typed["skip_rows"])
    if "names" in typed:
        options["names"] = tuple(typed["names"] if len(typed["names"]) > 1 else typed["names"][0].split(","))
    if "missing" in typed:
        options["missing"] = (*format.missing, *(marker.strip() for marker in typed["missing"]))
    return replace(format, **options)
