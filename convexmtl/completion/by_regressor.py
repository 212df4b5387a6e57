"""The filling by one convex fit: an offset for each level, plus a tensor of small trace norm."""

from typing import Any

import numpy as np
import pandas as pd

from convexmtl.completion.bounds import Bounds
from convexmtl.completion.result import Completion
from convexmtl.completion.scale import Scale, axis_of_units
from convexmtl.core.arrays import Floats, unfold
from convexmtl.multilinear.regressor import MultilinearRegressor

_WELL_OBSERVED = 10  # values in every column, for each to be standardised on its own
_CONVEX: dict[str, Any] = {"refine": False, "ordered": None, "link": "identity"}


def convex_fill(values: Floats, error_bars: bool, options: dict[str, Any]) -> Completion:
    """The columns, which are an array's last axis, may be in different units."""
    model, missing = MultilinearRegressor(range(values.ndim), **_CONVEX | options), np.isnan(values)
    filled, std = values.copy(), np.zeros(values.shape)
    if not missing.any():
        return Completion(filled, std, missing)
    last, counts = values.ndim - 1, unfold(~missing, values.ndim - 1).sum(axis=1)
    separate = counts[counts > 0].min() >= _WELL_OBSERVED or axis_of_units(values) == last
    scale = Scale.of(values, last if separate else None)
    (fit,) = model.fit(np.argwhere(~missing), scale.forward(values)[~missing]).model_.fits

    holes = pd.DataFrame(np.argwhere(missing))
    codes = np.column_stack([levels.codes(holes[name]) for name, levels in fit.layout.levels.items()])
    design = fit.layout.design(
        holes, codes, slice(None), 0
    )  # an empty level is no surprise here, so no warning
    z, deviation = fit.mean_and_std(design) if error_bars else (fit.mean(design), 0.0)
    mean, std[missing] = scale.at(missing).restore(z, np.square(deviation))
    filled[missing] = Bounds.of(values, last if separate else None).place(mean, missing, values)
    return Completion(
        filled, std, missing, {"model": f"convex, {model.norm_}", "gap": f"{model.solution_.gap:.1e}"}, np.nan
    )
