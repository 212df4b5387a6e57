"""Predictions beside what was observed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from convexmtl.columns import Levels
from convexmtl.core.arrays import Floats, Ints
from convexmtl.plots.canvas import BLUE, BLUES, COLOURS, GREY, HEIGHT, label_cells, new_figure, plain

_MAX_TARGETS = 9
_MAX_POINTS = 3_000  # more are drawn as a density
_FEW_POINTS = 300  # are drawn larger
_MAX_BINS = 10
_BIN_ROWS = 20  # at least, past the two bins of a line: a share of fewer is mostly noise


def predicted_against_observed(observed: Any, predicted: ArrayLike, *, counts: bool = False) -> Figure:
    """A scatter with the line of perfect prediction. `counts` are drawn on a square-root scale."""
    figure, panels = _by_target(observed, predicted)
    for axes, name, x, y in panels:
        levels = np.unique(x)
        if 0 < len(levels) <= 10 and len(x) > 10 * len(levels):  # ratings would hide each other
            width = 0.5 * np.diff(levels).min(initial=np.ptp(levels) or 1.0)
            groups = [y[x == level] for level in levels]
            axes.boxplot(
                groups, positions=levels, widths=width, whis=(5, 95), showfliers=False, manage_ticks=False
            )
        else:
            if counts:
                x, y, name = np.sqrt(x), np.sqrt(y.clip(min=0)), f"{name} (square root)"
            _scatter(axes, x, y)
        centre = float(x.mean()) if len(x) else 0.0
        axes.axline((centre, centre), slope=1, color=GREY, ls=":")
        axes.set(xlabel=f"observed {name}", ylabel="predicted")
    return figure


def residuals(observed: Any, predicted: ArrayLike, *, counts: bool = False) -> Figure:
    """Observed − predicted against predicted, with its mean in bins. For `counts`, Pearson's residuals."""
    figure, panels = _by_target(observed, predicted)
    for axes, name, y, z in panels:
        errors = y - z
        if counts:
            z, name = np.sqrt(z.clip(min=np.finfo(float).eps)), f"{name} (square root)"
            errors = errors / z
        _scatter(axes, z, errors)
        bins = _bins(z)
        axes.axhline(0, color=GREY, ls=":")
        axes.plot([z[rows].mean() for rows in bins], [errors[rows].mean() for rows in bins], color=COLOURS[1])
        axes.set(xlabel=f"predicted {name}", ylabel="Pearson residual" if counts else "observed − predicted")
    return figure


def calibration(observed: ArrayLike, probabilities: ArrayLike, classes: Any) -> Figure:
    """Each class's share of the rows against its probability, in bins, with Wilson's 95 % intervals.

    `probabilities` has a column for each of `classes`. Of two the second is drawn, and of many the first nine.
    """
    levels, shares = Levels(classes), np.asarray(probabilities, float)
    came = levels.codes(np.asarray(observed))[:, None] == levels.codes(classes)
    drawn = [1] if len(classes) == 2 else range(min(len(classes), _MAX_TARGETS))
    figure, panels = new_figure(*[HEIGHT if len(drawn) == 1 else 2.9] * len(drawn))
    for axes, k in zip(panels, drawn, strict=True):
        bins = _bins(shares[:, k])
        said, seen = (np.array([each[rows, k].mean() for rows in bins]) for each in (shares, came))
        ends = [
            binomtest(int(came[rows, k].sum()), len(rows)).proportion_ci(method="wilson") for rows in bins
        ]
        axes.axline((0, 0), slope=1, color=GREY, ls=":")
        axes.plot(said, seen, "o-", color=BLUE, ms=4)
        axes.vlines(said, *np.transpose(ends), color=BLUE, lw=1)
        axes.set(xlabel=f"probability of {plain(classes[k])}", ylabel="observed share")
    return figure


def confusion(observed: ArrayLike, predicted: ArrayLike) -> Figure:
    """How many rows of each observed class went to each predicted one."""
    counts = pd.crosstab(np.asarray(predicted), np.asarray(observed))
    classes = counts.index.union(counts.columns)
    counts = counts.reindex(index=classes, columns=classes, fill_value=0)
    figure, (axes,) = new_figure(HEIGHT)
    figure.colorbar(axes.pcolormesh(counts, cmap=BLUES, vmin=0), ax=axes, label="rows")
    if len(classes) <= 10:
        for (row, column), count in np.ndenumerate(cells := counts.to_numpy()):
            colour = "white" if count > cells.max() / 2 else "black"
            axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=colour)
    label_cells(axes, classes, classes)
    axes.set(xlabel="observed", ylabel="predicted")
    return figure


def _by_target(
    observed: Any, predicted: ArrayLike
) -> tuple[Figure, Iterator[tuple[Axes, str, Floats, Floats]]]:
    """A panel for each of the first nine targets, with its name, and its observed and predicted values."""
    frame = pd.DataFrame(observed)
    estimates = np.asarray(predicted, float).reshape(frame.shape)
    n_panels = min(frame.shape[1], _MAX_TARGETS)
    figure, panels = new_figure(*[HEIGHT if n_panels < 3 else 2.9] * n_panels)
    return figure, (
        (axes, plain(name) if name != 0 else "", column.dropna().to_numpy(float), estimate[column.notna()])
        for axes, (name, column), estimate in zip(panels, frame.items(), estimates.T, strict=False)
    )


def _scatter(axes: Axes, x: Floats, y: Floats) -> None:
    if len(x) > _MAX_POINTS:
        axes.hexbin(
            x, y, gridsize=(60, 20), mincnt=1, bins="log", cmap=BLUES, linewidths=0.2, rasterized=True
        )
    else:
        axes.plot(x, y, "o" if len(x) <= _FEW_POINTS else ".", color=BLUE, alpha=0.5, mew=0, rasterized=True)


def _bins(values: Floats) -> list[Ints]:
    """The rows in bins of about equal size. Equal values share a bin."""
    n_bins = min(_MAX_BINS, max(len(values) // _BIN_ROWS, 2))
    which = np.searchsorted(np.sort(values), values) * n_bins // max(len(values), 1)
    return [np.flatnonzero(which == k) for k in np.unique(which)]
