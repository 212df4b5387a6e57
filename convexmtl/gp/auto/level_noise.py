"""Noise that differs by level, where the data show it: variance = noise × Π_modes factor[level] / weight.

A level's residuals have the sum of squares s and d degrees of freedom. As in limma, the levels' variances have
a scaled inverse χ² prior, whose ν and σ² maximise the evidence, and each is estimated by (ν σ² + s) / (ν + d).
"""

import numpy as np
from scipy.special import gammaln

from convexmtl.core.arrays import Floats, Reals
from convexmtl.gp.observations import Observations
from convexmtl.gp.predictive import factor_at

type NoiseFactors = dict[int, Floats]  # by mode: one for each level with rows, and then 1 for any other

_PRIOR_DEGREES = 3.0 ** np.arange(
    -1, 6
)  # ν, from levels with nothing in common to a spread too small to matter
_SHOWN = 4.0  # log Bayes factor that Gaussian noise passes in at most one table of 400
_STEPS = 6  # of EM for σ², which starts from the pooled variance
_LEAST = 1e-4  # a factor: a level that is fitted exactly must not make the equations singular


def precisions(data: Observations, factors: NoiseFactors) -> Floats:
    return data.weights / factor_at(factors, data.levels)


def estimate_factors(
    data: Observations, old: NoiseFactors, residuals: Floats, drawn: Floats, noises: Reals
) -> tuple[NoiseFactors, float]:
    """The new factors, at mean 1, and what to multiply the noise by for that.

    `residuals` are the data's, in deviations of each row's noise. `drawn` are those of targets drawn from the
    model, with the noises `noises`. Of a row's one degree of freedom, 1 − h stays in its residual and h goes
    to the fit, and these are the expected squares of `drawn` and of `noises` − `drawn`.
    """
    kept, lost = np.mean(drawn**2, axis=0), np.mean((noises - drawn) ** 2, axis=0)
    squares, new, scale = residuals**2, {}, 1.0
    # Heavy tails make a sum of squares vary as if it had fewer degrees of freedom.
    worth = min(_relative_variance(drawn**2) / _relative_variance(squares), 1.0)
    for mode in np.argsort(data.shape[: data.n_tasks]).tolist():  # a column goes before those nested in it
        levels = data.levels[mode]
        before = squares * (old[mode].take(levels, mode="clip") if mode in old else 1.0)
        stays, goes = np.bincount(levels, kept)[levels], np.bincount(levels, lost)[levels]
        degrees = stays / (stays + goes)
        if not (pooled := float(before.sum() / degrees.sum())):
            continue
        factors = np.ones(levels.max() + 2)
        variances, evidence = _moderated(
            *(worth * np.bincount(levels, each) for each in (before / pooled, degrees))
        )
        if evidence > _SHOWN:
            mean = float(variances[levels].mean())
            factors[levels], new[mode] = np.maximum(variances[levels] / mean, _LEAST), factors
            pooled *= mean
        if mode in new or mode in old:
            squares, scale = before / factors[levels] / pooled, scale * pooled
    return new, scale


def _moderated(sums: Floats, degrees: Floats) -> tuple[Floats, float]:
    """The levels' variances, whose mean is near 1; and the log Bayes factor of their best prior over the tightest."""
    nu, prior = _PRIOR_DEGREES[:, None], np.ones((len(_PRIOR_DEGREES), 1))
    for _ in range(_STEPS):
        prior = 1 / np.mean((nu + degrees) / (nu * prior + sums), axis=1, keepdims=True)
    evidence = np.sum(
        gammaln((nu + degrees) / 2)
        - gammaln(nu / 2)
        + nu / 2 * np.log(nu * prior)
        - (nu + degrees) / 2 * np.log(nu * prior + sums),
        axis=1,
    )
    return ((nu * prior + sums) / (nu + degrees))[evidence.argmax()], float(evidence.max() - evidence[-1])


def _relative_variance(squares: Floats) -> float:
    return float(squares.var() / squares.mean() ** 2) if squares.var() else 1.0
