"""The convex fit's tensor: its spectrum, its factors, and how its norm and alpha were chosen."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from convexmtl import fast
from convexmtl.core.solution import Solution
from convexmtl.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    HEIGHT,
    MAX_LABELS,
    label_cells,
    log_across,
    new_figure,
    plain,
)

_MAX_FACTORS = 6
_PATH_STEPS = 8
_PATH_TOL = 1e-3  # finer than a drawn line


def validation_curve(model: Any) -> Figure:
    """The cross-validated loss against alpha, for each norm that was tried."""
    results = model.cv_results_
    if results.empty:
        raise ValueError("nothing was cross-validated: the model was given one norm and its alpha or radius")
    figure, (axes,) = new_figure(HEIGHT)
    for k, (norm, curve) in enumerate(results.groupby("norm", sort=False)):
        # Dashes let a curve show through another that coincides with it, as a latent norm's often does.
        style = ".--" if str(norm).startswith("mode:") else "o-"
        axes.plot(curve["alpha"], curve["loss"], style, color=COLOURS[k % len(COLOURS)], label=plain(norm))
    chosen = results[results["chosen"]]
    axes.plot(chosen["alpha"], chosen["loss"], "o", color="black", fillstyle="none", ms=12, label="chosen")
    axes.set(xlabel="alpha", ylabel="held-out loss")
    log_across(axes)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def regularisation_path(model: Any) -> Figure:
    """Each mode's leading singular values as the norm's grip loosens. This solves the problem afresh."""
    if not hasattr(model, "problem_"):
        raise ValueError("a path needs the training rows, which a loaded model does not hold")
    name, chosen, solutions = _path(model)
    steps = [getattr(solution, name) for solution in solutions]
    figure, (axes,) = new_figure(HEIGHT)
    lines = []
    for mode in range(len(model.modes_)):
        values = np.zeros((len(solutions), _MAX_FACTORS))
        for row, solution in zip(values, solutions, strict=True):
            leading = solution.factors[mode].singular_values[:_MAX_FACTORS]
            row[: len(leading)] = leading
        dashes = "--" if mode % 2 else "-"  # the two modes of a matrix have the same values
        lines.append(axes.plot(steps, values, dashes, color=COLOURS[mode % len(COLOURS)], lw=1.2)[0])
    lines.append(axes.axvline(chosen, color=GREY, ls=":"))
    axes.set(xlabel=name, ylabel="singular value")
    if name == "alpha":
        log_across(axes)
    labels = [*map(plain, model.modes_.index), "chosen"]
    figure.legend(lines, labels, loc="outside right upper", frameon=False)
    return figure


def singular_values(model: Any) -> Figure:
    """The singular values along each mode: of its own component if the norm is latent, else of W."""
    figure, panels = new_figure(*[2.6] * len(model.singular_values_))
    top = max(values.max(initial=0.0) for values in model.singular_values_.values()) or 1.0
    for axes, (mode, values) in zip(panels, model.singular_values_.items(), strict=True):
        axes.bar(np.arange(len(values)) + 1, values, color=BLUE)
        axes.set(title=f"{plain(mode)}: rank {len(values)}", ylim=(0, 1.05 * top), xlabel="factor")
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
    heights = [1 + 0.17 * min(max(len(frame), 5), MAX_LABELS) for frame in found.values()]
    figure, panels = new_figure(*heights, per_row=2)
    for axes, (mode, frame) in zip(panels, found.items(), strict=True):
        loadings = frame.to_numpy()
        strength = np.linalg.norm(loadings * model.singular_values_[mode][: frame.shape[1]], axis=1)
        shown = np.argsort(-strength)[:MAX_LABELS]
        shown = shown[np.argsort(-loadings[shown, 0])]
        limit = np.abs(loadings).max()
        cells = axes.pcolormesh(loadings[shown], cmap="RdBu_r", vmin=-limit, vmax=limit)
        figure.colorbar(cells, ax=axes, aspect=30)
        label_cells(axes, range(1, frame.shape[1] + 1), frame.index[shown])
        part = f": top {len(shown)} of {len(frame):,}" if len(shown) < len(frame) else ""
        axes.set(title=plain(mode) + part, xlabel="factor")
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
