"""A Tucker model with ranks by variational Bayes, for arrays that are low rank and noise, and for large matrices."""

import numpy as np

from convexmtl.completion.result import FillingTrial, Finished, Mask, Prediction
from convexmtl.completion.scale import Scale
from convexmtl.core.arrays import Floats


def low_rank_trials(
    values: Floats, held: Mask, axis: int | None, rng: np.random.Generator
) -> list[FillingTrial]:
    """None if no unfolding has a strong direction. `axis` is that of the units."""
    from convexmtl.multilinear.refinement.standalone import LowRankTrial  # slow to import

    scale = Scale.of(values, None) if axis is None else Scale.for_trial(values, held, axis, 1.0, rng)
    seen, seed = ~np.isnan(values), int(rng.integers(2**31))
    trial = LowRankTrial.of(np.argwhere(seen), values.shape, scale.forward(values)[seen], held[seen], seed)
    if trial is None:
        return []

    held_out = Prediction(*scale.at(held).restore(trial.fit.fitted[held[seen]], trial.fit.noise))

    def finish() -> Finished:
        mean, variance, residual = trial.fill(np.argwhere(~seen))
        return Finished(held_out, Prediction(*scale.at(~seen).restore(mean, variance), residual))

    return [FillingTrial("low rank", held_out.mean, finish)]
