"""The arguments of `fit`, checked and turned into a layout and a table.

The model's structure is chosen on a pilot, which is the whole table unless that is large. A large one is then read in
passes that reduce it to pseudo-rows, alike in memory and on Dask.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels, as_frame
from convexmtl.columns.copies import originals
from convexmtl.columns.features import Category
from convexmtl.columns.labels import factorize
from convexmtl.columns.summaries import CategorySummary, NumberSummary
from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.errors import TooLargeError
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.order import Order
from convexmtl.multilinear.data.rows import Rows
from convexmtl.multilinear.data.usable_rows import Fingerprints, Roles, Survey, UsableRows
from convexmtl.multilinear.effects.wishes import matched
from convexmtl.multilinear.settings import Settings
from convexmtl.multilinear.tuning.folds import Split, assign_folds, scrambled, splits_from

MAX_ENCODED_ENTRIES = 1_000_000_000
TRIAL_CELLS = 0.8  # distinct X per row, below which rows that differ only in their class are counts of trials
_DAY = 86_400  # seconds
MOST_INDICATORS = 200  # a column with more categories gets an offset for each, and no indicators
PILOT_ROWS, PILOT_CELLS = 100_000, 20_000_000  # the most entries of a pilot, and the most of its x
MANY_LEVELS = 20  # in a pilot. Where it could hold so many of a column's largest level, it takes whole levels


class Reader(Protocol):
    def __call__(self, layout: Layout, work: Callable[[Rows], Rows], join: Callable[[Rows], Rows]) -> Rows:
        """One pass: `work` on each part's rows, and `join` on what comes of neighbouring parts."""


@dataclass(frozen=True, eq=False)
class Training:
    """`read` is None if the `pilot` is the whole table. `splits` is None where its own folds apply.

    The weights are in units of `unit`. `least` is the least of each target.
    With `grouped`, the folds are the user's groups.
    """

    layout: Layout
    pilot: UsableRows
    read: Reader | None
    least: Floats
    unit: float
    splits: list[Split] | None = None
    grouped: bool = False


def prepare(
    settings: Settings,
    X: Any,
    targets: Floats,
    names: tuple[Hashable, ...] | None,
    sample_weight: Any,
    groups: Any,
) -> Training:
    """`targets` is (rows, columns), and `names` names the columns of a wide Y."""
    whole = as_frame(X)
    if len(whole) == 0:
        raise ValueError("X has no rows")
    if whole.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={whole.shape}) while a minimum of 1 is required.")
    roles = Roles.of(whole, settings.tasks, settings.exposure, settings.side)
    table = UsableRows.of(whole, targets, names is not None, sample_weight, roles)
    if not len(table):
        reason = "every sample_weight is zero" if sample_weight is not None else "every entry is NaN"
        raise ValueError(f"y has no value in any row of positive weight: {reason}")
    for side in roles.sides:
        side.check_covers(table.frame[side.column], fitting=True)
    survey = Survey.of(table, roles)  # which refuses what cannot be labels or numbers
    first = first_copies(table.fingerprints(), survey)
    if thinned := settings.wishes is not None and (first != np.arange(len(table))).any():
        table = table.take(first == np.arange(len(table)))
        first = np.arange(len(table))
        survey = Survey.of(table, roles)
    layout = lay_out(settings, tuple(whole.columns.tolist()), roles, survey, names)
    if survey.sizes[0] * len(layout.encoder.names) > MAX_ENCODED_ENTRIES:
        raise TooLargeError(
            f"{survey.sizes[0]:,} rows × {len(layout.encoder.names):,} encoded features is past the limit of "
            f"{MAX_ENCODED_ENTRIES:,} numbers in memory: drop columns, or pass a Dask DataFrame"
        )
    training = Training(
        layout, table, None, survey.least, survey.weight / survey.sizes[0], grouped=groups is not None
    )
    if not isinstance(settings.cv, Integral):
        y, source = targets[:, 0] if targets.shape[1] == 1 else targets, table.observed.nonzero()[0]
        if thinned and hasattr(settings.cv, "split"):  # a splitter must not see the copies
            whole, y = whole.iloc[table.source], y[table.source]
            groups = None if groups is None else np.asarray(groups)[table.source]
        else:
            source = table.source[source]
        return replace(training, splits=splits_from(settings.cv, whole, y, groups, source, len(whole)))
    table = with_folds(table, _positions(table, first, groups, len(whole), settings.loss.binary), settings)
    pilot = piloted(table, 0, layout, survey)
    if pilot is table or settings.wishes is None:
        return replace(training, pilot=table)
    return replace(training, pilot=pilot, read=lambda layout, work, _: work(table.rows(layout)))


def lay_out(
    settings: Settings,
    columns: tuple[Hashable, ...],
    roles: Roles,
    survey: Survey,
    names: tuple[Hashable, ...] | None,
) -> Layout:
    wishes = settings.wishes
    most = MOST_INDICATORS if wishes and wishes.terms is None else np.inf
    encoder = FeatureEncoder.from_summaries(
        survey.features, standardize=settings.standardize, most_categories=most
    )
    layout = Layout(columns, survey.levels, names, encoder, settings.standardize, roles.sides, roles.exposure)
    if wishes is None:
        return layout
    categories = {
        name: Levels(label for label in summary.rows if label is not None)
        for name in (*(each.name for each in encoder.columns if isinstance(each, Category)), *encoder.grouped)
        if isinstance(summary := survey.features[name], CategorySummary)
    }
    wanted = (
        roles.tasks
        if wishes.ordered == "auto"
        else matched(wishes.ordered, roles.tasks, "ordered", "a task column", layout)
    )
    orders = {
        name: Order.of(name, roles.tasks.index(name), survey.levels[name].labels, survey.dtypes[name])
        for name in wanted
    }
    if wishes.ordered != "auto" and (lacking := [name for name, order in orders.items() if order is None]):
        raise ValueError(
            f"the labels of {lacking[0]!r} have no order: use numbers, dates, or an ordered Categorical"
        )
    # A date among the features is an order too, which has seasons.
    dates = [
        Order(each.name, -1, "date", (), summary.low / _DAY, summary.high / _DAY)
        for each in (encoder.columns if wishes.curves == wishes.ordered == "auto" else ())
        if survey.dtypes[each.name].kind == "M"
        and isinstance(summary := survey.features[each.name], NumberSummary)
        and not summary.n_missing
        and not summary.two_valued
    ]
    return replace(layout, categories=categories, orders=(*filter(None, orders.values()), *dates))


def first_copies(prints: Fingerprints, survey: Survey) -> Ints:
    """Each row's original."""
    (x, y, weights), own = prints, np.arange(len(prints[0]))
    cells = len(pd.unique(x))
    # If X is no finer than one task column, rows that always agree only show that column's offsets.
    if cells == len(x) or (
        cells in map(len, survey.levels.values()) and cells == len(pd.unique(x ^ y.view(np.int64)))
    ):
        return own
    first = originals(x, y)
    return (
        first if np.allclose(weights[first], weights, atol=0) else own
    )  # counts of several batches are no copies


def with_folds(table: UsableRows, positions: Ints, settings: Settings) -> UsableRows:
    folds = np.zeros(table.targets.shape, np.int64)
    folds[table.observed] = assign_folds(positions, int(settings.cv), settings.seed)
    return replace(table, folds=folds)


def pilot_share(layout: Layout, survey: Survey) -> float:
    return min(PILOT_ROWS, PILOT_CELLS / max(len(layout.encoder.names), 1)) / sum(survey.sizes)


def piloted(table: UsableRows, start: int, layout: Layout, survey: Survey) -> UsableRows:
    """This part's rows of the pilot, where `start` entries come before it."""
    if (share := pilot_share(layout, survey)) >= 1:
        return table
    sizes = table.observed.sum(axis=1)
    keys = start + sizes.cumsum() - sizes
    for name, levels in sorted(layout.levels.items(), key=lambda item: len(item[1]))[-1:]:
        if MANY_LEVELS * max(survey.rows[name].values()) <= share * survey.rows[name].total():
            keys = levels.codes(table.frame[name])
    return table.take(scrambled(keys, 1) < share * 2**31)


def _positions(table: UsableRows, first: Ints, groups: Any, n_rows: int, stratify: bool) -> Ints:
    """The order in which entries go round the folds. A group goes as one, as do copies, and classes in turn."""
    observed = table.observed
    if groups is not None:
        if np.shape(groups) != (n_rows,):
            raise ValueError(
                f"groups must have one label for each of {n_rows} rows, not shape {np.shape(groups)}"
            )
        positions = factorize(np.asarray(groups)[table.source[observed.nonzero()[0]]])[0]
        if positions.min() < 0 or positions.max() == 0:
            raise ValueError("groups needs a label in every row, and at least two different ones")
        return positions
    if stratify and np.ptp(table.weights):
        cells = pd.factorize(table.fingerprints()[0])[0]
        if (
            TRIAL_CELLS * len(table) > cells.max() + 1 > 10
            and not pd.DataFrame(table.targets).assign(cell=cells).duplicated().any()
        ):
            return cells[observed.nonzero()[0]]  # counts of trials, whose classes belong together
    grid = np.zeros(observed.shape, np.int64)
    grid[observed] = (
        np.argsort(np.argsort(table.targets[observed], kind="stable"))
        if stratify
        else np.arange(observed.sum())
    )
    return np.asarray(grid[first][observed])
