"""Which rows are copies of one observation, and which only agree by chance.

Among the pairs of rows with the same X, chance makes some targets agree and others differ. Copies only agree.
"""

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats, Ints

EVIDENCE = 10.0  # the pairs that chance would have split, before their absence is believed
COMMON = 0.05  # a value with this share of the rows, such as a class or a zero, agrees by chance
BEYOND_CHANCE = 5.0  # equal pairs per pair of neighbouring values; chance gives about a half
MOST_COPIES = 4.0  # rows per X, on average. With more, a target that never differs is a sure one


def fingerprints(frame: pd.DataFrame, targets: Floats) -> tuple[Ints, Floats]:
    """A hash of each row of X, and its target as one number, which is a hash if there are several."""
    x = pd.util.hash_pandas_object(frame, index=False).to_numpy().view(np.int64)
    if targets.shape[1] == 1:
        return x, targets[:, 0]
    return x, np.asarray(pd.util.hash_pandas_object(pd.DataFrame(targets), index=False), float)


def originals(x: Ints, y: Floats) -> Ints:
    """For each row with these `fingerprints`, the first row of which it is a copy; else its own position."""
    own = np.arange(len(x))
    cell = pd.factorize(x)[0]
    if len(x) == 0 or cell.max() == len(x) - 1:
        return own
    values, value, frequency = np.unique(y, return_inverse=True, return_counts=True)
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
    if _pairs(copies[rare]) > BEYOND_CHANCE * (neighbours + 1 / len(values)):
        kept = np.where(rare, 1, copies // pasted)
    else:
        kept = copies // pasted
    # The first `kept` of each set of equal rows are observations, and the others copy them in turn.
    order, starts = np.argsort(row, kind="stable"), copies.cumsum() - copies
    turn = np.argsort(order) - starts[row]
    return np.asarray(order[starts[row] + turn % kept[row]])


def _never_differ(cell: Ints, copies: Ints, shares: Floats) -> bool:
    n_cells = int(cell.max()) + 1
    would_differ = _pairs(copies) * float(1 - shares @ shares)
    return len(copies) == n_cells and would_differ > EVIDENCE and len(cell) <= MOST_COPIES * n_cells


def _pairs(sizes: Ints) -> float:
    return float(sizes @ (sizes - 1.0)) / 2
