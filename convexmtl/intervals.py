"""Prediction intervals, calibrated on held-out residuals as in split conformal prediction."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from convexmtl.core.arrays import Floats, as_floats, as_positive

_SCORES = np.linspace(-4, 4, 41)  # the normal scores at which quantiles are kept
_TRUST = 2  # residuals that the model's own deviation is worth: a scale from so few errs by half
_TAIL = 2  # residuals beyond a quantile at which their evidence counts as much as Student's t
_LEAST_SCALE = 1e-6  # exact fits still get a positive deviation


@dataclass(frozen=True, eq=False)
class Calibration:
    """The distribution of z = (y − mean) / std, where std is the model's own. By default it is N(0, 1).

    `scale` is the root mean square of z, and `grid` its quantiles at fixed probabilities. No row is kept.
    """

    scale: float = 1.0
    grid: Floats = field(default_factory=_SCORES.copy)

    @classmethod
    def of(cls, standardised_residuals: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """The quantiles of n held-out z, at the positions i / (n + 1) that a new one is as likely to pass.

        With few residuals in a tail, its quantiles are shrunk towards Student's t, and the scale towards 1.
        """
        from scipy.special import ndtr, stdtrit

        z = as_floats(standardised_residuals, "standardised_residuals").ravel()
        w = np.ones(len(z)) if weights is None else as_floats(weights, "weights").ravel()
        if len(w) != len(z) or (w < 0).any():
            raise ValueError(f"weights must be {len(z)} numbers of at least 0, one for each residual")
        if not w.any():
            return cls()
        order = np.argsort(z[w > 0])
        z, w = z[w > 0][order], w[w > 0][order] / w.sum()
        n = 1 / float(w @ w)  # Kish's effective sample size
        scale = max(float(np.sqrt(w @ z**2)), _LEAST_SCALE) ** (n / (n + _TRUST))
        p = ndtr(_SCORES)
        observed = np.interp(p, (n * (w.cumsum() - w / 2) + 0.5) / (n + 1), z)
        beyond = n * np.minimum(p, 1 - p)
        belief = beyond**2 / (beyond**2 + _TAIL**2)  # squared, so that a sharp edge is soon believed
        grid = belief * observed + (1 - belief) * scale * stdtrit(n + _TRUST, p)
        middle = len(grid) // 2  # a blend can turn back where the residuals run out
        grid[middle:] = np.maximum.accumulate(grid[middle:])
        grid[middle::-1] = np.minimum.accumulate(grid[middle::-1])
        return cls(scale, grid)

    def quantiles(self, level: float) -> tuple[float, float]:
        """(low, high): y lies between mean + low × std and mean + high × std with probability `level`."""
        if as_positive(level, "level") >= 1:
            raise ValueError(f"level must be between 0 and 1, as in level=0.9, not {level}")
        score = -NormalDist().inv_cdf((1 - level) / 2)
        low, high = np.interp([-score, score], _SCORES, self.grid) * max(1.0, score / _SCORES[-1])
        return float(low), float(high)
