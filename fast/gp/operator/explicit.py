"""Explicit rows of K / noise, for the jobs that products alone do badly."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.gp import Points
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Entries

_BLOCK = 2**20  # covariances built at a time


def covariances(
    entries: Entries, terms: Sequence[Term], noise: float, points: Points
) -> Iterator[tuple[slice, Floats]]:
    """Runs of the given points, each with its covariance with the whitened observations, over the noise."""
    step = max(1, _BLOCK // len(entries))
    for start in range(0, len(points[0]), step):
        run = slice(start, start + step)
        some = [each[run] for each in points]
        k = np.zeros((len(some[0]), len(entries)))
        for term in terms:
            k += math.prod(map(kernels.block, term, some, entries.levels, strict=True))
        yield run, entries.whiten(k / noise)
