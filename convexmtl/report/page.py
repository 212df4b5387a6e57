"""One HTML page about a fitted model: what it found and how well it predicts, and last the solver's details."""

from collections.abc import Iterator
from typing import Any

from convexmtl import progress
from convexmtl.files.atomic import FilePath, atomic_write
from convexmtl.fitted import tensor_fits
from convexmtl.report import wording
from convexmtl.report.accuracy import Holdout
from convexmtl.report.facts import Facts, summarise
from convexmtl.report.findings import findings
from convexmtl.report.markup import bullets, document, folded, picture, tables, tag

_MAX_FITS = 5  # classes that are described
_SCALES = {"identity": "in the target's units", "log": "on the log scale", "logit": "in log odds"}


def write_report(path: FilePath, model: Any, holdout: Holdout | None = None, *, title: str = "Fit") -> None:
    """Save the page. `holdout` comes from `hold_out`; without it the page has no accuracy to show."""
    page = render_report(model, holdout, summarise(model, holdout), title)
    with atomic_write(path) as file:
        file.write(page)


def render_report(model: Any, holdout: Holdout | None, facts: Facts, title: str) -> bytes:
    from convexmtl import plots

    progress.report("drawing the report")
    fits = dict(zip(wording.fits(facts), tensor_fits(model).values(), strict=False))
    shown = list(wording.fits(facts).items())[:_MAX_FITS]
    body = [bullets(findings(facts)), *(_accuracy(facts) if holdout else ())]
    for suffix, own in shown:
        body += [tag("h2", f"What the data say{suffix}"), *_effects(facts | own, fits.get(suffix))]
    if len(fits) > _MAX_FITS:
        body.append(tag("p", f"The first {_MAX_FITS} of {len(fits)} classes are described."))
    body += _errors(holdout) if holdout else ()
    body += [tag("h2", "Data"), tables(wording.data_rows(facts), header=False)]
    if facts["observed_tasks"] < facts["possible_tasks"]:
        body.append(picture(plots.task_grid(model), "Which tasks have rows, and which are imputed."))
    rows = [*wording.model_rows(facts), *wording.certificate_rows(facts)]
    body += [tag("h2", "How it was fitted"), tables(rows, header=False)]
    for suffix, own in shown if fits else ():
        body += _tensor(own, fits[suffix], suffix)
    return document(title, body).encode(errors="replace")


def _accuracy(facts: Facts) -> Iterator[str]:
    yield tag("h2", "How well it predicts")
    yield tables(*wording.holdout_tables(facts))
    yield tag(
        "p",
        "For each use, a copy of the model was fitted without those rows. ± is one standard error. The pooled model "
        "is one fit for all tasks, and the baseline is the best of a few simple rules. The model described below "
        "was then fitted to all rows.",
    )
    yield folded("Every score", tables(*wording.score_tables(facts)))


def _effects(facts: Facts, fit: Any) -> Iterator[str]:
    from convexmtl import plots

    yield tables(*filter(None, [wording.shared_table(facts), wording.variance_table(facts)]))
    if fit is None:
        yield tag(
            "p",
            "Each term is a product of ways in which labels can be alike. Under “constant” all are, and under "
            "“identity” none; the others come from the side tables, from which tasks have rows, or from the responses.",
        )
        return
    scale = "on the classifier's score" if facts["loss"] == "hinge" else _SCALES[facts["link"]]
    if facts["n_targets"] > 1:
        scale += " (averaged over the targets; in their standard deviations if their units differ)"
    if facts["shared"]:
        caveat = "They are associations, and need not be causes."
        yield tag("p", f"Shared effects hold for an average task, {scale}. {caveat}")
    if facts["curves"]:
        figure = plots.curves(fit, facts.get("dates", ()))
        yield picture(figure, f"Curves and trends, {scale}, with 95 % bands.")
    if unordered := [name for name in fit.tasks_ if str(name) not in facts["curves"]]:
        yield picture(plots.offsets(fit, unordered), f"Each label's offset, {scale}, with its 95 % interval.")
        yield tag("p", "For a table of the offsets and slopes, run")
        yield tag("code", "convexmtl show MODEL --levels COLUMN --out FILE")


def _errors(holdout: Holdout) -> Iterator[str]:
    from convexmtl import plots

    yield tag("h2", f"Its errors on {holdout.use}")
    if not holdout.classifying:
        observed, predicted = holdout.observed, holdout.predicted
        counts = holdout.scoring.leading == "deviance"
        figure = plots.predicted_against_observed(observed, predicted, counts=counts)
        yield picture(figure, "Predicted against observed. The dotted line is perfect.")
        figure = plots.residuals(observed, predicted, counts=counts)
        caption = "Residuals, and their running mean. A bend or a funnel shows what the model misses."
        yield picture(figure, caption)
        return
    known = holdout.observed.notna().to_numpy()
    observed = holdout.observed.to_numpy()[known]
    if holdout.scoring.leading == "log_loss":
        figure = plots.calibration(observed, holdout.forecasts["model"][known], holdout.scoring.classes)
        caption = "Calibration: how often the class came, with 95 % intervals. The dotted line is perfect."
        yield picture(figure, caption)
    yield picture(plots.confusion(observed, holdout.predicted[known]), "Predicted against observed classes.")


def _tensor(facts: Facts, fit: Any, suffix: str) -> Iterator[str]:
    from convexmtl import plots

    yield tag("h3", f"The low-rank part{suffix}")
    if any(facts["ranks"].values()):
        yield tag("p", "A rank of r means that the levels of that mode differ through r common factors.")
        yield picture(plots.singular_values(fit), "Singular values along each mode.")
        yield picture(plots.factors(fit), "Factors: levels of like colour behave alike.")
    else:
        yield tag("p", "It is zero: it adds nothing to the effects.")
    if len(fit.cv_results_) > 2:  # fewer points make no curve
        yield picture(plots.validation_curve(fit), "The validation curve: lower is better.")
    if any(facts["ranks"].values()) and hasattr(fit, "problem_"):  # a loaded model holds no rows
        yield picture(plots.regularisation_path(fit), "The convex fit's regularisation path.")
