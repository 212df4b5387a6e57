"""Every command and flag. Nothing heavy is imported here, so that --help answers at once."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from convexmtl import __version__

_TABLE = "a CSV, TSV, xlsx or Parquet file"
_ROLES = "TABLE --target COLUMN --tasks COLUMN [COLUMN ...]"


class _TerseParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"convexmtl: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _TerseParser(
        prog="convexmtl",
        description="Learn many related tasks at once, with a proof that each fit is optimal.",
        epilog="examples:\n  convexmtl demo\n"
        "  convexmtl fit school.csv --target score --tasks school year --out school.npz\n"
        "  convexmtl predict school.npz new.csv",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"convexmtl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    for define in (_demo, _fit, _predict, _show, _complete, _check):
        define(commands)
    return parser


def _command(commands: Any, usage: str, purpose: str, *examples: str) -> argparse.ArgumentParser:
    """`usage` is the command's name and its operands."""
    name = usage.split()[0]
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        usage=f"convexmtl {usage} [options]",
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog="examples:" + "".join(f"\n  convexmtl {name} {each}".rstrip() for each in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    return parser


def _demo(commands: Any) -> None:
    parser = _command(commands, "demo", "impute whole missing tasks on generated data", "", "--out demo.csv")
    parser.add_argument("--out", type=Path, metavar="FILE", help="save the generated table, to try fit on")
    _seed(parser)


def _fit(commands: Any) -> None:
    examples = (
        "school.csv --target score --tasks school year --out school.npz --report school.html",
        "cases.csv --target cases --tasks state year --exposure population --holdout-by last:year",
        "ratings.csv --target rating --tasks user film --model gp --side user=users.csv --out gp.npz",
    )
    parser = _command(commands, f"fit {_ROLES}", "fit a model to a table", *examples)
    parser.add_argument("table", type=Path, help=f"{_TABLE}, or a folder of Parquet files")
    column = _columns(parser, required=True).add_argument
    weights = "each row's precision; for a classifier, its count of trials"
    column("--weights", dest="weight_column", metavar="COLUMN", help=weights)
    results = parser.add_argument_group("results").add_argument
    results("--out", type=Path, metavar="FILE", help="where to save the model")
    holdout = "score each kind of use on this share of the table, then refit on all"
    results("--holdout", type=_SHARE, metavar="SHARE", help=holdout)
    kinds = "rows (default), tasks, COLUMN for new labels, or last:COLUMN"
    results("--holdout-by", metavar="KIND", help=f"the leading use: {kinds}; implies --holdout 0.2")
    results("--report", type=Path, metavar="FILE", help="write an HTML page; implies --holdout 0.2")
    model = _model(parser).add_argument
    model("--model", choices=["multilinear", "gp"], default="multilinear", help="default: multilinear")
    model("--kernel", choices=["auto", "side", "self_measuring", "product"], help="for --model gp")
    model("--radius", type=_NOT_NEGATIVE, help="a bound on the norm, in place of --alpha")
    model("--effects", choices=["auto", "none"], help="offsets and shared slopes (default: auto)")
    model(
        "--effect",
        nargs="+",
        action="append",
        default=[],
        metavar="ROLE=COLUMN",
        help="one effect by name, in place of auto; repeat it, as in --effect per=Chick --effect slope=Time per=Chick",
    )
    model("--link", choices=["auto", "identity", "log"], help="default: auto")
    model("--curves", **_many(), help="features that may act through a curve, or none (default: auto)")
    model("--ordered", **_many(), help="task columns whose labels have an order, or none (default: auto)")
    refine = "refit within the convex fit's subspaces (default: auto)"
    model("--refine", choices=["auto", "yes", "no"], help=refine)
    model("--weighting", choices=["samples", "tasks"], help="what counts equally (default: samples)")
    model("--solver", choices=["fast", "reference"], help="default: fast")
    model("--cv", type=_number(int, "2 or more", lambda n: n >= 2), metavar="FOLDS", help="default: 5")
    model("--jobs", dest="n_jobs", type=_JOBS, metavar="N", help="fits at once")
    _scheduler(parser)
    _reading(parser)


def _predict(commands: Any) -> None:
    examples = "school.npz new.csv --out predictions.csv", "school.npz new.csv --interval 0.9"
    parser = _command(commands, "predict MODEL TABLE", "add predictions to a table", *examples)
    parser.add_argument("model", type=Path, help="a saved model")
    parser.add_argument("table", type=Path, help=f"{_TABLE}, or a folder of Parquet files")
    parser.add_argument("--std", action="store_true", help="add the standard deviation of a new observation")
    interval = "add the ends of an interval that holds it with this chance"
    parser.add_argument("--interval", type=_LEVEL, metavar="LEVEL", help=interval)
    _table_out(parser)
    _scheduler(parser)
    _reading(parser)


def _show(commands: Any) -> None:
    examples = "school.npz", "school.npz --levels school --out schools.csv"
    parser = _command(commands, "show MODEL", "say what a saved model found", *examples)
    parser.add_argument("model", type=Path, help="a saved model")
    parser.add_argument(
        "--levels", metavar="COLUMN", help="give a table with the offset and slopes of each of its labels"
    )
    _table_out(parser)


def _complete(commands: Any) -> None:
    example = "table.csv --out filled.csv"
    parser = _command(commands, "complete TABLE", "fill the holes of a wide table", example)
    add = parser.add_argument
    add("table", type=Path, help=f"{_TABLE}, or a .npy array with NaN")
    add("--labels", **_many(), help="columns that are not to be filled, besides those of text")
    _table_out(parser)
    add("--std-out", type=Path, metavar="FILE", help="write the error bars, in the same layout")
    add("--report", type=Path, metavar="FILE", help="write an HTML page")
    _seed(parser)
    _reading(parser)


def _check(commands: Any) -> None:
    purpose = "compare the fast solvers, or your own, with the exact answer"
    examples = "", "school.csv --target score --tasks school year", "--problem case.npz --weights theirs.npz"
    parser = _command(commands, f"check [{_ROLES}]", purpose, *examples)
    parser.add_argument("table", type=Path, nargs="?", help=f"{_TABLE} (default: generated problems)")
    _columns(parser, required=False)
    parser.set_defaults(weight_column=None, holdout_by=None)
    _model(parser)
    own = parser.add_argument_group("your own solver").add_argument
    own("--export", type=Path, metavar="FOLDER", help="write the hard cases as .npz and .mat")
    own("--problem", type=Path, metavar="FILE", help="one of those cases, or yours in the same layout")
    own("--weights", type=Path, metavar="FILE", help="your solver's answer to it")
    own("--tol", type=_POSITIVE, default=1e-4, help="the largest gap that passes (default: 1e-4)")
    _reading(parser)


def _columns(parser: argparse.ArgumentParser, *, required: bool) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("columns")
    add = group.add_argument
    add("--target", **_many(), required=required, help="what to predict; several make one more task mode")
    add("--tasks", **_many(), required=required, help="the labels that say which task a row belongs to")
    add("--features", **_many(), help="use these alone (default: every other column)")
    add("--drop", **_many(), help="leave these out")
    add("--categorical", **_many(), help="take these as categories, even if they hold numbers")
    add(
        "--side",
        **_many("COLUMN=FILE"),
        help="a table about the labels in COLUMN, followed by its own reading options, as in "
        "--side user=u.user names=user,age,sex encoding=latin-1; key=NAME if it calls COLUMN otherwise",
    )
    add(
        "--exposure", metavar="COLUMN", help="what a count is proportional to, such as a population or a time"
    )
    return group


def _model(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("model")
    norms = "overlapped, latent, scaled_latent, mode:COLUMN, mode:features or ridge (default: auto)"
    group.add_argument("--norm", **_many("NORM"), help=norms)
    group.add_argument("--alpha", type=_POSITIVE, help="the weight of the norm (default: auto)")
    group.add_argument(
        "--loss",
        metavar="NAME[:NUMBER]",
        help="squared, absolute, huber[:DELTA], quantile:Q or poisson; logistic or hinge for classes "
        "(default: squared, or logistic for a yes/no target)",
    )
    _seed(group)
    return group


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table").add_argument
    add("--sep", metavar="SIGN", help="default: whichever of tab ; | , splits the rows")
    add("--decimal", metavar="SIGN", help="the decimal mark, . or , (default: as the first rows show)")
    add("--encoding", metavar="NAME", help="such as cp1252, latin-1 or utf-16 (default: utf-8)")
    add("--sheet", metavar="NAME", help="its name, or its number from 1 (default: the first)")
    add("--skip-rows", metavar="N", help="rows above the header (default: those of one cell)")
    add("--names", **_many(), help="for a file without a header; a final ... numbers the other columns")
    add("--missing", **_many("TEXT"), help="cells that mean no value, such as '?' or -999")


def _scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def _table_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"{_TABLE} (default: standard output)")


def _seed(parser: argparse._ActionsContainer) -> None:
    seed = _number(int, "a whole number from 0 to 2^32 - 1", lambda n: 0 <= n < 2**32)
    parser.add_argument("--seed", type=seed, default=0, metavar="N", help="default: 0")


def _many(metavar: str = "COLUMN") -> dict[str, Any]:
    return {"nargs": "+", "action": "extend", "default": [], "metavar": metavar}


def _number(kind: type[float], wanted: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (accepts(value := kind(text)) and math.isfinite(value)):
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text}")
        return value

    return number


_SHARE = _number(float, "between 0 and 1, such as 0.2", lambda value: 0 < value < 1)
_LEVEL = _number(float, "between 0 and 1, such as 0.9", lambda value: 0 < value < 1)
_JOBS = _number(int, "a count, or -1", bool)
_POSITIVE = _number(float, "positive", lambda value: value > 0)
_NOT_NEGATIVE = _number(float, "0 or more", lambda value: value >= 0)
