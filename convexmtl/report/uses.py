"""The kinds of use that a table allows, and the rows to hold out in order to imitate each."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from convexmtl.columns import Levels, find_columns
from convexmtl.columns.copies import originals
from convexmtl.columns.frames import as_numbers
from convexmtl.columns.labels import native
from convexmtl.core.arrays import Flags, Floats, Ints
from convexmtl.multilinear.data.order import Order
from convexmtl.report.labelled import Labelled, RowFilter
from convexmtl.report.refitting import Refitter

_TIME = "(?:date|datetime|time|timestamp|year|quarter|month|week|day|period|wave)s?"
_FEW_ROWS = 1.5  # per task. With fewer, a random row mostly is a whole task


@dataclass(frozen=True, eq=False)
class UseCase:
    """Each of the `folds` is held out in turn. Rows with the same number in `units` leave together."""

    by: str
    words: str
    folds: Sequence[RowFilter]
    units: Callable[[Labelled], Ints]
    time: Hashable | None = None


class UseCases:
    """A *cell* is a distinct combination of the task columns and of the others by which rows may be held out."""

    def __init__(self, data: Labelled, refitter: Refitter, by: Hashable, share: float, seed: int) -> None:
        head, tasks = data.head, refitter.tasks
        self.data, self.tasks, self.share, self.seed = data, tasks, share, seed
        self._classifying = refitter.classifying
        self._latest = isinstance(by, str) and by.startswith("last:") and by not in head.columns
        wanted = [] if by in ("rows", "tasks") else [str(by).removeprefix("last:") if self._latest else by]
        self._by, self._asked = by, find_columns(head, wanted, "by")
        self._times = [name for name in tasks if _is_time(head[name], f"(?:.*[\\W_])?{_TIME}")]
        if not self._times and not data.is_lazy:
            others = [name for name in head if name != refitter.exposure]
            self._times = [name for name in others if _is_time(head[name], f"{_TIME}|.*[\\W_]date")][:1]
        columns = self._columns = list(dict.fromkeys([*tasks, *self._times, *self._asked]))
        found = data.each(lambda part: (_keys(part.X, columns).unique(), len(part.X)))
        self._cells = found[0][0].append([keys for keys, _ in found[1:]]).unique()
        self.n_rows = sum(size for _, size in found)

    def leading(self) -> UseCase:
        """The use that `by` names."""
        if self._asked:
            return self._last(self._asked[0]) if self._latest else self._labels(self._asked[0])
        return self._rows() if self._by == "rows" else self._whole_tasks()

    def allowed(self, ordered: Iterable[Hashable]) -> list[UseCase]:
        """Every use for which the table has enough labels. `ordered` names more columns that have a last."""
        makers: list[Callable[[], UseCase]] = [self._rows]
        if len(self.tasks) > 1 and self._are_several_a_task(self.n_rows):
            makers.append(self._whole_tasks)
        makers += [partial(self._labels, name) for name in self.tasks]
        times = dict.fromkeys([*self._times, *ordered])
        makers += [partial(self._last, name) for name in times]
        uses = []
        for make in makers:
            with suppress(_TooFew):
                uses.append(make())
        return uses

    @property
    def n_cells(self) -> int:
        return len(self._cells)

    @property
    def cells_of(self) -> Callable[[Labelled], Ints]:
        """Each row's cell. The function holds no rows, so that Dask can send it to workers."""
        cells, columns = self._cells, self._columns
        return lambda part: cells.get_indexer(_keys(part.X, columns))

    def groups(self, columns: Sequence[Hashable]) -> Ints:
        """A number for each cell, which is the same where the labels in `columns` are."""
        group = np.zeros(self.n_cells, np.int64)
        for name in columns:
            labels = self._column(name)
            codes = Levels(labels.dropna().unique()).codes(labels) + 1
            group = np.unique(group * (codes.max() + 1) + codes, return_inverse=True)[1]
        return group

    def places(self, name: Hashable) -> Floats:
        """Where each cell lies along an ordered column; NaN if it has no value there."""
        labels = self._column(name)
        if labels.dtype.kind in "iufmM":
            return as_numbers(labels, f"column {name!r}")
        dtype = self.data.head[name].dtype
        order = Order.of(name, 0, pd.Index(labels.dropna().unique()), dtype)
        if order is None:
            raise _TooFew(f"column {name!r} has no last: its labels are neither numbers nor dates")
        return order.places(labels)

    def _column(self, name: Hashable) -> pd.Series:
        return pd.Series(self._cells.get_level_values(self._columns.index(name) + 1))

    def _are_several_a_task(self, n_rows: int) -> bool:
        return bool(n_rows >= _FEW_ROWS * (self.groups(self.tasks).max() + 1))

    def _row_words(self, n_rows: int) -> str:
        if not self.tasks:
            return "new rows"
        return (
            "new rows of known tasks"
            if self._are_several_a_task(n_rows)
            else "random holes in the grid of tasks"
        )

    def _rows(self) -> UseCase:
        share = self.share
        if self.data.is_lazy:
            draw = partial(Labelled.draws, seed=self.seed, alike=self.data.has_copies())
            folds = [lambda part: draw(part) < share]
            return UseCase(
                "rows", self._row_words(self.n_rows), folds, lambda part: pd.factorize(draw(part))[0]
            )
        original = self._originals()
        order = np.random.default_rng(self.seed).permutation(len(original))
        order = order[original[order] == order]
        if not 2 <= (n_held := round(share * len(order))) <= len(order) - 2:
            raise _TooFew(f"holding out {share} of {len(order):,} rows leaves too few to fit or to score")
        if self._classifying and self.data.y.ndim == 1:  # one row of each class goes last, and so is fitted
            order = order[np.argsort(~self.data.y.iloc[order].duplicated().to_numpy(), kind="stable")]
        held = np.isin(original, order[:n_held])
        return UseCase("rows", self._row_words(len(order)), [lambda _: held], lambda _: original[held])

    def _originals(self) -> Ints:
        """For each row, the first of those that must leave with it.

        Those are its copies. In a table of counts, with one weighted row for each class, they are all rows with its X.
        """
        x, y = self.data.fingerprints()
        original = originals(x, y)
        if self._classifying and self.data.weights is not None:
            distinct = np.unique(original)
            if pd.MultiIndex.from_arrays([x[distinct], y[distinct]]).is_unique:
                _, first, row = np.unique(x, return_index=True, return_inverse=True)
                return first[row]
        return original

    def _whole_tasks(self) -> UseCase:
        """One task of each label stays, so that a held-out task's labels are all known."""
        if len(self.tasks) == 1:
            return self._labels(self.tasks[0], "tasks")
        task = self.groups(self.tasks)
        cells = np.random.default_rng(self.seed).permutation(np.unique(task, return_index=True)[1])
        spare = np.ones(len(cells), bool)
        for name in self.tasks:
            spare &= pd.Series(self.groups([name])[cells]).duplicated(keep="last").to_numpy()
        if spare.sum() < 2:
            raise _TooFew("holding out whole tasks needs task columns that cross, and more tasks than labels")
        held = task[cells[spare][: max(2, round(self.share * len(cells)))]]
        return self._use("tasks", "tasks with no rows", task, [np.isin(task, held)])

    def _labels(self, name: Hashable, by: str | None = None) -> UseCase:
        """Two labels at least are scored, since one tells nothing of the uncertainty; if need be, in turn."""
        label = self.groups([name])
        order = np.random.default_rng(self.seed).permutation(label.max() + 1)
        if len(order) < 3:
            raise _TooFew(f"holding out labels of column {name!r} needs three, but it has {len(order)}")
        n_held = min(round(self.share * len(order)), len(order) - 2)
        folds = [order[: max(2, n_held)]] if len(order) > 5 else [order[:1], order[1:2]]
        masks = [np.isin(label, held) for held in folds]
        return self._use(by or str(name), f"new labels of {name}", label, masks)

    def _last(self, name: Hashable) -> UseCase:
        place = self.places(name)
        periods = np.unique(place[~np.isnan(place)])
        if len(periods) < 3:
            raise _TooFew(f"holding out the last of column {name!r} needs three periods, not {len(periods)}")
        n_held = min(max(1, round(self.share * len(periods))), len(periods) - 2)
        words = f"the latest {f'{n_held:,} periods' if n_held > 1 else 'period'} of {name}"
        series = self.groups([each for each in self.tasks if each != name])
        units = series if series.any() else np.searchsorted(periods, place)
        return self._use(f"last:{name}", words, units, [place >= periods[-n_held]], name)

    def _use(
        self, by: str, words: str, units: Ints, held: list[Flags], time: Hashable | None = None
    ) -> UseCase:
        cells_of = self.cells_of
        folds = [lambda part, cells=cells: cells[cells_of(part)] for cells in held]
        return UseCase(by, words, folds, lambda part: units[cells_of(part)], time)


class _TooFew(ValueError):
    """The table does not allow this use."""


def _keys(X: pd.DataFrame, columns: list[Hashable]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([np.zeros(len(X), np.int8), *(native(X[name]) for name in columns)])


def _is_time(column: pd.Series, pattern: str) -> bool:
    dated = column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)
    return dated or bool(re.fullmatch(pattern, str(column.name), re.IGNORECASE))
