"""The default filling: hide entries in the shape of the holes, try each model that suits the array, and blend them."""

from dataclasses import dataclass

import numpy as np

from convexmtl.completion.arrays.array_trials import array_trials
from convexmtl.completion.arrays.process import MAX_MEASURED
from convexmtl.completion.autocorrelation import runs_in_order
from convexmtl.completion.blending import blend, stack, widenings
from convexmtl.completion.bounds import Bounds
from convexmtl.completion.canonical import Canonical
from convexmtl.completion.holdout import hold_out, kinds, patterns
from convexmtl.completion.low_rank import low_rank_trials
from convexmtl.completion.result import Completion, FillingTrial, HeldOutEntries, Mask, rms
from convexmtl.completion.scale import Scale
from convexmtl.completion.tables.table_model import TableRows
from convexmtl.completion.tables.table_trials import table_trial, transposed_trial
from convexmtl.core.arrays import Floats, Ints, unfold
from convexmtl.fast import cores

_MOST_COLUMNS = 100  # for the model of a table, whose cost grows with their square
_ROWS_PER_COLUMN = 5  # with fewer, a free covariance between the columns is poorly measured
_NEARLY_EXACT = 0.25  # deviations of held-out error, below which a table may be low rank and little else
_MEASURING, _FAINT = (
    0.7,
    0.8,
)  # a ratio of two such errors that points to low rank; an error that leaves it open
_CHEAP = (
    10_000  # entries: with more, an array that is smooth along an axis is left to the kernels that know it
)


def fill(values: Floats, labels: Ints | None, seed: int, *, draws: bool) -> Completion:
    """`labels` has the levels of a table's label columns. Without `draws`, error bars are rougher, and cost nothing."""
    canonical = Canonical.of(values, labels)
    with cores():
        found = _Search(canonical, np.random.default_rng(seed), draws).run()
    filled, std = canonical.restore(found.filled), canonical.restore(found.std)
    return Completion(filled, std, np.isnan(values), found.choices, found.residual, found.held_out)


@dataclass(frozen=True, eq=False)
class _Search:
    canonical: Canonical
    rng: np.random.Generator
    draws: bool

    def run(self) -> Completion:
        values, missing = self.canonical.values, np.isnan(self.canonical.values)
        held, bounds = hold_out(missing, self.rng), Bounds.of(values, self.canonical.bounded)
        scale = Scale.of(values, self.canonical.units).at(held)
        truth, unit = values[held], scale.deviation
        trials = self._trials(held, truth, unit)
        weights = stack(trials, truth, unit)
        trials, weights = [trials[k] for k in np.flatnonzero(weights)], weights[weights > 0]
        tried, final = (
            blend(each, weights) for each in zip(*(trial.finish() for trial in trials), strict=True)
        )
        predicted = bounds.place(tried.mean, held, values)
        held_kinds, hole_kinds = kinds(missing | held)[held], kinds(missing)[missing]
        factors = widenings(predicted - truth, tried.std, held_kinds, 2**values.ndim)
        filled, std = values.copy(), np.zeros(values.shape)
        filled[missing], std[missing] = (
            bounds.place(final.mean, missing, values),
            factors[hole_kinds] * final.std,
        )
        if not held.any():
            return Completion(filled, std, missing, _choices(trials, weights), final.residual)
        baseline = scale.restore(0.0, 0.0)[0]
        held_out = HeldOutEntries(
            self._kind(), truth, predicted, factors[held_kinds] * tried.std, baseline, unit
        )
        return Completion(filled, std, missing, _choices(trials, weights), final.residual, held_out)

    def _trials(self, held: Mask, truth: Floats, unit: Floats) -> list[FillingTrial]:
        """The likeliest first, since a later one must earn its share. With nothing held out, there is only that."""
        canonical, values, rng = self.canonical, self.canonical.values, self.rng
        trials, tall = list[FillingTrial](), False
        if values.ndim == 2:
            rows, (n_rows, n_columns) = (
                TableRows.of(values, canonical.labels, ordered=canonical.in_order),
                values.shape,
            )
            if canonical.units == 0 and n_rows <= _MOST_COLUMNS:
                trials.append(transposed_trial(rows, held, rng))
            if n_columns <= _MOST_COLUMNS or canonical.labels.size:
                trials.append(table_trial(rows, held, rng))
                tall = n_rows >= _ROWS_PER_COLUMN * n_columns
        if not trials or (held.any() and (canonical.in_order or not tall)):
            trials += array_trials(values, held, canonical.units, canonical.names, rng, draws=self.draws)
        if not held.any():
            return trials[:1]
        errors = [rms((trial.mean - truth) / unit) for trial in trials]
        if self._may_be_low_rank(errors):
            for units in dict.fromkeys([canonical.units, canonical.units if canonical.is_narrow else None]):
                trials += low_rank_trials(values, held, units, rng)
        return trials

    def _may_be_low_rank(self, errors: list[float]) -> bool:
        """Whether a Tucker model is worth its time, given the held-out errors so far."""
        canonical, values = self.canonical, self.canonical.values
        if values.ndim == 1 or canonical.is_narrow:
            return canonical.is_narrow and min(errors) < _NEARLY_EXACT
        z = Scale.of(values, canonical.units).forward(values)
        smooth = {axis for axis in range(z.ndim) if runs_in_order(unfold(z, axis))}
        long = {axis for axis, size in enumerate(values.shape) if size > MAX_MEASURED}
        if len(long) > 1:  # no other model relates the levels of such axes, unless by their order
            return not long <= smooth
        if smooth and np.count_nonzero(~np.isnan(values)) > _CHEAP:
            return False
        # The last error is the stationary kernels'. They miss low rank, and so do the others if it is faint.
        return values.ndim == 2 or min(errors) < _MEASURING * errors[-1] or min(errors) > _FAINT

    def _kind(self) -> str:
        names = sorted(
            self.canonical.names[axis] for axis in next(patterns(np.isnan(self.canonical.values))).along
        )
        return f"runs of entries along {' and '.join(names)}" if names else "single entries"


def _choices(trials: list[FillingTrial], weights: Floats) -> dict[str, str]:
    models = [
        trial.name + f" ({weight:.0%})" * (len(trials) > 1)
        for trial, weight in zip(trials, weights, strict=True)
    ]
    return {"model": ", ".join(models)} | {
        key: text for trial in trials for key, text in trial.choices.items()
    }
