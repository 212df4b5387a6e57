"""What the pictures share: colours, panels, axes and labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#f3c27a", "#666666"
COLOURS = (BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
BLUES = LinearSegmentedColormap.from_list("blues", ["#c6dff0", "#05386b"])
MAX_LABELS = 25  # along one axis
HEIGHT = 3.8  # inches


def new_figure(*heights: float, per_row: int = 3) -> tuple[Figure, list[Axes]]:
    """One panel for each height, in inches. A row of panels is as high as its highest."""
    rows = [max(heights[k : k + per_row]) for k in range(0, len(heights), per_row)]
    figure = Figure(figsize=(8, sum(rows)), layout="constrained")
    grid = figure.add_gridspec(len(rows), min(len(heights), per_row), height_ratios=[h - 0.9 for h in rows])
    panels = [figure.add_subplot(grid[k]) for k in range(len(heights))]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def log_across(axes: Axes) -> None:
    """A logarithmic x axis with five round ticks. Over a decade or two, matplotlib's own labels collide."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    digits = 1 if high > 20 * low else 2
    ticks = [float(f"{tick:.{digits}g}") for tick in np.geomspace(low, high, 11)[1::2]]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xticks([], minor=True)


def label_cells(axes: Axes, across: Sequence[Any] | pd.Index, down: Sequence[Any] | pd.Index) -> None:
    columns, rows = tick_places(len(across)), tick_places(len(down))
    names = [plain(across[k], limit=20) for k in columns]
    longest = max(map(len, names))
    if crowded := len(names) * longest > 60:  # upright labels need room of their own
        figure = axes.figure.figure
        figure.set_figheight(figure.get_figheight() + 0.1 * longest)
    axes.set_xticks(columns + 0.5, names, fontsize=8, rotation=90 * crowded)
    axes.set_yticks(rows + 0.5, [plain(down[k]) for k in rows], fontsize=8)
    axes.invert_yaxis()


def tick_places(size: int) -> np.ndarray[Any, Any]:
    return np.arange(0, size, max(1, math.ceil(size / MAX_LABELS)))


def plain(label: object, limit: int = 30) -> str:
    """A user's text, shortened, and safe from being read as a formula."""
    text = "".join(char if char.isprintable() else " " for char in str(label))
    short = text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    return short.replace("$", r"\$")
