"""From flags to the way in which the main table and each side table are read."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convexmtl import progress
from convexmtl.files.tables.formats import TableFormat
from convexmtl.files.tables.reading import read_table
from convexmtl.files.tables.table import Table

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


def read_main_table(args: Namespace) -> Table:
    progress.report(f"reading {args.table}")
    return read_table(args.table, table_format(args))


def side_files(args: Namespace) -> list[SideFile]:
    """Each COLUMN=FILE, with the OPTION=VALUE words after it. Three options are inherited."""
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
