"""One HTML page about a completed table or array."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from convexmtl import progress
from convexmtl.completion.result import Completion
from convexmtl.core.arrays import describe
from convexmtl.report.markup import bullets, document, picture, tables, tag
from convexmtl.report.wording import number

_MAX_COLUMNS = 40  # that are listed


def completion_page(
    completion: Completion, names: Sequence[Any] | None = None, *, title: str = "Completion"
) -> str:
    """`names` are those of a table's columns; an array has none."""
    from convexmtl import plots

    progress.report("drawing the report")
    filled, std, missing, held = completion.filled, completion.std, completion.missing, completion.held_out
    body = [bullets(_findings(completion)), tag("h2", "Before and after")]
    scale = "Each column is in its own standard deviations. " * (names is not None)
    caption = f"{scale}Holes are orange before they are filled."
    body.append(picture(plots.holes(filled, missing, std, names), caption))
    if names is None and missing.any():
        caption = "The lines of the array that had most holes, with two standard deviations around each filled value."
        body.append(picture(plots.filled_lines(filled, missing, std), caption))
    elif missing.any():
        body.append(tables(_columns(completion, names or ())))
    if held is not None:
        body.append(tag("h2", "Its errors on values that were held out"))
        name, centre, unit = "value", 0 * held.baseline, np.ones_like(held.unit)
        if np.ptp(held.unit) > 0:
            name, centre, unit = "deviations from the mean", held.baseline, held.unit
        observed = pd.DataFrame({name: (held.truth - centre) / unit})
        figure = plots.predicted_against_observed(observed, (held.predicted - centre) / unit)
        body.append(picture(figure, "Filled against observed. The dotted line is perfect."))
    proof = (
        f"The last Gaussian-process solves have a relative residual of at most {completion.residual:.1e}. That proves "
        "that their equations were solved. Only held-out values show that the model is right."
    )
    rows = [*((name.capitalize(), text) for name, text in completion.choices.items()), ("Certificate", proof)]
    return document(title, [*body, tag("h2", "How it was fitted"), tables(rows, header=False)])


def _findings(completion: Completion) -> Iterator[str]:
    missing, held = completion.missing, completion.held_out
    yield f"{missing.sum():,} of {describe(missing.shape)} values ({100 * missing.mean():.1f} %) were filled."
    if held is None:
        yield "There were too few values to hold any out, so the accuracy is not known."
        return
    verdict = "better" if held.error < held.baseline_error else "no better"
    yield (
        f"On {len(held.truth):,} values held out as {held.kind}, the RMSE is {held.error:.3g} standard deviations. "
        f"That is {verdict} than filling in means, at {held.baseline_error:.3g}."
    )
    yield (
        f"The error bars were scaled on those values, so that 90 % intervals hold {100 * held.coverage:.0f} % of them. "
        "They also chose the model, which makes that RMSE a little hopeful."
    )


def _columns(completion: Completion, names: Sequence[Any]) -> Iterator[list[object]]:
    yield ["column", "holes", "mean of the observed", "mean of the filled", "their usual error"]
    for k in np.argsort(-completion.missing.sum(axis=0), kind="stable")[:_MAX_COLUMNS]:
        values, std, holes = completion.filled[:, k], completion.std[:, k], completion.missing[:, k]
        if holes.any():
            observed = "" if holes.all() else number(values[~holes].mean())
            error = f"± {number(np.median(std[holes]), 2)}"
            yield [names[k], f"{holes.sum():,}", observed, number(values[holes].mean()), error]
