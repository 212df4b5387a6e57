"""ADMM's step sizes: τ_k for each copy of the tensor, and σ for the copy of z, if the loss has one.

    τ_k = bias × √(‖X_k‖ / (κ ‖Y_k‖)),    κ = the curvature of the loss along W

That is the inverse geometric mean of the loss's curvature and the norm's, which is the best step for two
quadratics. The bias starts at 1, and follows whether the primal or the dual part has further to go.
"""

import math

import numpy as np

from convexmtl.core.arrays import Reals
from convexmtl.fast.admm.consensus import Consensus
from convexmtl.fast.admm.norm_prox import Splitting

_SPREAD = 10.0  # no copy's ‖X‖/‖Y‖ is believed further than this from that of them all
# Bounds on κ ‖X‖/‖Y‖. Below the first, X is still growing; past the second, Y is rounding.
_LEAST_RATIO, _MOST_RATIO = 0.02, 1e8
# A constraint may not bind at first, which says little. The bound then starts low, and grows every few iterations.
_SLACK_RATIO, _SLACK_GROWTH, _SLACK_EVERY = 30.0, 100.0, 3
# The iterates' movement is a noisy guide, so it is followed only in part.
_LEAST_BIAS, _MOST_IMBALANCE, _DAMPING = 1e-2, 100.0, 0.6


def balanced_steps(split: Splitting, curvature: float, n_iter: int) -> list[float]:
    sizes = [copy.sizes() for copy in split.active]
    floor = 1e-12 * (curvature or 1.0) * max(primal for primal, _ in sizes) + 1e-150
    pooled = sum(primal for primal, _ in sizes) / sum(dual + floor for _, dual in sizes)
    if not curvature:
        return [pooled or 1.0] * len(sizes)
    most = _MOST_RATIO
    if not any(dual for _, dual in sizes):
        most = _SLACK_RATIO * _SLACK_GROWTH ** min(n_iter // _SLACK_EVERY, 4)
    ratios = (_clip(primal / (dual + floor), pooled / _SPREAD, pooled * _SPREAD) for primal, dual in sizes)
    # Within a tiny radius the loss is linear. One long step then solves it, unless the copies must come to agree:
    # they do so at a rate of X/τ, so τ has to fall with X itself.
    least = min(_LEAST_RATIO, pooled * curvature) if pooled and isinstance(split, Consensus) else _LEAST_RATIO
    unit = split.step_factor * math.sqrt(least / _LEAST_RATIO) / curvature
    return [unit * math.sqrt(_clip(ratio * curvature, least, most)) for ratio in ratios]


def revised_bias(bias: float, primal_move: Reals, dual_move: Reals) -> float:
    """Longer steps help if it is the primal part that still moves, and shorter ones if it is the dual."""
    primal, dual = float(np.linalg.norm(primal_move)), float(np.linalg.norm(dual_move))
    if not (primal and dual):
        return bias
    imbalance = _clip(primal / dual, 1 / _MOST_IMBALANCE, _MOST_IMBALANCE)
    return max(bias * math.pow(imbalance, _DAMPING), _LEAST_BIAS)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
