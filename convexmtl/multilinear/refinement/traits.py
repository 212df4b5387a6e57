"""The prior mean of a level's factors, as a regression on what is known of the level apart from y."""

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.gp.blocks.pattern import pattern_blocks
from convexmtl.gp.blocks.relevance import standardised
from convexmtl.gp.blocks.side_features import side_blocks
from convexmtl.multilinear.refinement.observed import ObservedTensor

_MOST_LEVELS = 4096  # that measure the curvature; it is a mean over the levels, and needs no more
_MOST_CELLS = (
    2_000_000  # past which the pattern would cost as much as the fit, whose levels then need it less
)


def level_traits(grid: ObservedTensor) -> dict[int, Floats]:
    """For each long mode, its levels' attributes, and how often and with whom each was observed."""
    shape = tuple(size + 1 for size in grid.task_shape)
    sides = [side_blocks(grid.attributes.get(mode)) for mode in range(len(shape))]
    patterned = grid.long_modes and len(grid.task_modes) > 1 and len(grid.cell_tasks) <= _MOST_CELLS
    patterns = pattern_blocks(grid.cell_tasks, shape, sides) if patterned else [{}] * len(shape)
    traits = {}
    for mode in grid.long_modes:
        shares = np.bincount(grid.tasks[:, mode], minlength=shape[mode]) / len(grid.tasks)
        blocks = [*(standardised(each, shares) for each in sides[mode].values()), *patterns[mode].values()]
        if blocks := [each for each in blocks if each.any()]:
            traits[mode] = np.hstack(blocks)
    return traits


class PriorMean:
    """m = traits A, with the constant as the first trait. Trait j has slopes A[j] ~ N(0, relevance_j Ω).

    The levels' factors are integrated out of the update of A, or a mode of thin levels would barely move it.
    The relevances and Ω take MacKay's update, with one pseudo-observation each.
    """

    def __init__(self, n_levels: int, rank: int) -> None:
        self.traits, self.slopes = np.ones((n_levels, 1)), np.zeros((1, rank))
        self.relevances, self.spread = np.zeros(0), np.eye(rank)

    def offer(self, traits: Floats, spread: Floats) -> None:
        """Add these centred traits, which at first explain a covariance of `spread` between them."""
        self.traits = np.column_stack([self.traits[:, :1], traits])
        self.slopes = np.pad(self.slopes[:1], ((0, traits.shape[1]), (0, 0)))
        self.relevances, self.spread = np.full(traits.shape[1], len(traits) / np.sum(traits**2)), spread

    def transform(self, matrix: Floats) -> None:
        self.slopes, self.spread = self.slopes @ matrix, matrix.T @ self.spread @ matrix

    def update(self, means: Floats, covariances: Floats, size: Floats) -> tuple[Floats, Floats, Floats]:
        """From each level's posterior under the prior N(0, I): E[U − m], E[m] and the diagonal of Cov m.

        One Newton step, with the curvature of each direction of U apart. `size` is the constant's variance.
        """

        def pull(centres: Floats) -> Floats:
            return np.asarray(centres - np.einsum("lab,lb->la", covariances, centres))

        priors = np.vstack([size, np.outer(self.relevances, np.diag(self.spread))])
        stride = -(-len(means) // _MOST_LEVELS) if len(self.relevances) else 1
        sample, known = self.traits[::stride], 1 - np.einsum("laa->al", covariances[::stride]).clip(max=1)
        curvatures = stride * (sample.T * known[:, None, :]) @ sample
        np.einsum("ajj->aj", curvatures)[:] += 1 / priors.T
        posteriors = np.linalg.inv(curvatures)

        centres = self.traits @ self.slopes
        own = means - pull(centres)
        descent = self.traits.T @ own - self.slopes / priors
        step = np.einsum("ajk,ka->ja", posteriors, descent)
        moved = self.traits @ step
        pulled = pull(moved)
        length = np.sum(descent * step) / (np.sum(moved * pulled) + np.sum(step**2 / priors) or 1.0)
        self.slopes = self.slopes + length * step

        variances = np.einsum("ajj->ja", posteriors)
        if len(self.relevances):
            self._learn(priors[1:], (1 - variances / priors)[1:].clip(0))
        return own - length * pulled, centres + length * moved, self.traits**2 @ variances

    def _learn(self, priors: Floats, freedom: Floats) -> None:
        slopes = self.slopes[1:]
        self.relevances = self.relevances * ((slopes**2 / priors).sum(axis=1) + 1) / (freedom.sum(axis=1) + 1)
        scatter = (slopes.T / self.relevances) @ slopes + np.diag(np.diag(self.spread))
        scale = 1 / np.sqrt(freedom.sum(axis=0) + 1)
        self.spread = scatter * np.outer(scale, scale)
