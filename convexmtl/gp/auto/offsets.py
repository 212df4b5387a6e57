"""Offsets far larger than everything else, which are taken out of y before the kernels are learned.

They would leave the rest below the precision of tuning, and make conjugate gradients crawl. Least squares knows
them almost exactly. A share of each stays in y, still so large that its prior is flat in effect: the Gaussian
process corrects their errors, and learns from it what a side table says about a level without rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.gp import Posterior
from convexmtl.core.kernels import Diagonal, LowRank, Term
from convexmtl.fast import conjugate_gradients
from convexmtl.fast.gp import prior_variance
from convexmtl.gp.auto.cold_start import offset_term
from convexmtl.gp.auto.mixture import Weights, term_name
from convexmtl.gp.observations import Observations

# In deviations of the residual. Past the first, the larger an offset the less of it stays, down to the second:
# shrinkage towards that prior adds 4 % to the error of a level with one row, and 0.6 % with three.
_LARGE, _STAYING = 8.0, 2.0
_LEAST_SHARE = 1e-9  # of an offset stays in y, so that rounding in the rest is not taken for signal
_MIN_DEGREES = 10  # with fewer left over, small residuals may be chance
_TOLS = (1e-3, 1e-13)  # of least squares: to see whether any offset is large, and to remove it
_MAX_ITER = 1_000  # what is left undone stays in y


@dataclass(frozen=True)
class LargeOffsets:
    """By mode: what is taken from each level, in the units of y, and the share of its offset that stays."""

    removed: dict[int, Floats]
    shares: dict[int, float]

    @classmethod
    def of(cls, data: Observations) -> Self:
        tasks, shares = range(data.n_tasks), {}
        degrees = len(data) - 1 - sum(np.count_nonzero(data.shares[mode]) - 1 for mode in tasks)
        if degrees < _MIN_DEGREES:
            return cls({}, {})
        offsets, residuals = [np.zeros(data.shape[mode]) for mode in tasks], data.y
        for tol in _TOLS:
            residuals = _least_squares(data, offsets, residuals, tol)
            offsets = [
                np.where(s > 0, each - s @ each, 0) for s, each in zip(data.shares, offsets, strict=False)
            ]
            sizes = {mode: float(np.sqrt(data.shares[mode] @ offsets[mode] ** 2)) for mode in tasks}
            rest = float(np.sqrt(data.mean_square(residuals) * len(data) / degrees))
            rest = max(rest, _LEAST_SHARE * max(sizes.values()))
            shares = {
                mode: max((_LARGE * rest / size) ** 3, _STAYING * rest / size)
                for mode, size in sizes.items()
                if size > _LARGE * rest
            }
            if not shares:
                break
        return cls({mode: (1 - share) * offsets[mode] for mode, share in shares.items()}, shares)

    def taken_from(self, data: Observations) -> Observations:
        return replace(data, y=data.y - sum(each[data.levels[mode]] for mode, each in self.removed.items()))

    def for_all_levels(self, data: Observations, fitted: Posterior, unit: float) -> dict[int, Floats]:
        """The offsets in units of `unit`, with a level without rows at its fitted main effect, scaled back up."""
        found = {}
        for mode, share in self.shares.items():
            main = fitted.mean(*_along(data, mode))
            guessed = (1 / share - 1) * (main - main[-1])
            found[mode] = np.where(data.shares[mode] > 0, self.removed[mode] / unit, guessed)
        return found

    def restored(self, variances: Weights) -> Weights:
        """The terms' variances, with what was taken from each main effect put back."""
        found = dict(variances)
        for name, variance in variances.items():
            for mode, share in self.shares.items():
                if name != term_name(len(name), {}) and name == term_name(len(name), {mode: name[mode]}):
                    found[name] = variance / share**2
        return found

    def cold_terms(self, data: Observations, terms: list[Term]) -> list[Term]:
        """The variance of those guesses, scaled up likewise."""
        found = []
        for mode, share in self.shares.items():
            family = data.family([mode])
            biases = [
                term
                for term in terms
                if all(isinstance(kernel, LowRank) or k in family for k, kernel in enumerate(term))
                and any(isinstance(kernel, Diagonal) for kernel in term)
            ]
            variances = (1 / share**2 - 1) * prior_variance(biases, _along(data, mode))
            found.append(offset_term(data, {mode: np.where(data.shares[mode] > 0, 0, variances)}))
        return found


def _along(data: Observations, mode: int) -> list[Ints]:
    """Every level of one mode, with an unseen label in the others."""
    size = data.shape[mode]
    return [np.arange(size) if k == mode else np.full(size, each - 1) for k, each in enumerate(data.shape)]


def _least_squares(data: Observations, offsets: list[Floats], residuals: Floats, tol: float) -> Floats:
    """Add to `offsets` the additive fit of the residuals, and return what is left."""
    tasks, weights = range(data.n_tasks), data.influence
    counts = [np.where(each > 0, each, 1) for each in data.totals(weights)[: data.n_tasks]]
    for mode in sorted(tasks, key=data.shape.__getitem__):  # a column gets its due before those nested in it
        means = np.bincount(data.levels[mode], weights * residuals, data.shape[mode]) / counts[mode]
        offsets[mode] += means
        residuals = residuals - means[data.levels[mode]]
    edges, diagonal = np.cumsum(data.shape)[: data.n_tasks - 1], np.concatenate(counts)

    def at_rows(stacked: Floats) -> Floats:
        return np.asarray(sum(each[data.levels[mode]] for mode, each in enumerate(np.split(stacked, edges))))

    def by_level(values: Floats) -> Floats:
        return np.concatenate(data.totals(weights * values)[: data.n_tasks])[None]

    goal = tol * np.sqrt([diagonal @ diagonal])  # y has variance 1
    (step,), _ = conjugate_gradients(
        lambda v: by_level(at_rows(v[0])), lambda v: v / diagonal, by_level(residuals), goal, _MAX_ITER
    )
    for each, more in zip(offsets, np.split(step, edges), strict=True):
        each += more
    return residuals - at_rows(step)
