"""Explicit pieces of K / noise, for the jobs that products alone do badly."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import cho_solve, cholesky

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import kernels
from convexmtl.fast.gp.entries import Entries

MAX_FACTORED = 4_000  # observations up to which a Cholesky factor is cheap: 128 MB
_BLOCK = 2**20  # covariances built at a time


def covariances(
    entries: Entries, terms: Sequence[Term], noise: float, rows: Ints, cols: Ints
) -> Iterator[tuple[slice, Floats]]:
    """Runs of the given entries, each with its covariance with the observed ones, over the noise."""
    seen_rows, seen_cols = entries.levels
    step = max(1, _BLOCK // len(entries))
    for start in range(0, len(rows), step):
        run = slice(start, start + step)
        k = sum(
            kernels.block(a, rows[run], seen_rows) * kernels.block(b, cols[run], seen_cols) for a, b in terms
        )
        yield run, np.asarray(k / noise)


class Cholesky:
    """root rootᵀ = K / noise + I. As a preconditioner it is the last resort, when CG has stalled."""

    dtype = np.dtype(np.float64)

    def __init__(self, entries: Entries, terms: Sequence[Term], noise: float) -> None:
        matrix = np.eye(len(entries))
        for run, k in covariances(entries, terms, noise, *entries.levels):
            matrix[run] += k
        try:
            self.root = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"noise={noise:g} is below the kernels' rounding error: use a larger one"
            ) from None

    def __call__(self, values: Floats) -> Floats:
        return np.ascontiguousarray(cho_solve((self.root, True), values.T, check_finite=False).T)
