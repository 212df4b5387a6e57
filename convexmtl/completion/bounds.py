"""The values that are possible, as far as the observed ones tell."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from convexmtl.completion.result import Mask
from convexmtl.core.arrays import Floats, Ints, unfold

_WHOLES = (1.0, 100.0)  # of shares and of percentages
_FEWEST_SHARES = 8  # values that stay within a whole and pass half of it, before they are taken for shares
_PILE = 0.02  # of the values: so many at the very edge, and at least three, make it a limit of the scale
_FEWEST_PAIRS = 20  # rows in which a column never passes another, before it is taken for a part of it
_TOUCH = 0.9  # a part must come this near its whole, or the limit is no more than a difference of units


@dataclass(frozen=True, eq=False)
class Bounds:
    """`low` and `high` broadcast against the array. In a table, each row of `parts` is a column and its whole."""

    low: Floats
    high: Floats
    parts: Ints

    @classmethod
    def of(cls, values: Floats, axis: int | None) -> Self:
        """For each level of `axis`, or for the whole array."""
        rows = values.reshape(1, -1) if axis is None else unfold(values, axis)
        seen = [row[~np.isnan(row)] for row in rows]
        limits = np.array([_limits(each if len(each) else np.concatenate(seen)) for each in seen])
        shape = [-1 if k == axis else 1 for k in range(values.ndim)]
        parts = _parts(values) if values.ndim == 2 and axis == 1 else []
        return cls(
            limits[:, 0].reshape(shape), limits[:, 1].reshape(shape), np.array(parts, int).reshape(-1, 2)
        )

    def place(self, mean: Floats, mask: Mask, values: Floats) -> Floats:
        """The nearest possible values to `mean`, for the masked entries of `values`."""
        given = np.where(mask, np.nan, values)
        result = given.copy()
        result[mask] = mean
        for part, whole in self.parts:
            np.fmax(result[:, whole], given[:, part], out=result[:, whole], where=mask[:, whole])
        result = np.where(mask, result.clip(self.low, self.high), result)
        for part, whole in self.parts:
            np.fmin(result[:, part], result[:, whole].clip(0), out=result[:, part], where=mask[:, part])
        return np.asarray(result[mask])


def _limits(seen: Floats) -> tuple[float, float]:
    least, most = seen.min(), seen.max()
    if least == most and len(seen) > 1:
        return least, most
    low, high = 0.0 if least >= 0 else -np.inf, 0.0 if most <= 0 and least < 0 else np.inf
    if least >= 0 and len(seen) >= _FEWEST_SHARES:
        high = next((whole for whole in _WHOLES if whole / 2 < most <= whole), np.inf)
    pile = max(3, _PILE * len(seen))
    return least if (seen == least).sum() >= pile else low, most if (seen == most).sum() >= pile else high


def _parts(table: Floats) -> list[tuple[int, int]]:
    """Larger wholes come first, so that a chain of parts is settled from the top."""
    amounts = np.flatnonzero(~(table < 0).any(axis=0))
    columns, found = table[:, amounts], []
    for k in np.argsort(-np.fmax.reduce(columns, axis=0, initial=0.0), kind="stable"):
        whole = columns[:, [k]]
        within = ~(columns > whole).any(axis=0) & ((columns < whole).sum(axis=0) >= _FEWEST_PAIRS)
        found += [
            (amounts[j], amounts[k]) for j in np.flatnonzero(within & (columns > _TOUCH * whole).any(axis=0))
        ]
    return found
