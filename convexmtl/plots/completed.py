"""A completed array: its holes, the values that fill them, and their error bars."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from convexmtl.plots.canvas import (
    BLUE,
    BLUES,
    COLOURS,
    ORANGE,
    new_figure,
    plain,
)

_MAX_CELLS = (80, 600)  # of an array's picture: with more, a hole would be under a pixel
_MAX_LINES = 3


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
