"""The preconditioner for two dense kernels with one dominant factor each, such as wide RBF kernels.

If u and v lead A and B, nearly all large eigenvalues of A ⊗ B belong to A ⊗ vvᵀ or uuᵀ ⊗ B: a function of
the row times v, or u times a function of the column. There are rows + columns of those directions, too many
for a `Subspace`, but each observation touches only two of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import cholesky, get_blas_funcs, get_lapack_funcs
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats, Reals
from convexmtl.core.kernels import Term
from convexmtl.fast.gp import kernel_algebra as kernels
from convexmtl.fast.gp.operator.entries import Entries
from convexmtl.fast.gp.preconditioners.subspace import leading_factors, level_shares, precision
from convexmtl.fast.gp.preconditioners.woodbury import rounding_allowance

_DOMINANT = 0.15  # the second eigenvalue over the first, at most
_MIN_OBSERVATIONS = 2_000  # with fewer, any preconditioner is quick


class Margins:
    """(I + Z L Lᵀ Zᵀ)⁻¹ = I − Z L (I + Lᵀ ZᵀZ L)⁻¹ Lᵀ Zᵀ, for Z = [I ⊗ v, u ⊗ I] with unit columns.

    L is block diagonal, with the Cholesky factors of A and B scaled to match.
    """

    def __init__(
        self,
        entries: Entries,
        term: tuple[Floats, Floats],
        shares: list[Floats],
        leading: list[Floats],
        noise: float,
    ) -> None:
        tops = [
            float((share * factor) @ kernel @ (share * factor))
            for kernel, factor, share in zip(term, leading, shares, strict=True)
        ]
        largest = len(entries) * tops[0] * tops[1] / noise
        self.dtype = precision(largest)
        allowance = rounding_allowance(largest, self.dtype)
        self._z, self._roots = [], []
        for axis, levels in enumerate(entries.levels):
            values = entries.whiten(leading[1 - axis][entries.levels[1 - axis]])
            norms = np.sqrt(np.bincount(levels, values**2, entries.shape[axis]))
            unit = (values / np.where(norms > 0, norms, 1)[levels]).astype(self.dtype)
            self._z.append(
                csr_array((unit, (levels, np.arange(len(levels)))), shape=(len(norms), len(levels)))
            )
            norms *= np.sqrt(tops[1 - axis] / noise / allowance)
            block = np.multiply(
                term[axis] * norms, norms[:, None], out=np.empty(term[axis].shape, self.dtype)
            )
            block.flat[:: len(block) + 1] += 0.2  # makes the factor exist, and barely moves an eigenvalue
            self._roots.append(cholesky(block.T, lower=True, overwrite_a=True, check_finite=False))

        first, second = self._roots
        lauum: Any = get_lapack_funcs("lauum", [first])
        trmm: Any = get_blas_funcs("trmm", [first])
        inner = np.zeros((sum(entries.shape),) * 2, self.dtype, order="F")
        inner[: len(first), : len(first)] = lauum(first, lower=True)[0]
        inner[len(first) :, len(first) :] = lauum(second, lower=True)[0]
        overlap = (self._z[1] @ self._z[0].T).toarray(order="F")
        overlap = trmm(1, first, overlap, side=True, lower=True, overwrite_b=True)
        inner[len(first) :, : len(first)] = trmm(
            1, second, overlap, lower=True, trans_a=True, overwrite_b=True
        )
        inner[np.diag_indices_from(inner)] += 1
        self._inner = cholesky(inner, lower=True, overwrite_a=True, check_finite=False)

    @classmethod
    def for_terms(cls, entries: Entries, terms: Sequence[Term], noise: float) -> Margins | None:
        """The preconditioner, if it suits the kernels and costs less than some 30 products to build."""
        if len(terms) > 1 or len(entries.shape) != 2 or len(entries) < _MIN_OBSERVATIONS:
            return None
        a, b = terms[0]
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
            return None
        if sum(entries.shape) ** 2 > 60 * entries.cells.unfolding((0,), (1,)).cost:
            return None
        leading, shares = [], level_shares(entries.cells, entries.totals())
        for axis, kernel in enumerate((a, b)):
            factors = leading_factors(shares, terms, axis, 2)
            values = next(kernels.project([kernel], shares[axis][:, None] * factors)).diagonal()
            if values[-1] >= _DOMINANT * values[0]:
                return None
            leading.append(factors[:, 0])
        try:
            return cls(entries, (a, b), shares, leading, noise)
        except np.linalg.LinAlgError:  # the kernels' own rounding error exceeds the noise
            return None

    def __call__(self, values: Reals) -> Reals:
        trmv, trsv = get_blas_funcs(("trmv", "trsv"), [self._inner])
        out = values.copy()
        for v in out:
            sums = [
                trmv(root, z @ v, lower=True, trans=True)
                for z, root in zip(self._z, self._roots, strict=True)
            ]
            half = trsv(self._inner, np.concatenate(sums), lower=True)
            parts = np.split(trsv(self._inner, half, lower=True, trans=True), [len(sums[0])])
            for z, root, part in zip(self._z, self._roots, parts, strict=True):
                v -= trmv(root, part, lower=True) @ z
        return out
