"""The grid of tasks: which had rows, and which are imputed."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from convexmtl.fitted import crossed_modes
from convexmtl.plots.canvas import (
    BLUES,
    MAX_LABELS,
    ORANGE,
    label_cells,
    new_figure,
    plain,
    tick_places,
)

_SHARES = LinearSegmentedColormap.from_list("shares", [(0, ORANGE), (0.25, "#c6dff0"), (1, "#05386b")])
_MAX_BLOCKS = 150  # along one side of the task grid


def task_grid(model: Any) -> Figure:
    """Which tasks had rows, and which are imputed. The longest mode runs across, and the others down."""
    levels, counts = {name: model.levels_[name] for name in crossed_modes(model)}, model.task_counts_
    across, *down = sorted(levels, key=lambda name: -len(levels[name]))
    codes = {name: levels[name].get_indexer(counts.index.to_frame()[name]) for name in levels}
    down_shape = [len(levels[name]) for name in down] or [1]
    row = np.ravel_multi_index([codes[name] for name in down] or [codes[across] * 0], down_shape)
    shape = (math.prod(down_shape), len(levels[across]))
    edges = [np.linspace(0, size, min(size, _MAX_BLOCKS) + 1).round() for size in shape]
    whole = max(shape) <= _MAX_BLOCKS
    cells = np.histogram2d(row, codes[across], edges, weights=counts if whole else None)[0]
    if not whole:
        cells *= 100 / np.outer(*map(np.diff, edges))

    figure, (axes,) = new_figure(1.7 + 0.17 * min(max(shape[0], 4), 20))
    colours = (BLUES if whole else _SHARES).with_extremes(bad=ORANGE)
    mesh = axes.pcolormesh(*edges[::-1], np.ma.masked_equal(cells, 0), cmap=colours, vmin=0, rasterized=True)
    if max(shape) <= MAX_LABELS:
        mesh.set(edgecolor="white", linewidth=1)
    if not whole or counts.max() > 1:
        label = "rows" if whole else "% of tasks observed"
        figure.colorbar(mesh, ax=axes, label=label, ticks=MaxNLocator(5, integer=True))
    rows = tick_places(shape[0])
    labels = [levels[name][k] for name, k in zip(down, np.unravel_index(rows, down_shape), strict=False)]
    row_labels = [" · ".join(str(each[r]) for each in labels) for r in range(len(rows))]
    label_cells(axes, levels[across], [])
    axes.set_yticks(rows + 0.5, map(plain, row_labels), fontsize=8)
    axes.set(xlabel=plain(across), ylabel=" · ".join(map(plain, down)))
    imputed = f"imputed: {math.prod(shape) - len(counts):,} of {math.prod(shape):,} tasks have no rows"
    figure.legend([Patch(color=ORANGE)], [imputed], loc="outside upper left", frameon=False)
    return figure
