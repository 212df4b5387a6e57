"""The ridge regression in ADMM's step on the data, factorised for one τ and σ:

    minimise  Σ_i ω_i (z_i − target_i)² / (2σ) + Σ_b ridge_b ‖β_b‖² / 2 + ‖W − S‖² / (2τ)

Eliminating W leaves least squares in β on each task's rows R whitened by (I + τ/σ RRᵀ)^(-1/2). So the intercept and
effects are solved for at every step, and never slow ADMM down. The answer is given as G, with W = S + τG.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np

from convexmtl.core.arrays import Floats, Ints, Reals
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.linalg.gram_schmidt import add_rows, overlaps
from convexmtl.fast.linalg.jit import in_place


class LeastSquares:
    def __init__(self, rows: GroupedRows, tau: float, sigma: float) -> None:
        self._sigma, self._width = sigma, rows.effects.width
        variances = np.zeros((len(rows.cells), self._width))
        variances[:, : rows.n_features] = tau / sigma
        self.whitener, self._white, _ = rows.reduced[1].cholesky(variances.ravel())
        self._regression = rows.effects.regression(self._white, sigma) if rows.effects.size else None

    def solve(self, fibres: Reals, target: Floats, beta: Floats) -> tuple[Reals, Floats, Reals]:
        """G as fibres, β, and the residual. The target and residual are whitened; `beta` is a guess."""
        single = self._regression is None and fibres.dtype == np.float32
        values = self._single if single else self._white.values
        residual, descent = target.astype(values.dtype), np.zeros(fibres.shape, values.dtype)
        given = np.asarray(fibres, values.dtype)
        sweep = partial(_sweep, values, self._white.rows, self._width, given, descent)
        scale = values.dtype.type(1 / self._sigma)
        if self._regression is None:
            sweep(residual, scale, True, True)
            return descent, beta, residual
        sweep(residual, scale, True, False)
        beta, residual = self._regression.improve(residual, beta)
        sweep(residual, scale, False, True)
        return descent.astype(fibres.dtype, copy=False), beta, residual

    @cached_property
    def _single(self) -> Reals:
        return self._white.values.astype(np.float32)


type Factorise = Callable[[float, float], LeastSquares]  # of τ and σ


def factoriser(rows: GroupedRows, kept: int = 0) -> Factorise:
    """It remembers the last `kept` factorisations, which changes no answer."""
    build = partial(LeastSquares, rows)
    return lru_cache(kept)(build) if kept else build


@in_place
def _sweep(
    values: Reals,
    starts: Ints,
    width: int,
    fibres: Reals,
    descent: Reals,
    residual: Reals,
    scale: float,
    forward: bool,
    back: bool,
) -> None:
    """residual −= A fibres if `forward`, and then descent += scale Aᵀ residual if `back`.

    A is the leading columns of each task's rows. Doing both in one sweep reads it from memory once.
    """
    if width == 1 and starts[-1] == len(fibres):  # completion: A is diagonal
        for t in range(len(fibres)):
            residual[t] -= forward * values[t] * fibres[t, 0]
            descent[t, 0] += back * scale * values[t] * residual[t]
        return
    for t in range(len(fibres)):
        block, own = values[starts[t] * width :], residual[starts[t] : starts[t + 1]]
        if forward:
            overlaps(block, width, fibres[t], own, True)
        if back:
            add_rows(block, width, scale, own, descent[t])
