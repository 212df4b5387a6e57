"""From a mixed model's ridges λ to those of a problem with any loss: ridge = λ E[ℓ″] / rows.

Near its optimum a loss is a quadratic of curvature E[ℓ″], so this shrinks as much as λ does under the
squared loss.
"""

import math
from collections.abc import Sequence

import numpy as np

from convexmtl.core.losses import Loss
from convexmtl.core.problem import Effect
from convexmtl.fast import implement
from convexmtl.multilinear.mixed.blocks import supported_blocks
from convexmtl.multilinear.mixed.likelihood import Estimate, MixedModel
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.units import pulled_in, robust_location_and_scale

_LEAST_DEVIATION = 0.1  # of the residuals, as a share of the target's: an exact fit has no usable curvature
_MOST_LOG_ODDS = 5.0  # the prior deviation of a block's part of z, however separable the classes look


def estimate_effects(
    rows: Rows, loss: Loss, task_names: Sequence[str]
) -> tuple[tuple[Effect, ...], dict[str, float]]:
    """The effects, and the variance of each kind and of the noise, in the units of `rows.y`."""
    blocks = supported_blocks(rows)
    model = MixedModel(rows, blocks)
    estimate = _without_outliers(model, rows) if loss.robust else model.estimate(rows.y)
    least = _LEAST_DEVIATION * robust_location_and_scale(rows.y, rows.weights)[1] or 1.0
    curvature = implement(loss, rows.y).mean_curvature(max(math.sqrt(estimate.noise), least))
    effects, variances = [], dict.fromkeys((block.name(task_names) for block in blocks), 0.0)
    ridges = estimate.ridges * curvature
    if loss.binary:
        ridges = np.maximum(ridges, model.mean_squares / _MOST_LOG_ODDS**2)
    for block, ridge, variance in zip(blocks, ridges, estimate.variances, strict=True):
        effects.append(block.effect(ridge / rows.weights.sum(), rows.x.shape[1]))
        variances[block.name(task_names)] += float(variance)
    return tuple(effects), variances | {"noise": float(estimate.noise)}


def _without_outliers(model: MixedModel, rows: Rows) -> Estimate:
    """The estimate once each target is pulled to within three robust deviations of its fitted value.

    Rows that the effects fit closely would shrink that deviation, pass by pass, to nothing. So the limit is
    never below 1.5 deviations of the noise, which is larger in a row of less than one observation.
    """
    estimate = model.estimate(pulled_in(rows.y, rows.weights, 3.0))
    for _ in range(3):
        centre, scale = robust_location_and_scale(rows.y - estimate.fitted, rows.weights)
        limit = np.maximum(3 * scale, 1.5 * np.sqrt(estimate.noise / rows.weights.clip(max=1)))
        expected = estimate.fitted + centre
        estimate = model.estimate(rows.y.clip(expected - limit, expected + limit), estimate)
    return estimate
