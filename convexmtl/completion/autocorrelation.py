"""Whether the order of some rows means anything."""

import numpy as np

from convexmtl.core.arrays import Floats

_CORRELATION, _SIGNIFICANT = 0.15, 3.0  # the least that is of use, and its standard errors


def runs_in_order(z: Floats) -> bool:
    """Whether each row foretells the next: the autocorrelation at lag 1, over columns of like size."""
    counts = (~np.isnan(z)).sum(axis=0)
    centred = z - np.nansum(z, axis=0) / counts.clip(1)
    products = centred[1:] * centred[:-1]
    if np.isnan(products).all():
        return False
    by_row, least = np.nansum(products, axis=1), _CORRELATION * np.nanmean(centred**2)
    return bool(by_row.sum() > _SIGNIFICANT * np.linalg.norm(by_row) and np.nanmean(products) > least)
