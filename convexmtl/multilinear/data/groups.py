"""Rows in groups, arranged for NumPy's batched linear algebra."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Ints

_BATCH_ROWS = 2**16


def group_ids(keys: Ints) -> Ints:
    """Number the distinct rows of the non-negative `keys` (rows, columns) from 0, in order of appearance."""
    ids = np.zeros(len(keys), np.int64)
    for column in keys.T:
        ids = pd.factorize(ids * (column.max(initial=0) + 1) + column)[0]
    return ids


def by_size(ids: Ints) -> Iterator[Ints]:
    """Batches of groups of one size, each a (groups, size) array of the groups' members."""
    sizes = np.bincount(ids)[ids]
    order = np.lexsort((ids, sizes))
    for members in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        size = sizes[members[0]]
        groups, step = members.reshape(-1, size), max(1, _BATCH_ROWS // size)
        for start in range(0, len(groups), step):
            yield groups[start : start + step]
