"""What a multilinear model found, with 95 % intervals, on the scale of its link."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convexmtl.plots.canvas import BLUE, GREY, HEIGHT, MAX_LABELS, new_figure, plain

_MAX_PANELS = 12
_EXTREMES = 3  # labels that are named at each end of a long column
_LOG_SPAN = 50  # from the least value to the greatest, past which the axis is logarithmic
_UNITS = {"identity": "", "log": " (log)", "logit": " (log odds)"}


def curves(model: Any, dates: Sequence[Any] = ()) -> Figure:
    """Each curve of a feature, and each trend along an ordered column, with its band. The largest come first.

    `dates` names the features whose values are seconds since 1970.
    """
    found = sorted(model.curves_.items(), key=lambda each: -np.ptp(each[1]["estimate"]))[:_MAX_PANELS]
    if not found:
        raise ValueError("the model has no curves or trends: every feature acts linearly")
    figure, panels = new_figure(*[HEIGHT if len(found) == 1 else 2.7] * len(found))
    for axes, (name, curve) in zip(panels, found, strict=True):
        values = curve["value"] if curve["value"].dtype.kind in "iufM" else curve["value"].map(plain)
        if name in dates and values.dtype.kind == "f":
            values = pd.to_datetime(values, unit="s")
        axes.fill_between(values, curve["low"], curve["high"], color=BLUE, alpha=0.2, lw=0)
        axes.plot(values, curve["estimate"], color=BLUE)
        axes.set(xlabel=plain(name))
        if values.dtype.kind in "iuf" and values.max() > _LOG_SPAN * values.min() > 0:
            axes.set_xscale("log")
        elif values.dtype.kind in "iuf":
            axes.locator_params("x", nbins=4 if len(found) > 1 else 8, integer=values.dtype.kind != "f")
        else:
            axes.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
    for axes in panels[::3]:
        axes.set_ylabel(f"effect{_UNITS[model.link_]}")
    return figure


def offsets(model: Any, columns: Sequence[Any] | None = None) -> Figure:
    """A caterpillar plot of each task column, or of `columns`: its labels' offsets in order, with intervals."""
    names = (model.tasks_ if columns is None else columns)[:_MAX_PANELS]
    found = {name: model.level_effects(name).sort_values("offset") for name in names}
    if not found:
        raise ValueError("the model has no task columns, and so no offsets")
    found = dict(sorted(found.items(), key=lambda each: -len(each[1])))
    heights = [1 + 0.16 * min(max(len(levels), 6), MAX_LABELS) for levels in found.values()]
    figure, panels = new_figure(*heights, per_row=2)
    for axes, (name, levels) in zip(panels, found.items(), strict=True):
        axes.axvline(0, color=GREY, ls=":")
        (_each_label if len(levels) <= MAX_LABELS else _all_labels)(axes, levels)
        axes.set(title=f"{plain(name)}: {len(levels):,} labels", xlabel=f"offset{_UNITS[model.link_]}")
        axes.locator_params("x", nbins=5)
    return figure


def _each_label(axes: Axes, levels: pd.DataFrame) -> None:
    rank = np.arange(len(levels))
    axes.hlines(rank, levels["low"], levels["high"], color=BLUE, lw=1)
    axes.plot(levels["offset"], rank, "o", color=BLUE, ms=4)
    axes.set_yticks(rank, [plain(label, limit=20) for label in levels.index], fontsize=8)
    axes.set_ylim(-0.7, len(levels) - 0.3)


def _all_labels(axes: Axes, levels: pd.DataFrame) -> None:
    """Too many to name, so the highest and the lowest are listed in the corners that the line leaves free."""
    rank = np.arange(len(levels)) + 1
    axes.hlines(rank, levels["low"], levels["high"], color="#a5cbe4", lw=1, rasterized=True)
    axes.plot(levels["offset"], rank, color=BLUE)
    axes.set_ylabel("rank")
    ends = {
        "highest": (levels.index[::-1], 0.02, 0.98, "left", "top"),
        "lowest": (levels.index, 0.98, 0.02, "right", "bottom"),
    }
    for title, (labels, x, y, across, down) in ends.items():
        text = "\n".join([f"{title}:", *(plain(label, limit=20) for label in labels[:_EXTREMES])])
        axes.text(x, y, text, ha=across, va=down, transform=axes.transAxes, fontsize=8)
