"""Held-out accuracy for each kind of use, beside a pooled model's and a simple baseline's."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from convexmtl import progress
from convexmtl.core.arrays import Flags, Floats, Ints
from convexmtl.core.errors import warn
from convexmtl.report.baselines import OVERALL, Totals
from convexmtl.report.labelled import Labelled, RowFilter
from convexmtl.report.refitting import Refitter
from convexmtl.report.scores import Scores, Scoring, jackknife
from convexmtl.report.uses import UseCase, UseCases

_ROUNDING = 1e-9  # of a score: rules that differ by less tie, and the simplest is named
_MAX_SCORED_ROWS = 200_000  # of a Dask table, since they are scored in memory


@dataclass(frozen=True, eq=False)
class Holdout:
    """The held-out rows of one kind of use, and what was predicted for them.

    `forecasts` has those of the "model", the "pooled" one and the "baseline", as (rows, targets, classes or 1).
    """

    by: str
    use: str  # in words
    baseline: str  # in words
    scoring: Scoring
    observed: pd.DataFrame
    forecasts: dict[str, Floats]
    covered: Flags | None  # whether the model's interval held each target
    weights: Floats
    units: Ints  # rows with the same number were held out together
    others: tuple[Holdout, ...] = ()

    @property
    def kinds(self) -> dict[str, Holdout]:
        """This kind of use, and then the others that were scored."""
        return {each.by: each for each in (self, *self.others)}

    @property
    def classifying(self) -> bool:
        return self.scoring.classes is not None

    @property
    def predicted(self) -> NDArray[Any]:
        """The model's numbers or classes, in the shape of `observed`."""
        return self._decided("model")

    @property
    def pooled(self) -> NDArray[Any]:
        return self._decided("pooled")

    def scores(self) -> dict[str, dict[str, Scores]]:
        """For each target, the scores of the "model", the "pooled" one and the "baseline".

        The model also has its `coverage` and its `gain`, the share of the baseline's leading score that it
        saves. "std_error" holds the standard error of each of the model's scores.
        """
        return {name: scores for name, (scores, _) in self._scored.items()}

    def verdicts(self) -> dict[str, str]:
        """For each target: "better" than the baseline at 95 % confidence, "not clearly better" or "no better"."""
        verdicts = {}
        for name, (scores, freedom) in self._scored.items():
            gain, margin = scores["model"]["gain"], stdtrit(freedom, 0.95) * scores["std_error"]["gain"]
            clearly = "better" if gain > margin else "not clearly better"
            verdicts[name] = clearly if gain > 0 else "no better"
        return verdicts

    def _decided(self, who: str) -> NDArray[Any]:
        forecast, classes = self.forecasts[who], self.scoring.classes
        return forecast[:, :, 0] if classes is None else classes[forecast.argmax(axis=2)]

    @cached_property
    def _scored(self) -> dict[str, tuple[dict[str, Scores], int]]:
        y = self.scoring.encode(self.observed)
        names = self.observed.columns
        return {str(names[k]): self._score(y, rows, k) for k, rows in _scorable(y, self.weights)}

    def _score(self, y: Floats, rows: Ints, k: int) -> tuple[dict[str, Scores], int]:
        def of(who: str, rows: Ints) -> Scores:
            return self.scoring.scores(y[rows, k], self.forecasts[who][rows, k], self.weights[rows])

        def of_model(rows: Ints) -> Scores:
            scores, theirs = of("model", rows), of("baseline", rows)[self.scoring.leading]
            if self.covered is not None:
                scores["coverage"] = float(self.covered[rows, k].mean())
            return scores | {"gain": 1 - scores[self.scoring.leading] / theirs if theirs > 0 else np.nan}

        errors, freedom = jackknife(lambda chosen: of_model(rows[chosen]), self.units[rows])
        others = {who: of(who, rows) for who in ("pooled", "baseline")}
        return {"model": of_model(rows), **others, "std_error": errors}, freedom


def hold_out(
    model: Any,
    X: Any,
    y: Any,
    share: float = 0.2,
    *,
    by: Hashable = "rows",
    others: bool = True,
    sample_weight: Any = None,
    hidden: Sequence[Hashable] = (),
    seed: int = 0,
) -> Holdout:
    """Fit a copy of `model` without a `share` of the table, and predict that share. X and y may be Dask's.

    Parameters
    ----------
    by
        What is held out: "rows", with their copies; whole "tasks"; the labels of a column, given by its name;
        or "last:" and a column's name, for its latest periods.
    others
        Whether to score every other kind of use that the table allows too, at one more fit each.
    hidden
        Columns of X that serve `by` alone, and that no model sees.
    """
    if not 0 < share < 1:
        raise ValueError(f"share must be between 0 and 1, such as 0.2, not {share}")
    data = Labelled.of(X, y, sample_weight)
    refitter = Refitter(model, data, hidden)
    uses = UseCases(data, refitter, by, share, seed)
    leading = _imitate(uses.leading(), uses, refitter)
    scored = []
    for use in uses.allowed(refitter.ordered) if others else ():
        try:
            if use.words != leading.use and use.by != leading.by:
                scored.append(_imitate(use, uses, refitter, leading.scoring))
        except ValueError as error:  # such as a class that only the held-out labels have
            warn(f"{use.words} could not be scored: {error}")
    return replace(leading, others=tuple(scored))


def _imitate(use: UseCase, uses: UseCases, refitter: Refitter, scoring: Scoring | None = None) -> Holdout:
    """Without a `scoring`, the first fit says how the predictions are scored."""
    progress.report(f"scoring {use.words}")
    held, forecasts, rules, covered, units = [], [], [], [], []
    for fold in use.folds:
        kept = uses.data.where(lambda part, fold=fold: ~fold(part))  # type: ignore[misc]
        held.append(rows := _gathered(fold, uses))
        fitted = refitter.fit(kept)
        scoring = scoring or refitter.scoring(fitted, rows)
        exposures, cells = scoring.exposures(rows.X)[:, None, None], uses.cells_of(rows)
        found = Totals.of(kept, uses, scoring).rules(uses, scoring, use.time)
        rules.append({words: rates[cells] * exposures for words, rates in found})
        pooled = refitter.pooled(kept, rows, scoring)
        forecast, within = refitter.forecast(fitted, rows, scoring)
        forecasts.append((forecast, rules[-1][OVERALL] if pooled is None else pooled))
        covered += [] if within is None else [within]
        units.append(use.units(rows))
    assert scoring is not None
    rows = Labelled.joined(held)
    candidates = {words: np.concatenate([each[words] for each in rules]) for words in rules[0]}
    words, baseline = _strongest(candidates, rows, scoring)
    ours, pooled = map(np.concatenate, zip(*forecasts, strict=True))
    predicted = {"model": ours, "pooled": pooled, "baseline": baseline}
    within, unit = np.concatenate(covered) if covered else None, np.concatenate(units)
    return Holdout(use.by, use.words, words, scoring, rows.targets, predicted, within, rows.row_weights, unit)


def _gathered(fold: RowFilter, uses: UseCases) -> Labelled:
    """The held-out rows in memory; of a large Dask table, a sample of them."""
    rate, seed = _MAX_SCORED_ROWS / (uses.share * uses.n_rows), uses.seed + 1
    held = uses.data.where(fold)
    if held.is_lazy and rate < 1:
        held = held.where(lambda part: part.draws(seed, alike=False) < rate)
    rows = Labelled.joined(held.each(lambda part: part))
    if not (rows.targets.notna().any(axis=1).to_numpy() & (rows.row_weights > 0)).any():
        raise ValueError(f"holding out {uses.share} of {uses.n_rows:,} rows leaves too few to score")
    return rows


def _scorable(y: Floats, weights: Floats) -> list[tuple[int, Ints]]:
    """Each target that has rows to score, by its position; and those rows."""
    known = ~np.isnan(y[:, :, 0]) & (weights > 0)[:, None]
    return [(k, np.flatnonzero(rows)) for k, rows in enumerate(known.T) if rows.any()]


def _strongest(rules: dict[str, Floats], held: Labelled, scoring: Scoring) -> tuple[str, Floats]:
    """The rule with the best leading score. Choosing it on the held-out rows can only favour the baseline."""
    y, weights = scoring.encode(held.targets), held.row_weights
    targets = _scorable(y, weights)
    if scoring.quantile is not None:  # a mean is no quantile, so each rule is shifted to be one
        for forecast in rules.values():
            for k, rows in targets:
                forecast[:, k] += np.quantile((y - forecast)[rows, k], scoring.quantile)

    def loss(words: str) -> float:
        scores = [scoring.scores(y[rows, k], rules[words][rows, k], weights[rows]) for k, rows in targets]
        return float(np.log([each[scoring.leading] or np.finfo(float).tiny for each in scores]).sum())

    losses = {words: loss(words) for words in rules}
    best = next(words for words, each in losses.items() if not each > min(losses.values()) + _ROUNDING)
    return best, rules[best]
