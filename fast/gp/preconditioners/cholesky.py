"""The exact inverse, for few observations."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_solve, cholesky

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Term
from convexmtl.fast.gp.operator.entries import Entries
from convexmtl.fast.gp.operator.explicit import covariances

MAX_FACTORED = 4_000  # observations up to which a Cholesky factor is cheap: 128 MB


class Cholesky:
    """root rootᵀ = K / noise + I. As a preconditioner it is the last resort, when CG has stalled."""

    dtype = np.dtype(np.float64)

    def __init__(self, entries: Entries, terms: Sequence[Term], noise: float) -> None:
        matrix = np.empty((len(entries), len(entries)))
        for run, k in covariances(entries, terms, noise, entries.levels):
            matrix[run] = k
        matrix = entries.whiten(matrix.T).T
        matrix.flat[:: len(matrix) + 1] += 1
        try:
            self.root = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"noise={noise:g} is below the kernels' rounding error: use a larger one"
            ) from None

    def __call__(self, values: Floats) -> Floats:
        return np.ascontiguousarray(cho_solve((self.root, True), values.T, check_finite=False).T)
