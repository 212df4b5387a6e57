"""The two kinds of plot on the page. A norm has the same colour and marker in all of them."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from validation.papers.claims import spoken

STYLES = {
    "overlapped": {"color": "#0072B2", "marker": "o"},
    "latent": {"color": "#009E73", "marker": "s"},
    "scaled_latent": {"color": "#D55E00", "marker": "D"},
    "mode:0": {"color": "#CC79A7", "marker": "^", "linestyle": "--"},
    "mode:1": {"color": "#E69F00", "marker": "v", "linestyle": "--"},
    "mode:2": {"color": "#56B4E9", "marker": "<", "linestyle": "--"},
    "ridge": {"color": "#555555", "marker": "x", "linestyle": ":"},
}


def panels(count: int, width: float = 11, *, shared: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, 3.9), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, sharex=shared, sharey=shared)[0])


def finish(figure: Figure) -> Figure:
    """Add one legend under all the panels."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def curves(axes: Axes, records: pd.DataFrame, x: str, y: str) -> None:
    """The mean of `y` over repeats against `x`, with one standard error, for each norm."""
    for norm, rows in records.groupby("norm", sort=False):
        summary = rows.groupby(x)[y].agg(["mean", "sem"])
        style = {"markersize": 4, "linewidth": 1.2, "capsize": 2, **STYLES[norm]}
        axes.errorbar(summary.index, summary["mean"], summary["sem"], label=spoken(norm), **style)
    axes.grid(alpha=0.25)


def against_prediction(axes: Axes, means: pd.DataFrame, *, joined: bool = False) -> None:
    """Measured against predicted for each norm, with a line of slope 1 through their median ratio."""
    for norm, rows in means.groupby("norm", sort=False):
        style = {"markersize": 5, "linestyle": "-" if joined else "", **STYLES[norm]}
        axes.plot(rows["predicted"], rows["measured"], label=spoken(norm), **style)
        ends = rows["predicted"].agg(["min", "max"])
        ratio = (rows["measured"] / rows["predicted"]).median()
        axes.plot(ends, ratio * ends, ":", color=style["color"], linewidth=1)
    logarithmic(axes, "xy")
    axes.grid(alpha=0.25)


def logarithmic(axes: Axes, which: str) -> None:
    for letter in which:
        axes.set(**{f"{letter}scale": "log"})
        axis = getattr(axes, f"{letter}axis")
        axis.set(
            major_locator=LogLocator(subs=(1,) if letter == "x" and len(axes.figure.axes) > 1 else (1, 3)),
            major_formatter="{x:g}",
            minor_formatter=NullFormatter(),
        )
