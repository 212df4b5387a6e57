"""convexmtl show: the summary of a saved model, or the numbers of each label of one task column."""

from argparse import Namespace
from typing import Any

import pandas as pd

from convexmtl.cli.inputs.recipe import read_predicting_model
from convexmtl.cli.outputs import check_table_output, deliver
from convexmtl.cli.terminal import show
from convexmtl.columns.names import matching_names, suggestion
from convexmtl.files.tables.reading import table_of_frame
from convexmtl.fitted import tensor_fits


def run(args: Namespace) -> int:
    if args.out and not args.levels:
        raise ValueError("--out needs --levels COLUMN, which makes a table")
    model = read_predicting_model(args.model).model
    if not args.levels:
        summary = model.summary()
        show(summary.to_dict(), [str(summary)], as_json=args.json)
        return 0
    check_table_output(args.out, [args.model], as_json=args.json)
    frame = _level_table(model, args)
    facts = {"rows": len(frame), "columns": [*map(str, frame.columns)]}
    deliver(table_of_frame(frame, args.model), facts, f"Listed {len(frame):,} rows.", args)
    return 0


def _level_table(model: Any, args: Namespace) -> pd.DataFrame:
    fits, columns = tensor_fits(model), {str(name): name for name in model.levels_}
    if not fits:
        raise ValueError(f"--levels needs a multilinear model, but {args.model} is a Gaussian process")
    if not (matches := matching_names(args.levels, list(columns))):
        hint = suggestion(args.levels, list(columns))
        raise ValueError(f"--levels: {args.model} has no task column {args.levels!r}: {hint}")
    tables = {label: fit.level_effects(columns[matches[0]]) for label, fit in fits.items()}
    frame: pd.DataFrame = pd.concat(tables, names=["class"]) if len(tables) > 1 else tables[""]
    return frame.reset_index(allow_duplicates=True)
