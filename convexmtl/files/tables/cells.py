"""What the cells of one column mean: labels, numbers or nothing."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from convexmtl.columns.frames import DATES, DURATIONS, as_numbers
from convexmtl.columns.labels import label_key, native
from convexmtl.core.arrays import Flags, Floats, Ints
from convexmtl.files.tables import numerals
from convexmtl.files.tables.dates import ISO, date_readings
from convexmtl.files.tables.formats import TableFormat

_TRUE = "true|True|TRUE"
_TRUTH = f"{_TRUE}|false|False|FALSE"
# How people, R, NumPy, spreadsheets and databases write a hole among numbers. Among labels they are labels.
_NOT_A_NUMBER = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"]


class Uncomputed(str):
    """A workbook's formula that was saved without its value."""


def as_text(cells: pd.Series) -> pd.Series:
    """Cells of any type, lists and bytes too, as text. Missing ones stay missing."""
    return (cells.map(str, na_action="ignore") if cells.dtype == object else cells).astype("string")


def stripped(cells: pd.Series) -> pd.Series:
    return as_text(cells).fillna("").str.strip()


def without_blanks(cells: pd.Series) -> pd.Series:
    """Among cells of several types, as in a sheet, "" is a missing one."""
    if cells.dtype != object:
        return cells
    return cells.mask(cells.map(lambda cell: isinstance(cell, str) and not cell))


@dataclass(frozen=True, eq=False)
class Column:
    """The cells as saved, indexed by their row numbers in the file.

    Each distinct cell is examined once, however often it occurs: private arrays have one entry for each,
    and `_codes` leads from the rows to these.
    """

    cells: pd.Series
    path: Path
    format: TableFormat
    known_layout: str | None = None  # of dates: it decides where the cells cannot tell day from month

    @property
    def name(self) -> str:
        return str(self.cells.name)

    def labels(self) -> pd.Series:
        """Text without its outer spaces and with accents composed; NaN where a cell is missing."""
        return self._categories(self._text.str.normalize("NFC"))

    def date_labels(self) -> pd.Series:
        """Like `labels`, but dates are spelled as 2024-12-31, which the estimators can put in order."""
        if self.date_layout() in (None, ISO):
            return self.labels()
        (seconds,) = self._readings.values()
        dates = pd.to_datetime(pd.Series(seconds), unit="s").dt.round("us")
        return self._categories(dates.map(label_key, na_action="ignore"))

    def date_layout(self) -> str | None:
        """How the cells spell dates, if all do so in one way."""
        if not self.holds_dates():
            return None
        if self._times is not None:
            return ISO
        (layout, values), *others = self._readings.items()
        return None if others or np.isnan(values[self._is_filled]).any() else layout

    def numbers(self, remedy: str = "") -> pd.Series:
        """Floats, NaN where a cell is missing. Any other cell is an error, which ends with `remedy`."""
        if self._is_typed and not self.format.missing:
            values = self.cells.to_numpy(np.float64, na_value=np.nan)
            self._refuse(np.isinf(values), remedy)
            return self._by_row(values)
        self._refuse((self._is_filled & ~np.isfinite(self._values))[self._codes], remedy)
        return self._by_row(self._values[self._codes])

    def quantities(self, remedy: str = "") -> pd.Series:
        """Like `numbers`, but a column of dates counts in seconds, and one of truth values in 0 and 1."""
        if self._times is not None:
            return self._by_row(as_numbers(self._times, f"{self.path}: column {self.name!r}"))
        if not self._readings:
            return self.numbers(remedy)
        values, *others = self._readings.values()
        if others:
            unclear = self._locate((self._is_filled & (values != others[0]))[self._codes])
            mend = f"save dates as 2024-12-31{remedy}"
            raise ValueError(f"{unclear}, whose day and month could be swapped: {mend}")
        if (odd := (self._is_filled & np.isnan(values))[self._codes]).any():
            mend = self._offer_missing(odd) + remedy
            raise ValueError(f"{self._locate(odd)}, which is not a date like the rest: {mend}")
        return self._by_row(values[self._codes])

    def is_quantity(self) -> bool:
        if isinstance(self.cells.dtype, pd.CategoricalDtype):
            return False
        return self._times is not None or bool(self._readings) or self.is_numeric()

    def holds_dates(self) -> bool:
        if self._times is not None:
            return infer_dtype(self._times) not in DURATIONS
        return bool(self._readings) and "truth" not in self._readings

    def is_numeric(self) -> bool:
        """Whether at least half of the cells, or of the distinct cells, are meant as numbers.

        The bar is low so that a few odd cells raise an error in `numbers` and never change the kind of a
        column. Codes such as 007 are labels.
        """
        if self._is_typed or isinstance(self.cells.dtype, pd.CategoricalDtype):
            return self._is_typed
        if self._is_padded.any() and self._filled_text.str.len().nunique() == 1:
            return False
        meant = ~np.isnan(self._values) | (not self._all_numbers and self._matches(numerals.MEANT_AS_NUMBER))
        meant, counts = (meant & ~self._is_padded)[self._is_filled], np.bincount(self._codes)[self._is_filled]
        return bool(len(meant) and max(meant.mean(), np.average(meant, weights=counts)) >= 0.5)

    def is_empty(self) -> bool:
        return bool(self.cells.isna().all() if self._is_typed else not self._is_filled.any())

    def check_no_codes(self, remedy: str) -> None:
        """Refuse to read a code such as 007 as the number 7."""
        if not self._is_typed and self._is_padded.any():
            raise ValueError(f"{self._locate(self._is_padded[self._codes])}, a code among numbers{remedy}")

    def filled_with(self, values: pd.Series) -> pd.Series:
        """The cells, with `values` in their rows: typed if the others are, and else spelled like them."""
        cells = self.cells.astype("Float64") if self._is_typed else self.cells
        sign = "" if self._is_typed else numerals.common_sign(self._filled_text)
        if sign or isinstance(cells.dtype, pd.StringDtype):
            values = values.map(lambda value: numerals.spelled(value, self.format.decimal, sign))
        return cells.mask(cells.index.isin(values.index), values)

    def as_values(self) -> pd.Series:
        """Text cells as numbers if that loses nothing in any of them, for a file whose cells have types."""
        if not isinstance(self.cells.dtype, pd.StringDtype):
            return self.cells
        blank = self._distinct.fillna("").eq("").to_numpy(bool)
        lossy = self._matches(r"[-+]?0[0-9].*|\+.*|[-−]?[0-9]{16,}|.*[0-9,.][eE][0-9]+")
        exact = ~np.isnan(self._values) & self._matches(numerals.plain_pattern(self.format.decimal)) & ~lossy
        return self.numbers().convert_dtypes() if exact.any() and (blank | exact).all() else self.cells

    @property
    def _is_typed(self) -> bool:
        return pd.api.types.is_any_real_numeric_dtype(self.cells)

    @cached_property
    def _times(self) -> pd.Series | None:
        """The cells, if their type is one of dates, periods or durations."""
        cells = without_blanks(native(self.cells))
        return cells if infer_dtype(cells.dropna()) in (*DATES, *DURATIONS) else None

    @cached_property
    def _factorised(self) -> tuple[Ints, pd.Series]:
        cells = self.cells
        if cells.dtype == object and (uncomputed := cells.map(type).isin([Uncomputed]).to_numpy()).any():
            raise ValueError(
                f"{self._locate(uncomputed)}, a formula whose value is not in the file: open the workbook in "
                "a spreadsheet program, recalculate it and save it"
            )
        if self.format.decimal == "," and not isinstance(cells.dtype, pd.StringDtype):
            cells = cells.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell)
        codes, distinct = pd.factorize(as_text(cells).mask(self.cells.isna()), use_na_sentinel=False)
        return codes, pd.Series(distinct).str.strip()

    @property
    def _codes(self) -> Ints:
        return self._factorised[0]

    @property
    def _distinct(self) -> pd.Series:
        return self._factorised[1]

    @cached_property
    def _text(self) -> pd.Series:
        markers = ["", *self.format.missing]
        markers += [f"{marker}{self.format.point}0" for marker in self.format.missing]  # -999 as -999.0
        return self._distinct.mask(self._distinct.isin(markers))

    @cached_property
    def _is_filled(self) -> Flags:
        return (self._text.notna() & ~self._text.str.lower().isin(_NOT_A_NUMBER)).to_numpy(bool)

    @cached_property
    def _filled_text(self) -> pd.Series:
        return self._text.where(self._is_filled)

    @cached_property
    def _values(self) -> Floats:
        return numerals.read_numbers(self._filled_text, self.format)

    @property
    def _all_numbers(self) -> bool:
        return not np.isnan(self._values[self._is_filled]).any()

    @cached_property
    def _is_padded(self) -> Flags:
        return self._matches("0[0-9]+")

    @cached_property
    def _readings(self) -> dict[str, Floats]:
        """The ways to read the cells as truth values or dates."""
        if self._is_typed or self._all_numbers:
            return {}
        if (self._matches(_TRUTH) == self._is_filled).all():
            return {"truth": np.where(self._is_filled, self._matches(_TRUE), np.nan)}
        readings = date_readings(self._filled_text)
        return {name: each for name, each in readings.items() if name == self.known_layout} or readings

    def _matches(self, pattern: str) -> Flags:
        return numerals.matches(self._text, pattern)

    def _categories(self, text: pd.Series) -> pd.Series:
        codes, labels = pd.factorize(text, sort=True)
        return self._by_row(pd.Categorical.from_codes(codes[self._codes], labels.astype(str)))

    def _by_row(self, values: pd.Categorical | Floats) -> pd.Series:
        return pd.Series(values, index=self.cells.index, name=self.cells.name)

    def _locate(self, rows: Flags) -> str:
        first = int(rows.argmax())
        others = f" (and {rows.sum() - 1:,} more such cells)" if rows.sum() > 1 else ""
        cell = str(self.cells.iloc[first])
        return f"{self.path}, row {self.cells.index[first]}: column {self.name!r} has {cell!r:.60}{others}"

    def _refuse(self, rows: Flags, remedy: str) -> None:
        """Raise for these cells, if any, which are not numbers; and say how to mend them."""
        if not rows.any():
            return
        odd = np.unique(self._codes[rows])
        under = {m: numerals.read_numbers(self._filled_text, replace(self.format, decimal=m)) for m in ",."}
        if marks := [mark for mark, values in under.items() if np.isfinite(values[odd]).all()]:
            flags = " or ".join(self.format.flag("decimal", mark) for mark in marks)
            mend = f"to say which is the decimal mark, pass {flags}"
        elif self._matches(numerals.MEANT_AS_NUMBER)[odd].all():
            mend = "write the column's numbers alike, without units, and negative ones as -1"
        elif len(odd) > 1 and not self.is_numeric():
            mend = "the column holds text"
        else:
            mend = self._offer_missing(rows)
        raise ValueError(f"{self._locate(rows)}, which is not a finite number: {mend}{remedy}")

    def _offer_missing(self, rows: Flags) -> str:
        cell = self._distinct[self._codes[rows.argmax()]]
        return f"if it means no value, pass {self.format.flag('missing', f'{cell!r:.60}')}"
