"""convexmtl fit: from a table to a saved model, a summary and a report."""

import warnings
from argparse import Namespace
from importlib import import_module
from typing import Any

from convexmtl.cli.inputs.dataset import Dataset, read_dataset
from convexmtl.cli.inputs.estimators import check_options, connected, gaussian_process, multilinear
from convexmtl.cli.inputs.reading_options import side_files, table_format
from convexmtl.cli.outputs import check_fit_outputs
from convexmtl.cli.terminal import aligned, show, wrapped
from convexmtl.columns.sides import join
from convexmtl.files.atomic import atomic_write
from convexmtl.files.models import save_model
from convexmtl.fitted import tensor_fits
from convexmtl.report import Holdout, hold_out, render_report, summarise, wording
from convexmtl.report.facts import Facts
from convexmtl.report.findings import findings

_USUAL_SHARE = 0.2


def run(args: Namespace) -> int:
    check_options(args)
    check_fit_outputs(args, [args.table, *(side.path for side in side_files(args))])
    if args.report:
        import_module("matplotlib")  # if it is absent, say so before the work
    warnings.filterwarnings("ignore", "the side table for")  # reading it said the same, with the file's name
    with connected(args.scheduler):
        model, data, holdout = _fit_lazily(args) or _fit_in_memory(args)

    facts = summarise(model, holdout) | _describe(data, model)
    title = f"{', '.join(data.targets.columns)} in {args.table.name}"
    if args.out:
        stacked = list(data.targets) if args.model == "gp" and data.targets.shape[1] > 1 else []
        notes = {"missing": table_format(args).missing, "dates": data.dates, "stacked": stacked}
        save_model(args.out, model, notes)
    if args.report:
        with atomic_write(args.report) as file:
            file.write(render_report(model, holdout, facts, title))
    facts |= {name: path and str(path) for name, path in (("out", args.out), ("report", args.report))}
    show(facts, _lines(facts), as_json=args.json)
    return 0


def _fit_in_memory(args: Namespace) -> tuple[Any, Dataset, Holdout | None]:
    data = read_dataset(args, gp=args.model == "gp")
    model, rows = gaussian_process(args, data) if args.model == "gp" else (multilinear(args, data), data)
    return model, data, _score_and_fit(args, model, rows)


def _fit_lazily(args: Namespace) -> tuple[Any, Dataset, Holdout | None] | None:
    """None unless the table is a folder, and the model one that can be fitted a partition at a time."""
    plain = args.model != "gp" and args.loss in (None, "squared", "poisson") and len(args.target) == 1
    if not (plain and args.table.is_dir()):
        return None
    from convexmtl.cli.inputs.folders import Folder  # Dask is an extra

    if (folder := Folder(args)).sample.classifying:
        return None
    model = multilinear(args, folder.sample)
    holdout = _score_and_fit(args, model, folder.dataset())
    return model, folder.counted(model.n_rows_), holdout


def _score_and_fit(args: Namespace, model: Any, data: Dataset) -> Holdout | None:
    holdout = None
    if args.holdout or args.holdout_by or args.report:
        options = {"by": data.by, "hidden": data.hidden, "sample_weight": data.weights, "seed": args.seed}
        holdout = hold_out(model, data.X, data.y, args.holdout or _USUAL_SHARE, **options)
    model.fit(data.X.drop(columns=data.hidden), data.y, sample_weight=data.weights)
    return holdout


def _describe(data: Dataset, model: Any) -> Facts:
    """Which rows and columns were used, and as what."""
    tables = [model.encoder_.kinds] if tensor_fits(model) else model.side_columns_.values()
    ignored = [name for kinds in tables for name, kind in kinds.items() if kind == "ignored"]
    others = {*data.tasks, *data.hidden, data.exposure, *(side.column for side in data.sides), *ignored}
    joined = join(data.X, data.sides)
    used = joined[[name for name in joined if name not in others]]
    columns = {
        "numbers": list(used.select_dtypes("number")),
        "categories": list(used.select_dtypes("category")),
        "left_out": data.columns_left_out | dict.fromkeys(ignored, "empty, constant or never repeated"),
    }
    if len(used) == data.n_rows:  # of a folder, only the first partition is at hand
        columns["missing_cells"] = {name: int(count) for name, count in used.isna().sum().items() if count}
    return {
        "rows": data.n_rows,
        "rows_left_out": data.rows_left_out,
        "targets": list(data.targets),
        "dates": list(data.dates),
        "exposure": data.exposure,
        "weights": None if data.weights is None else data.weights.name,
        "columns": columns,
    }


def _lines(facts: Facts) -> list[str]:
    rows = [*wording.data_rows(facts), *wording.model_rows(facts), *wording.certificate_rows(facts)]
    rows.append(("Saved", facts["out"] or "nothing: pass --out FILE to keep the model"))
    if facts["report"]:
        rows.append(("Report", facts["report"]))
    parts = [wrapped(findings(facts)), *map(aligned, wording.holdout_tables(facts)), aligned(rows)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines).splitlines()
