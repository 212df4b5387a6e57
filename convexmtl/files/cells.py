"""What the cells of one column mean: labels, numbers or nothing."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexmtl.core.arrays import Floats
from convexmtl.files.dates import date_readings
from convexmtl.files.formats import TableFormat

_NUMBER = r"[-+−]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_ZERO_PADDED = r"0[0-9]+"
_GROUPING = "[.,'’ \u00a0\u2009\u202f]"
_DRESSED_NUMBER = (
    rf"[-+−<>~(]?[$€£¥]? ?-?[0-9]+(?:{_GROUPING}[0-9]+)*\)?(?:{_GROUPING}?[%$€£°]| [A-Za-z°µ/]{{1,3}})?"
)
_TRUE = "true|True|TRUE"
_TRUTH = f"{_TRUE}|false|False|FALSE"
_NOT_A_NUMBER = ["NA", "NaN", "nan"]  # as R, MATLAB and NumPy write a hole among numbers; labels elsewhere


def number_pattern(decimal: str) -> str:
    return _NUMBER if decimal == "." else _NUMBER.replace(r"\.", ",")


@dataclass(frozen=True, eq=False)
class Column:
    """The cells as saved, indexed by their row numbers in the file."""

    cells: pd.Series
    path: Path
    format: TableFormat

    def labels(self) -> pd.Series:
        """Text without its outer spaces and with accents composed; NaN where a cell is missing."""
        codes, labels = pd.factorize(self._text.str.normalize("NFC"), sort=True)
        return self._by_row(pd.Categorical.from_codes(codes[self._codes], labels.astype(str)))

    def numbers(self, remedy: str = "") -> pd.Series:
        """Floats, NaN where a cell is missing. Any other cell is an error, which ends with `remedy`."""
        if self._is_typed and not self.format.missing:
            values = self.cells.to_numpy(np.float64, na_value=np.nan)
            self._refuse(np.isinf(values), remedy)
            return self._by_row(values)
        plain = self._text.where(self._is_number).str.replace(",", ".").str.replace("−", "-")
        values = np.asarray(plain.astype(float), np.float64)
        self._refuse((self._is_filled & ~np.isfinite(values))[self._codes], remedy)
        return self._by_row(values[self._codes])

    def quantities(self, remedy: str = "") -> pd.Series:
        """Like `numbers`, but a column of dates counts in seconds, and one of truth values in 0 and 1."""
        if not self._readings:
            return self.numbers(remedy)
        values, *others = self._readings
        if others:
            unclear = self._locate((self._is_filled & (values != others[0]))[self._codes])
            raise ValueError(
                f"{unclear}, whose day and month could be swapped: save dates as 2024-12-31{remedy}"
            )
        self._refuse((self._is_filled & np.isnan(values))[self._codes], remedy, "a date like the rest")
        return self._by_row(values[self._codes])

    def is_quantity(self) -> bool:
        if isinstance(self.cells.dtype, pd.CategoricalDtype):
            return False
        return bool(self._readings) or self.is_numeric()

    def holds_dates(self) -> bool:
        return bool(self._readings) and not self._matches(_TRUTH).any()

    def is_numeric(self) -> bool:
        """Whether at least half of the cells, or of the distinct cells, are meant as numbers.

        The bar is low so that a few odd cells raise an error in `numbers` and never change the kind of a
        column. Codes such as 007 are labels.
        """
        if self._is_typed or isinstance(self.cells.dtype, pd.CategoricalDtype):
            return self._is_typed
        numeric = self._is_number if self._all_numbers else self._is_number | self._matches(_DRESSED_NUMBER)
        padded = self._matches(_ZERO_PADDED)
        if padded.any() and self._text[self._is_filled].str.len().nunique() == 1:
            return False
        numeric, counts = (numeric & ~padded)[self._is_filled], np.bincount(self._codes)[self._is_filled]
        return bool(len(numeric) and max(numeric.mean(), np.average(numeric, weights=counts)) >= 0.5)

    def is_empty(self) -> bool:
        return bool(self.cells.isna().all() if self._is_typed else not self._is_filled.any())

    def check_no_codes(self, remedy: str) -> None:
        """Refuse to read a code such as 007 as the number 7."""
        if not self._is_typed and (padded := self._matches(_ZERO_PADDED)[self._codes]).any():
            raise ValueError(f"{self._locate(padded)}, a code among numbers{remedy}")

    def as_values(self) -> pd.Series:
        """Text cells as numbers if that loses nothing in any of them, for a file whose cells have types."""
        if not isinstance(self.cells.dtype, pd.StringDtype):
            return self.cells
        blank = self._distinct.fillna("").eq("").to_numpy(bool)
        exact = self._is_number & ~self._matches(r"[-+]?0[0-9].*|\+.*|[-−]?[0-9]{16,}|.*[0-9,.][eE][0-9]+")
        if blank.all() or not (blank | exact).all():
            return self.cells
        return self.numbers().convert_dtypes()

    @property
    def _is_typed(self) -> bool:
        return pd.api.types.is_any_real_numeric_dtype(self.cells)

    @cached_property
    def _factorised(self) -> tuple[NDArray[np.intp], pd.Series]:
        """Each distinct cell is examined once, however often it occurs."""
        cells = self.cells
        if self.format.decimal == "," and not isinstance(cells.dtype, pd.StringDtype):
            cells = cells.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell)
        codes, distinct = pd.factorize(cells.astype("string").mask(self.cells.isna()), use_na_sentinel=False)
        return codes, pd.Series(distinct).str.strip()

    @property
    def _codes(self) -> NDArray[np.intp]:
        return self._factorised[0]

    @property
    def _distinct(self) -> pd.Series:
        return self._factorised[1]

    @cached_property
    def _text(self) -> pd.Series:
        markers = ["", *self.format.missing]
        markers += [f"{marker}{self.format.decimal}0" for marker in self.format.missing]  # -999 as -999.0
        return self._distinct.mask(self._distinct.isin(markers))

    @cached_property
    def _is_number(self) -> NDArray[np.bool_]:
        return self._matches(number_pattern(self.format.decimal))

    @cached_property
    def _is_filled(self) -> NDArray[np.bool_]:
        return (self._text.notna() & ~self._text.isin(_NOT_A_NUMBER)).to_numpy(bool)

    @property
    def _all_numbers(self) -> bool:
        return bool((self._is_number >= self._is_filled).all())

    @cached_property
    def _readings(self) -> list[Floats]:
        """The ways to read the distinct cells as truth values or dates."""
        if self._is_typed or self._all_numbers:
            return []
        if (self._matches(_TRUTH) == self._is_filled).all():
            return [np.where(self._is_filled, self._matches(_TRUE), np.nan)]
        return date_readings(self._text.where(self._is_filled))

    def _matches(self, pattern: str) -> NDArray[np.bool_]:
        return self._text.str.fullmatch(f"(?:{pattern})").to_numpy(bool, na_value=False)

    def _by_row(self, values: pd.Categorical | Floats) -> pd.Series:
        return pd.Series(values, index=self.cells.index, name=self.cells.name)

    def _locate(self, marked: NDArray[np.bool_]) -> str:
        first = int(marked.argmax())
        others = f" (and {marked.sum() - 1:,} more such cells)" if marked.sum() > 1 else ""
        cell = str(self.cells.iloc[first])
        return (
            f"{self.path}, row {self.cells.index[first]}: column {self.cells.name!r} has {cell!r:.60}{others}"
        )

    def _refuse(self, odd: NDArray[np.bool_], remedy: str, wanted: str = "a finite number") -> None:
        if not odd.any():
            return
        other_mark = "," if self.format.decimal == "." else "."
        if self._matches(number_pattern(other_mark))[self._codes][odd].all():
            mend = f"if '{other_mark}' is the decimal mark, pass {self.format.flag('decimal', other_mark)}"
            mend += "; if it groups thousands, save the numbers without it"
        elif self._matches(_DRESSED_NUMBER)[self._codes][odd].all():
            mend = "save the numbers without units, signs of currency or thousands separators"
        else:
            cell = str(self.cells.iloc[int(odd.argmax())]).strip()
            mend = f"if it means no value, pass {self.format.flag('missing', f'{cell!r:.60}')}"
        raise ValueError(f"{self._locate(odd)}, which is not {wanted}: {mend}{remedy}")
