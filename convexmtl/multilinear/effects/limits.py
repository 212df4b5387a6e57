"""What a fit makes of feature values that it cannot trust: those far outside the training range, and missing ones."""

from dataclasses import replace

import numpy as np

from convexmtl.columns.features import Number
from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.effects.bases import Linear, Measured
from convexmtl.multilinear.effects.estimate import Effects
from convexmtl.multilinear.effects.predictor import Predictor
from convexmtl.multilinear.effects.selection import PLAINLY_LINEAR, t_statistics

CLEAR = 0.2  # of the noise: the variance from which a feature's effect is clear, whatever its shared slope
_ROWS, _CELLS = 500, 5_000_000  # on which the features are shuffled; and the most cells of x for all of them


def with_limits(
    layout: Layout, pilot: Effects, predictor: Predictor, noise: float, curved: list[int]
) -> Layout:
    """A slope that the data hardly show must not be multiplied by a far value."""
    design = pilot.rows.design
    variances = _shuffled(layout, design, predictor)
    layout = replace(
        layout, guesses={column.name: variances[k] for k, (column, _) in enumerate(layout.encoder.spans)}
    )
    if not curved:
        return layout
    clear = np.abs(t_statistics(pilot)) > PLAINLY_LINEAR
    for variance, (column, span) in zip(variances, layout.encoder.spans, strict=True):
        clear[span[0]] |= isinstance(column, Number) and variance * pilot.weights.mean() > CLEAR * noise
    free = clear & (
        pilot.family.link != "log"
    )  # where a far value would multiply the prediction without bound
    for fitted in predictor.terms:
        if fitted.variance and not isinstance(fitted.term.basis, Linear | Measured):
            free[[j for j in fitted.term.reads if j < len(free)]] = False
    free[np.setdiff1d(np.arange(len(free)), curved)] = True
    return replace(layout, scales=layout.scales.limited(design.x, clear, free))


def _shuffled(layout: Layout, design: Design, predictor: Predictor) -> Floats:
    """The variance of z that each column of X accounts for: half the mean square change when it is shuffled."""
    spans = [span for _, span in layout.encoder.spans]
    if not spans:
        return np.zeros(0)
    n_rows = min(len(design), _ROWS, max(_CELLS // (len(spans) * design.x.shape[1]), 20))
    sample = design.take(np.linspace(0, len(design) - 1, n_rows).astype(np.int64))
    # Copy k has column k shuffled, and the last copy is as it was.
    copies, order = (
        sample.take(np.tile(np.arange(n_rows), len(spans) + 1)),
        np.random.default_rng(0).permutation(n_rows),
    )
    x = copies.x.reshape(len(spans) + 1, n_rows, -1)
    for k, span in enumerate(spans):
        x[k][:, span] = sample.x[order][:, span]
    z = predictor(copies.changed()).reshape(len(spans) + 1, n_rows)
    return np.asarray(np.mean((z[:-1] - z[-1]) ** 2, axis=1) / 2)
