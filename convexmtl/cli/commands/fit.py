"""convexmtl fit: from a table to a saved model, a summary and a report."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from convexmtl.cli.inputs.dataset import Dataset, read_dataset
from convexmtl.cli.inputs.estimators import check_options, gaussian_process, multilinear
from convexmtl.cli.inputs.reading_options import side_files
from convexmtl.cli.inputs.recipe import notes_on
from convexmtl.cli.outputs import check_fit_outputs
from convexmtl.cli.terminal import aligned, show
from convexmtl.files.atomic import atomic_write
from convexmtl.files.models import save_model
from convexmtl.fitted import tensor_fits
from convexmtl.report import Holdout, hold_out, render_report, summarise, wording
from convexmtl.report.summary import Summary

_REPORT_HOLDOUT = 0.2


def run(args: Namespace) -> int:
    check_options(args)
    check_fit_outputs(args, [args.table, *(side.path for side in side_files(args))])
    if args.report:
        import_module("matplotlib")  # if it is absent, say so before the work
    share = args.holdout or (_REPORT_HOLDOUT if args.report else None)
    with _on_cluster(args.scheduler) if args.scheduler else nullcontext():
        model, data, holdout = (_fit_lazily if _is_lazy(args) else _fit_in_memory)(args, share)

    summary = summarise(model, holdout) | _describe(data, model)
    title = f"{', '.join(data.targets.columns)} in {args.table.name}"
    page = render_report(model, holdout, summary, title) if args.report else None
    if args.out:
        save_model(args.out, model, notes_on(model, data, args))
    if page:
        with atomic_write(args.report) as file:
            file.write(page)
    summary |= {name: path and str(path) for name, path in (("out", args.out), ("report", args.report))}
    show(summary, _lines(summary), as_json=args.json)
    return 0


def _on_cluster(address: str) -> AbstractContextManager[None]:
    from convexmtl.cli.inputs.cluster import connected  # Dask is an extra

    return connected(address)


def _is_lazy(args: Namespace) -> bool:
    """Whether the table is a folder, and the model one that can be fitted a partition at a time."""
    plain = args.model != "gp" and args.loss in (None, "squared") and len(args.target) == 1
    return plain and args.table.is_dir()


def _fit_in_memory(args: Namespace, share: float | None) -> tuple[Any, Dataset, Holdout | None]:
    gp = args.model == "gp"
    data = read_dataset(args, gp=gp)
    model, fitted = gaussian_process(args, data) if gp else (multilinear(args, data.tasks), data)
    X = fitted.joined()
    holdout = hold_out(model, X, fitted.y, share, seed=args.seed) if share else None
    return model.fit(X[fitted.tasks] if gp else X, fitted.y), data, holdout


def _fit_lazily(args: Namespace, share: float | None) -> tuple[Any, Dataset, Holdout | None]:
    from convexmtl.cli.inputs.cluster import Folder

    folder = Folder(args)
    model = multilinear(args, folder.sample.tasks)
    holdout = folder.hold_out(model, share, args.seed) if share else None
    model.fit(folder.X, folder.y)
    return model, folder.dataset(model.n_rows_), holdout


def _describe(data: Dataset, model: Any) -> Summary:
    """Which rows and columns were used, and as what."""
    tables = [model.encoder_.kinds] if tensor_fits(model) else model.side_columns_.values()
    ignored = [name for kinds in tables for name, kind in kinds.items() if kind == "ignored"]
    used = data.joined().drop(columns=[*data.tasks, *ignored])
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
        "columns": columns,
    }


def _lines(summary: Summary) -> list[str]:
    parts = (wording.data_rows, wording.model_rows, wording.certificate_rows, wording.holdout_rows)
    rows = [row for part in parts for row in part(summary)]
    rows.append(("Saved", summary["out"] or "nothing: pass --out FILE to keep the model"))
    if summary["report"]:
        rows.append(("Report", summary["report"]))
    return aligned(rows)
