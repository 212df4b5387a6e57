"""One self-contained HTML page about a fitted model: no script, and nothing fetched."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from convexmtl import __version__, progress
from convexmtl.files.atomic import FilePath, atomic_write
from convexmtl.fitted import tensor_fits
from convexmtl.report import wording
from convexmtl.report.holdout import Holdout
from convexmtl.report.summary import Summary, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_FITS = 5  # classes whose tensors are drawn
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 52rem;
       margin: 0 auto; padding: 1rem 1.2rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: .4rem 0 }
h2 { font-size: 1.15rem; margin: 1.4rem 0 .4rem; padding-top: .7rem; border-top: 1px solid #d7dde3 }
p { margin: .4rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.4rem .15rem 0; overflow-wrap: break-word }
thead th, p, figcaption, footer { color: #52606d; font-size: .9rem; font-weight: normal }
.tables { display: flex; flex-wrap: wrap; gap: .6rem 2.5rem; align-items: start; overflow-x: auto }
figure { margin: 1rem 0 1.6rem } img { width: 100%; height: auto }
"""


def write_report(path: FilePath, model: Any, holdout: Holdout | None = None, *, title: str = "Fit") -> None:
    """Save the page. `holdout` comes from `hold_out`; without it the page has no accuracy to show."""
    page = render_report(model, holdout, summarise(model, holdout), title)
    with atomic_write(path) as file:
        file.write(page)


def render_report(model: Any, holdout: Holdout | None, summary: Summary, title: str) -> bytes:
    progress.report("drawing the report")
    body = [
        f"<h1>{escape(title)}</h1>",
        *_accuracy(summary),
        *_sharing(summary),
        *_certificate(summary),
        "<h2>Data</h2>",
        _table(wording.data_rows(summary)),
        *_pictures(model, holdout),
        f"<footer>Written by convexmtl {__version__}.</footer>",
    ]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    page = "\n".join(
        ["<!doctype html>", f'<html lang="en"><head>{head}</head><body>', *body, "</body></html>"]
    )
    return page.encode(errors="replace")


def _accuracy(summary: Summary) -> Iterator[str]:
    if "holdout" not in summary:
        return
    yield "<h2>Held-out accuracy</h2>"
    yield _side_by_side(
        _table(
            (
                [wording.SCORES[name], *(wording.score_text(name, each[name]) for each in scores.values())]
                for name in scores["model"]
            ),
            [target, "this model", "pooled model"],
        )
        for target, scores in summary["holdout"]["scores"].items()
    )
    yield (
        f"<p>Measured on {summary['holdout']['rows']:,} rows that neither model saw. The pooled model is one "
        "fit for all tasks. The model described below was then fitted to all rows.</p>"
    )


def _sharing(summary: Summary) -> Iterator[str]:
    yield "<h2>What was shared</h2>"
    for suffix, facts in wording.fits(summary).items():
        tables = []
        if "ranks" in facts:
            rows = ([mode, f"{facts['levels'][mode]:,}", rank] for mode, rank in facts["ranks"].items())
            tables.append(_table(rows, [f"mode{suffix}", "levels", "rank"]))
        if facts["variances"]:
            total = sum(facts["variances"].values()) or 1.0
            renamed = {"noise": "the tensor and noise"} if "ranks" in facts else {}
            rows = (
                [renamed.get(term, term), f"{100 * each / total:.1f} %"]
                for term, each in facts["variances"].items()
            )
            tables.append(_table(rows, ["term", "share of variance"]))
        yield _side_by_side(tables)
    if "kernel" in summary:
        yield (
            "<p>Each term is a product of two ways in which labels can be alike. Under “constant” all are, and "
            "under “identity” none; the others come from the side tables, from which pairs have rows, or from "
            "the responses.</p>"
        )
    else:
        yield (
            "<p>A rank of r means that the levels of that mode differ through r common factors; 0 means that "
            "they needed none. Offsets and shared slopes lie outside the tensor.</p>"
        )


def _certificate(summary: Summary) -> Iterator[str]:
    yield "<h2>Certificate</h2>"
    rows = [row for row in wording.model_rows(summary) if row[0].startswith("Model")]
    yield _table([*wording.certificate_rows(summary), *rows])
    if "kernel" in summary:
        yield "<p>The residual is ‖(K + noise I) coef − y‖ / ‖y‖, recomputed after the solve.</p>"
    else:
        yield "<p>No choice of weights can lower the objective by more than this share of it.</p>"


def _pictures(model: Any, holdout: Holdout | None) -> Iterator[str]:
    from convexmtl import plots

    fits = tensor_fits(model)
    yield "<h2>Predictions</h2>"
    if holdout is not None and holdout.classifying:
        known = holdout.observed.notna().to_numpy()
        figure = plots.confusion(holdout.observed.to_numpy()[known], holdout.predicted[known])
        yield _figure(figure, "Predicted against observed classes, on the held-out rows.")
    elif holdout is not None:
        figure = plots.predicted_against_observed(holdout.observed, holdout.predicted)
        yield _figure(figure, "Predicted against observed, on the held-out rows. The dotted line is perfect.")
    yield _figure(plots.task_grid(model), "The task grid: observed and imputed.")
    for label, fit in list(fits.items())[:_MAX_FITS]:
        yield f"<h2>The tensor{f' of class {escape(label)}' if label else ''}</h2>"
        if any(fit.solution_.ranks):
            yield _figure(plots.singular_values(fit), "Singular values along each mode.")
            yield _figure(plots.factors(fit), "Factors: levels of like colour behave alike.")
        else:
            yield "<p>The tensor is zero: it adds nothing to the offsets and shared slopes.</p>"
        if not fit.cv_results_.empty:
            yield _figure(plots.validation_curve(fit), "The validation curve: lower is better.")
        if hasattr(fit, "problem_"):
            yield _figure(plots.regularisation_path(fit), "The regularisation path of the chosen norm.")
    if len(fits) > _MAX_FITS:
        yield f"<p>The first {_MAX_FITS} of {len(fits)} classes are drawn.</p>"


def _figure(figure: "Figure", caption: str) -> str:
    import matplotlib

    image = io.BytesIO()
    # Text stays text, so the browser draws any script, whatever glyphs matplotlib's own font has.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "convexmtl"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(
            image, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'


def _table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{escape(str(first))}</th>{''.join(f'<td>{escape(str(cell))}</td>' for cell in rest)}</tr>"
        for first, *rest in rows
    )
    return f"<table>{head and f'<thead><tr>{head}</tr></thead>'}<tbody>{body}</tbody></table>"


def _side_by_side(tables: Iterable[str]) -> str:
    return f'<div class="tables">{"".join(tables)}</div>'
