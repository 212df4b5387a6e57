"""Pictures of a fitted model. Each function returns a matplotlib Figure, and touches no global state.

With three or more classes, pass one of the classifier's `estimators_`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from convexmtl import fast
from convexmtl.core.solution import Solution
from convexmtl.fitted import observed_tasks

BLUE, ORANGE, GREY = "#0072b2", "#f3c27a", "#666666"
_COLOURS = (BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
_BLUES = LinearSegmentedColormap.from_list("blues", ["#c6dff0", "#05386b"])
_SHARES = LinearSegmentedColormap.from_list("shares", [(0, ORANGE), (0.25, "#c6dff0"), (1, "#05386b")])
_MAX_LABELS = 25  # along one axis
_MAX_TARGETS = 9
_MAX_FACTORS = 6
_MAX_BLOCKS = 150  # along one side of the task grid
_MAX_POINTS = 3_000  # more are drawn as a density
_HEIGHT = 3.8
_PATH_STEPS = 8
_PATH_TOL = 1e-3  # finer than a drawn line


def validation_curve(model: Any) -> Figure:
    """The cross-validated loss against alpha, for each norm that was tried."""
    results = model.cv_results_
    if results.empty:
        raise ValueError("nothing was cross-validated: the model was given one norm and its alpha or radius")
    figure, (axes,) = _panels(_HEIGHT)
    for k, (norm, curve) in enumerate(results.groupby("norm", sort=False)):
        # Dashes let a curve show through another that coincides with it, as a latent norm's often does.
        style = ".--" if str(norm).startswith("mode:") else "o-"
        axes.plot(curve["alpha"], curve["loss"], style, color=_COLOURS[k % len(_COLOURS)], label=_plain(norm))
    chosen = results[results["chosen"]]
    axes.plot(chosen["alpha"], chosen["loss"], "o", color="black", fillstyle="none", ms=12, label="chosen")
    axes.set(xlabel="alpha", ylabel="held-out loss")
    _log_across(axes)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def regularisation_path(model: Any) -> Figure:
    """Each mode's leading singular values as the norm's grip loosens. This solves the problem afresh."""
    if not hasattr(model, "problem_"):
        raise ValueError("a path needs the training rows, which a loaded model does not hold")
    name, chosen, solutions = _path(model)
    steps = [getattr(solution, name) for solution in solutions]
    figure, (axes,) = _panels(_HEIGHT)
    lines = []
    for mode in range(len(model.modes_)):
        values = np.zeros((len(solutions), _MAX_FACTORS))
        for row, solution in zip(values, solutions, strict=True):
            leading = solution.factors[mode].singular_values[:_MAX_FACTORS]
            row[: len(leading)] = leading
        lines.append(axes.plot(steps, values, color=_COLOURS[mode % len(_COLOURS)], lw=1.2)[0])
    lines.append(axes.axvline(chosen, color=GREY, ls=":"))
    axes.set(xlabel=name, ylabel="singular value")
    if name == "alpha":
        _log_across(axes)
    figure.legend(
        lines, [*map(_plain, model.modes_.index), "chosen"], loc="outside right upper", frameon=False
    )
    return figure


def singular_values(model: Any) -> Figure:
    """The singular values along each mode: of its own component if the norm is latent, else of W."""
    figure, panels = _panels(*[2.6] * len(model.singular_values_))
    top = max(values.max(initial=0.0) for values in model.singular_values_.values()) or 1.0
    for axes, (mode, values) in zip(panels, model.singular_values_.items(), strict=True):
        axes.bar(np.arange(len(values)) + 1, values, color=BLUE)
        axes.set(title=f"{_plain(mode)}: rank {len(values)}", ylim=(0, 1.05 * top), xlabel="factor")
        axes.set_xlim(0.4, max(len(values), 3) + 0.6)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    panels[0].set_ylabel("singular value")
    return figure


def factors(model: Any) -> Figure:
    """The leading factors of each mode that has any. A long mode shows the levels that load most."""
    found = {mode: frame.iloc[:, :_MAX_FACTORS] for mode, frame in model.factors_.items() if frame.shape[1]}
    if not found:
        raise ValueError("W is zero, so there are no factors")
    found = dict(sorted(found.items(), key=lambda item: -len(item[1])))
    heights = [1 + 0.17 * min(max(len(frame), 5), _MAX_LABELS) for frame in found.values()]
    figure, panels = _panels(*heights, per_row=2)
    for axes, (mode, frame) in zip(panels, found.items(), strict=True):
        loadings = frame.to_numpy()
        strength = np.linalg.norm(loadings * model.singular_values_[mode][: frame.shape[1]], axis=1)
        shown = np.argsort(-strength)[:_MAX_LABELS]
        shown = shown[np.argsort(-loadings[shown, 0])]
        limit = np.abs(loadings).max()
        cells = axes.pcolormesh(loadings[shown], cmap=colormaps["RdBu_r"], vmin=-limit, vmax=limit)
        figure.colorbar(cells, ax=axes, aspect=30)
        _label_cells(axes, range(1, frame.shape[1] + 1), frame.index[shown])
        part = f": top {len(shown)} of {len(frame):,}" if len(shown) < len(frame) else ""
        axes.set(title=_plain(mode) + part, xlabel="factor")
    return figure


def task_grid(model: Any) -> Figure:
    """Which tasks had rows, and which are imputed. The longest mode runs across, and the others down."""
    levels, (tasks, counts) = model.levels_, observed_tasks(model)
    across, *down = sorted(levels, key=lambda name: -len(levels[name]))
    codes = dict(zip(levels, tasks.T, strict=True))
    down_shape = [len(levels[name]) for name in down] or [1]
    row = np.ravel_multi_index([codes[name] for name in down] or [codes[across] * 0], down_shape)
    shape = (math.prod(down_shape), len(levels[across]))
    edges = [np.linspace(0, size, min(size, _MAX_BLOCKS) + 1).round() for size in shape]
    whole = max(shape) <= _MAX_BLOCKS
    cells = np.histogram2d(row, codes[across], edges, weights=counts if whole else None)[0]
    if not whole:
        cells *= 100 / np.outer(*map(np.diff, edges))

    figure, (axes,) = _panels(1.7 + 0.17 * min(max(shape[0], 4), 20))
    colours = (_BLUES if whole else _SHARES).with_extremes(bad=ORANGE)
    mesh = axes.pcolormesh(*edges[::-1], np.ma.masked_equal(cells, 0), cmap=colours, vmin=0, rasterized=True)
    if max(shape) <= _MAX_LABELS:
        mesh.set(edgecolor="white", linewidth=1)
    figure.colorbar(mesh, ax=axes, label="rows" if whole else "% of tasks observed")
    rows = _ticks(shape[0])
    row_labels = [
        " · ".join(
            str(levels[name][k]) for name, k in zip(down, np.unravel_index(r, down_shape), strict=False)
        )
        for r in rows
    ]
    _label_cells(axes, levels[across], [])
    axes.set_yticks(rows + 0.5, map(_plain, row_labels), fontsize=8)
    axes.set(xlabel=_plain(across), ylabel=" · ".join(map(_plain, down)))
    imputed = f"imputed: {math.prod(shape) - len(counts):,} of {math.prod(shape):,} tasks have no rows"
    figure.legend([Patch(color=ORANGE)], [imputed], loc="outside upper left", frameon=False)
    return figure


def predicted_against_observed(observed: Any, predicted: ArrayLike) -> Figure:
    """A scatter with the line of perfect prediction; the first nine targets get a panel each."""
    observed_frame = pd.DataFrame(observed)
    estimates = np.asarray(predicted, float).reshape(observed_frame.shape)
    observed_frame, estimates = observed_frame.iloc[:, :_MAX_TARGETS], estimates[:, :_MAX_TARGETS]
    figure, panels = _panels(*[_HEIGHT if estimates.shape[1] < 3 else 2.9] * estimates.shape[1])
    for axes, (name, column), estimate in zip(panels, observed_frame.items(), estimates.T, strict=True):
        x, y = column.dropna().to_numpy(float), estimate[column.notna()]
        levels = np.unique(x)
        if 0 < len(levels) <= 10 and len(x) > 10 * len(levels):  # ratings would hide each other
            width = 0.5 * np.diff(levels).min(initial=np.ptp(levels) or 1.0)
            groups = [y[x == level] for level in levels]
            axes.boxplot(
                groups, positions=levels, widths=width, whis=(5, 95), showfliers=False, manage_ticks=False
            )
        elif len(x) > _MAX_POINTS:
            axes.hexbin(x, y, gridsize=30, mincnt=1, cmap=_BLUES, linewidths=0.2)
        else:
            axes.plot(x, y, ".", color=BLUE, alpha=0.5, mew=0, rasterized=True)
        centre = float(x.mean()) if len(x) else 0.0
        axes.axline((centre, centre), slope=1, color=GREY, ls=":")
        axes.set(xlabel=f"observed {_plain(name) if name != 0 else ''}", ylabel="predicted")
    return figure


def confusion(observed: ArrayLike, predicted: ArrayLike) -> Figure:
    """How many rows of each observed class went to each predicted one."""
    counts = pd.crosstab(np.asarray(predicted), np.asarray(observed))
    classes = counts.index.union(counts.columns)
    counts = counts.reindex(index=classes, columns=classes, fill_value=0)
    figure, (axes,) = _panels(_HEIGHT)
    figure.colorbar(axes.pcolormesh(counts, cmap=_BLUES, vmin=0), ax=axes, label="rows")
    if len(classes) <= 10:
        for (row, column), count in np.ndenumerate(cells := counts.to_numpy()):
            colour = "white" if count > cells.max() / 2 else "black"
            axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=colour)
    _label_cells(axes, classes, classes)
    axes.set(xlabel="observed", ylabel="predicted")
    return figure


def _path(model: Any) -> tuple[str, float, list[Solution]]:
    problem, norm, alpha = model.problem_, model.solution_.norm, model.alpha_
    if alpha is None:
        radii = np.linspace(0, 1.5 * model.radius or 1.0, _PATH_STEPS)
        return "radius", model.radius, fast.path(problem, norm, radii=radii, tol=_PATH_TOL)
    top = fast.alpha_max(problem, norm)
    top = top if 0 < top < math.inf else 100 * alpha
    alphas = np.geomspace(top, min(alpha, top) / 2, _PATH_STEPS)
    return "alpha", alpha, fast.path(problem, norm, alphas=alphas, tol=_PATH_TOL)


def _panels(*heights: float, per_row: int = 3) -> tuple[Figure, list[Axes]]:
    """One panel for each height, in inches. A row of panels is as high as its highest."""
    rows = [max(heights[k : k + per_row]) for k in range(0, len(heights), per_row)]
    figure = Figure(figsize=(8, sum(rows)), layout="constrained")
    grid = figure.add_gridspec(len(rows), min(len(heights), per_row), height_ratios=[h - 0.9 for h in rows])
    panels = [figure.add_subplot(grid[k]) for k in range(len(heights))]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _log_across(axes: Axes) -> None:
    """A logarithmic x axis with five round ticks. Over a decade or two, matplotlib's own labels collide."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    digits = 1 if high > 20 * low else 2
    ticks = [float(f"{tick:.{digits}g}") for tick in np.geomspace(low, high, 11)[1::2]]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xticks([], minor=True)


def _label_cells(axes: Axes, across: Sequence[Any] | pd.Index, down: Sequence[Any] | pd.Index) -> None:
    columns, rows = _ticks(len(across)), _ticks(len(down))
    names = [_plain(across[k], limit=20) for k in columns]
    longest = max(map(len, names))
    if crowded := len(names) * longest > 60:  # upright labels need room of their own
        figure = axes.figure.figure
        figure.set_figheight(figure.get_figheight() + 0.1 * longest)
    axes.set_xticks(columns + 0.5, names, fontsize=8, rotation=90 * crowded)
    axes.set_yticks(rows + 0.5, [_plain(down[k]) for k in rows], fontsize=8)
    axes.invert_yaxis()


def _ticks(size: int) -> np.ndarray[Any, Any]:
    return np.arange(0, size, max(1, math.ceil(size / _MAX_LABELS)))


def _plain(label: object, limit: int = 30) -> str:
    """A user's text, shortened, and safe from being read as a formula."""
    text = "".join(char if char.isprintable() else " " for char in str(label))
    short = text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    return short.replace("$", r"\$")
