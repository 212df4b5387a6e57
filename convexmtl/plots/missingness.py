"""What was observed and what is imputed: in the grid of tasks, and in a completed array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from convexmtl.fitted import crossed_modes
from convexmtl.plots.canvas import (
    BLUE,
    BLUES,
    COLOURS,
    MAX_LABELS,
    ORANGE,
    label_cells,
    new_figure,
    plain,
    tick_places,
)

_SHARES = LinearSegmentedColormap.from_list("shares", [(0, ORANGE), (0.25, "#c6dff0"), (1, "#05386b")])
_MAX_BLOCKS = 150  # along one side of the task grid
_MAX_CELLS = (80, 600)  # of an array's picture: with more, a hole would be under a pixel
_MAX_LINES = 3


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


def holes(
    filled: ArrayLike, missing: ArrayLike, std: ArrayLike, names: Sequence[Any] | None = None
) -> Figure:
    """The corner of an array with its holes, then filled, then the error bars. A table's `names` run down."""
    values, absent, errors = _unfolded(filled, missing, std)
    down, across = "axis 0", "the other axes, in order" if np.ndim(filled) > 2 else "axis 1"
    if names is not None:
        unit = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
        values, absent, errors = ((values - values.mean(axis=0)) / unit).T, absent.T, (errors / unit).T
        down, across = "", "row"
    corner = tuple(map(slice, _MAX_CELLS))
    if values[corner].shape[1] < values.shape[1]:
        across += f": the first {_MAX_CELLS[1]} of {values.shape[1]:,}"
    if values[corner].shape[0] < values.shape[0]:
        down += f" (first {_MAX_CELLS[0]} of {values.shape[0]:,})"
    values, absent, errors = values[corner], absent[corner], errors[corner]
    figure, panels = new_figure(*[1.3 + 0.12 * min(max(len(values), 4), 12)] * 3, per_row=1)
    low, high = np.quantile(values, [0.01, 0.99])
    pictures = {
        "observed": (np.ma.masked_where(absent, values), BLUES.with_extremes(bad=ORANGE), low, high),
        "filled": (values, BLUES, low, high),
        "standard deviation": (np.ma.masked_where(~absent, errors), colormaps["YlOrRd"], 0, None),
    }
    for axes, (title, (cells, colours, least, most)) in zip(panels, pictures.items(), strict=True):
        image = axes.imshow(cells, colours, aspect="auto", interpolation="nearest", vmin=least, vmax=most)
        figure.colorbar(image, ax=axes, aspect=10, pad=0.01)
        axes.set_title(title, loc="left", fontsize=10)
        axes.locator_params(integer=True)
        if names is not None:
            rows = range(0, len(values), math.ceil(len(values) / 15))
            axes.set_yticks(rows, [plain(names[k], limit=20) for k in rows], fontsize=8)
    panels[1].set_ylabel(down)
    panels[2].set_xlabel(across)
    return figure


def filled_lines(filled: ArrayLike, missing: ArrayLike, std: ArrayLike) -> Figure:
    """The slices along the first axis that had most holes, though not only holes; with ± 2 standard deviations."""
    values, absent, errors = (each[:, : _MAX_CELLS[1]] for each in _unfolded(filled, missing, std))
    chosen = np.argsort(-absent.sum(axis=1) * ~absent.all(axis=1), kind="stable")[:_MAX_LINES]
    figure, panels = new_figure(*[1.9] * len(chosen), per_row=1)
    for axes, k in zip(panels, chosen, strict=True):
        place, holes = np.arange(values.shape[1]), absent[k]
        axes.plot(place, values[k], color="#bbbbbb", lw=0.7)
        axes.plot(place[~holes], values[k, ~holes], ".", color=BLUE, ms=3, label="observed")
        filled_in = place[holes], values[k, holes], 2 * errors[k, holes]
        axes.errorbar(
            *filled_in, fmt=".", ecolor=ORANGE, elinewidth=1.2, color=COLOURS[1], ms=3, label="filled"
        )
        axes.set_ylabel(f"[{k}, …]")
        axes.locator_params("x", integer=True)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    return figure


def _unfolded(*arrays: ArrayLike) -> list[Any]:
    return [np.reshape(each, (np.shape(each)[0], -1)) for each in arrays]
