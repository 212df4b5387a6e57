"""Which rows are copies of one observation, and which only agree by chance.

Among the pairs of rows with the same X, chance makes some targets agree and others differ. Copies only agree.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from convexmtl.columns.labels import native
from convexmtl.core.arrays import Floats, Ints

EVIDENCE = 10.0  # the pairs that chance would have split, before their absence is believed
COMMON = 0.05  # a value with this share of the rows, such as a class or a zero, agrees by chance
BEYOND_CHANCE = 5.0  # equal pairs per pair of neighbouring values; chance gives about a half
TELLING = 0.2  # distinct X per row
ROUNDING = 2e-6  # of the target's deviation: six decimals
MOST_COPIES = 4.0  # rows per X, on average. With more, a target that never differs is a sure one


def identifiers(frame: pd.DataFrame) -> list[Hashable]:
    """The columns of whole numbers, text or times that differ in every row, and so would hide any copy.

    None is listed unless the other columns tell many rows apart themselves.
    """
    found = [
        name
        for name, column in frame.items()
        if column.dtype.kind != "f" and native(column[:100]).is_unique and native(column).is_unique
    ]
    others = frame.drop(columns=found)
    return (
        found if found and others.shape[1] and len(pd.unique(_hashes(others))) > TELLING * len(frame) else []
    )


def fingerprints(
    frame: pd.DataFrame, targets: Floats, ignored: Sequence[Hashable] | None = None
) -> tuple[Ints, Floats]:
    """A hash of each row of X but its `identifiers`; and its target, or a hash if there are several."""
    x = _hashes(frame.drop(columns=identifiers(frame) if ignored is None else list(ignored)))
    return x, targets[:, 0] if targets.shape[1] == 1 else _hashes(pd.DataFrame(targets)).astype(np.float64)


def originals(x: Ints, y: Floats) -> Ints:
    """For each row with these `fingerprints`, the first row of which it is a copy; else its own position."""
    own = np.arange(len(x))
    cell = pd.factorize(x)[0]
    if len(x) == 0 or cell.max() == len(x) - 1:
        return own
    values, value, frequency = np.unique(_unrounded(cell, y), return_inverse=True, return_counts=True)
    stride = len(values) + 1
    keys, first, row, copies = np.unique(
        cell * stride + value, return_index=True, return_inverse=True, return_counts=True
    )
    shares = frequency / len(y)
    if _never_differ(cell, copies, shares):
        return np.asarray(first[row])
    # In a table pasted k times every count is a multiple of k. Among several counts, chance does not do that.
    several = len(np.unique(copies)) >= MOST_COPIES or len(values) > 2
    pasted = int(np.gcd.reduce(copies)) if several and len(copies) >= 2 * EVIDENCE else 1
    rare = shares[keys % stride] < COMMON
    neighbours = (copies[1:] * copies[:-1])[(np.diff(keys) == 1) & rare[1:]].sum()
    # Where X tells few rows apart, a heaped value, such as a list price, agrees as copies do.
    telling = cell.max() > TELLING * len(copies) and 2 * _pairs(copies) > _pairs(np.bincount(cell))
    if telling and _pairs(copies[rare]) > BEYOND_CHANCE * (neighbours + 1 / len(values)):
        kept = np.where(rare, 1, copies // pasted)
    else:
        kept = copies // pasted
    # The first `kept` of each set of equal rows are observations, and the others copy them in turn.
    order, starts = np.argsort(row, kind="stable"), copies.cumsum() - copies
    turn = np.argsort(order) - starts[row]
    return np.asarray(order[starts[row] + turn % kept[row]])


def _hashes(frame: pd.DataFrame) -> Ints:
    """Of each row. Fractions count to 24 bits, which a round trip through a file keeps."""
    columns = {
        k: _mantissas(each) if each.dtype == np.float64 else each.array
        for k, (_, each) in enumerate(frame.items())
    }
    return (
        pd.util.hash_pandas_object(pd.DataFrame(columns, copy=False), index=False).to_numpy().view(np.int64)
    )


def _mantissas(column: pd.Series[float]) -> Floats:
    fractions, exponents = np.frexp(column.to_numpy())
    return np.where(
        column % 1 == 0, column, np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
    )


def _unrounded(cell: Ints, y: Floats) -> Floats:
    """y, where the targets of a cell that differ only by rounding are made equal."""
    order = np.lexsort((y, cell))
    fresh = np.append(True, (np.diff(cell[order]) != 0) | ~(np.diff(y[order]) <= ROUNDING * np.nanstd(y)))
    equal = np.empty(len(y))
    equal[order] = y[order][fresh][fresh.cumsum() - 1]
    return equal


def _never_differ(cell: Ints, copies: Ints, shares: Floats) -> bool:
    n_cells = int(cell.max()) + 1
    would_differ = _pairs(copies) * float(1 - shares @ shares)
    return len(copies) == n_cells and would_differ > EVIDENCE and len(cell) <= MOST_COPIES * n_cells


def _pairs(sizes: Ints) -> float:
    return float(sizes @ (sizes - 1.0)) / 2
