"""Whether a task column's numbers are an order or only ids, and which seasons it may have."""

import re

import numpy as np
from scipy.sparse import coo_array
from scipy.special import fdtrc

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.data.order import Order

BINS = 128  # consecutive levels are pooled into at most this many
SHUFFLES = 400  # an order must beat all but one, so ids pass about once in 200 tests
YEARS = (1800, 2100)
CALENDAR = (1.0, 7.0, 365.25)  # days
CYCLES = {"month": 12.0, "week": 365.25 / 7, "hour": 24.0, "quarter": 4.0, "weekday": 7.0, "yday": 365.25}
TIME_WORDS = {*CYCLES, "year", "yr", "day", "date", "time", "period", "age", "wave", "visit", "dose", "t"}
LONGEST_PERIOD = 60  # steps, among those that are searched for


def is_time(order: Order) -> bool:
    """Whether the column says so itself. Then a few levels are enough to offer it to the evidence."""
    years = YEARS[0] <= order.first <= order.last <= YEARS[1]
    return order.kind != "number" or years or bool(_words(order) & TIME_WORDS and "id" not in _words(order))


def neighbours_agree(ranks: Ints, groups: Ints, values: Floats, weights: Floats) -> bool:
    """Mantel's permutation test: whether neighbouring levels are more alike than those of a shuffled order.

    A level's profile holds the mean of `values` in each of `groups`.
    """
    n_bins = min(int(ranks.max()) + 1, BINS)
    cells = groups, ranks * n_bins // (ranks.max() + 1)
    sums, totals = (coo_array((each, cells)).tocsr() for each in (weights * values, weights))
    sums.data /= np.sqrt(totals.data)
    alike = (sums.T @ sums).toarray()
    shuffled = np.random.default_rng(0).permuted(np.tile(np.arange(n_bins), (SHUFFLES, 1)), axis=1)
    by_chance = alike[shuffled[:, 1:], shuffled[:, :-1]].sum(axis=1)
    return int((by_chance >= alike.diagonal(1).sum() - 1e-9 * alike.trace()).sum()) <= 1


def periods(order: Order, places: Floats, means: Floats) -> list[float]:
    """The calendar's, the one that the column is named for, and one that the levels' `means` repeat with."""
    step, span = float(np.diff(places).min()), order.last - order.first
    if order.kind in ("date", "duration"):
        return [period for period in CALENDAR if 2.5 * step <= period <= span / 1.2]
    named = [CYCLES[word] for word in sorted(_words(order) & set(CYCLES)) if span >= CYCLES[word] / 2 >= step]
    if named:
        return named[:1]
    phases, changes = np.rint((places[1:] - order.first) / step).astype(np.int64), np.diff(means)
    tried = range(2, min(LONGEST_PERIOD, len(changes) // 2) + 1)
    chances = [_chance_of_season(phases % period, changes) for period in tried]
    return [step * tried[np.argmin(chances)]] if chances and min(chances) * len(tried) < 0.01 else []


def _chance_of_season(phases: Ints, values: Floats) -> float:
    """The F test of one-way analysis of variance."""
    _, phases, sizes = np.unique(phases, return_inverse=True, return_counts=True)
    within = ((values - (np.bincount(phases, values) / sizes)[phases]) ** 2).sum() + 1e-12 * (values @ values)
    between, left = len(values) * values.var() - within, len(values) - len(sizes)
    if len(sizes) < 2 or between <= 0:
        return 1.0
    return float(fdtrc(len(sizes) - 1, left, between / (len(sizes) - 1) / (within / left)))


def _words(order: Order) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(order.name)).casefold()
    return {word.removesuffix("s") for word in re.findall(r"[a-z]+", spaced)}
