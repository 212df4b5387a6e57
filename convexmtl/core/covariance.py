"""Blocks of random effects, and the posterior covariance of their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from convexmtl.core.arrays import Floats, Ints

if TYPE_CHECKING:  # SciPy is slow to import, and only error bars need it
    from scipy.sparse import csr_array

_CHUNK = 2**21  # entries of the temporaries in `variance`, which then stay near the processor's cache


@dataclass(frozen=True, eq=False)
class Block:
    """z_i += columns[i] · b[levels[i]], where the entries of b are independent N(0, variance).

    `levels` is None for one shared level, and holds -1 for a level never seen. `columns` is None for the constant 1.
    """

    levels: Ints | None
    n_levels: int
    columns: Floats | None

    @property
    def width(self) -> int:
        return 1 if self.columns is None else self.columns.shape[1]

    def take(self, rows: Ints | slice) -> Block:
        levels, columns = (each if each is None else each[rows] for each in (self.levels, self.columns))
        return Block(levels, self.n_levels, columns)  # type: ignore[arg-type]

    def matrix(self, n_rows: int) -> csr_array:
        """Z, with a column for each entry of b in C order. A level never seen has a row of zeros."""
        from scipy.sparse import csr_array

        levels = np.zeros(n_rows, np.int64) if self.levels is None else self.levels
        values = (levels >= 0)[:, None] * (1.0 if self.columns is None else self.columns)
        at = levels.clip(0)[:, None] * self.width + np.arange(self.width)
        starts = np.arange(n_rows + 1) * self.width
        return csr_array((values.ravel(), at.ravel(), starts), (n_rows, self.n_levels * self.width))


@dataclass(frozen=True, eq=False)
class Covariance:
    """The posterior covariance of the *border* coefficients β, and of the *local* ones u, which are many:

        Cov β = border,    Cov(u, β) = Fᵀ loadings crossᵀ,    Cov u = diag(prior) − Fᵀ(I − loadings loadingsᵀ)F

    F is sparse. β is the unpenalised coefficients, then the blocks `in_border`; u is the other blocks. Both
    leave out the blocks of variance 0.

    A large model keeps only the leading columns of the loadings. In the other directions u still makes up for some of
    β's error: each nest takes bᵀ absorbed b off the variance of a row whose level it has seen.
    """

    variances: Floats  # the prior's, per block
    shapes: Ints  # (blocks, 2): levels and columns
    in_border: Ints  # per block, 1 or 0
    border: Floats
    cross: Floats
    loadings: Floats
    absorbed: Floats  # (nests, border, border), with no nests if the loadings are whole
    nest_starts: Ints  # among F's rows
    factor_values: Floats  # Fᵀ, in compressed rows
    factor_indices: Ints
    factor_starts: Ints

    def variance(
        self, blocks: Sequence[Block], unpenalised: Floats | None = None, n_rows: int | None = None
    ) -> Floats:
        """The posterior variance of z on new rows. A level never seen adds its prior variance.

        `unpenalised` is None for the intercept's ones. `n_rows` is needed only if no array tells it.
        """
        arrays = (unpenalised, *(each for block in blocks for each in (block.levels, block.columns)))
        n = next(len(each) for each in arrays if each is not None) if n_rows is None else n_rows
        flat = np.ones((n, 1)) if unpenalised is None else unpenalised
        step = _CHUNK // (len(self.border) + self.loadings.shape[1] + 16) + 1
        factor, out = self._factor(), np.empty(n)
        for rows in (slice(start, start + step) for start in range(0, n, step)):
            out[rows] = self._variance([block.take(rows) for block in blocks], flat[rows], factor)
        return out.clip(0)

    def of(self, index: int | Sequence[int] = ()) -> Floats:
        """For one block's index, the covariance within each of its levels: (levels, columns, columns).

        For a sequence of shared blocks, the joint covariance of the unpenalised coefficients and then theirs.
        """
        starts = self._starts()
        if not isinstance(index, Sequence):
            at = starts[index] + np.arange(self.shapes[index].prod()).reshape(self.shapes[index])
            return self._among(at, index)
        n_flat = len(self.border) - self._sizes() @ self.in_border
        sizes = [n_flat, *(self.shapes[b].prod() for b in index)]
        firsts = [0, *starts[list(index)]]
        at = np.concatenate([first + np.arange(int(size)) for first, size in zip(firsts, sizes, strict=True)])
        kept = np.repeat([True, *(self.variances[list(index)] > 0)], sizes)
        out = np.zeros((len(at), len(at)))
        out[np.ix_(kept, kept)] = self._joint(at[kept])
        return out

    def _variance(self, blocks: list[Block], flat: Floats, factor: csr_array) -> Floats:
        from scipy.sparse import hstack

        out, border, local = np.zeros(len(flat)), [flat], []
        for block, variance, in_border in zip(blocks, self.variances, self.in_border, strict=True):
            if variance > 0:
                energy = 1.0 if block.columns is None else np.vecdot(block.columns, block.columns)
                unseen = False if block.levels is None else block.levels < 0
                out += variance * energy * (unseen if in_border else True)
                if not in_border:
                    local.append(block.matrix(len(flat)))
                elif block.levels is None and block.columns is not None:
                    border.append(block.columns)
                else:
                    border.append(block.matrix(len(flat)).toarray())
        b = np.hstack(border)
        out += np.vecdot(b @ self.border, b)
        if local:
            known = hstack(local, "csr") @ factor
            shared = known @ self.loadings
            for absorbed, (first, last) in zip(self.absorbed, pairwise(self.nest_starts), strict=False):
                out -= np.vecdot(b @ absorbed, b) * (np.diff(known[:, first:last].indptr) > 0)
            known.data **= 2
            out += np.vecdot(shared, shared + 2 * (b @ self.cross)) - known.sum(axis=1)
        return out

    def _among(self, at: Ints, block: int) -> Floats:
        from scipy.sparse import csr_array

        n_levels, width = at.shape
        if self.variances[block] == 0:
            return np.zeros((n_levels, width, width))
        if self.in_border[block]:
            return self.border[at[:, :, None], at[:, None, :]]
        factor = self._factor()[at.ravel() - len(self.border)].tocoo()
        loadings = (factor @ self.loadings).reshape(n_levels, width, self.loadings.shape[1])
        out = loadings @ loadings.mT + self.variances[block] * np.eye(width)
        # Giving each level its own copies of F's rows leaves only the diagonal blocks in the product.
        own = np.unique(factor.row // width * np.int64(factor.shape[1]) + factor.col, return_inverse=True)[1]
        apart = csr_array((factor.data, (factor.row, own)), (at.size, len(own) + 1))
        known = (apart @ apart.T).tocoo()
        out.reshape(-1, width)[known.row, known.col % width] -= known.data
        return np.asarray(out)

    def _joint(self, at: Ints) -> Floats:
        inside = at < len(self.border)
        border, local = at[inside], at[~inside] - len(self.border)
        prior = self.variances.repeat(self._sizes() * (1 - self.in_border))[local]
        factor = self._factor()[local]
        loadings = factor @ self.loadings
        cross = loadings @ self.cross[border].T
        among = np.diag(prior) - (factor @ factor.T).toarray() + loadings @ loadings.T
        back = np.argsort(np.argsort(~inside, kind="stable"))
        return np.block([[self.border[np.ix_(border, border)], cross.T], [cross, among]])[np.ix_(back, back)]

    def _sizes(self) -> Ints:
        return np.asarray(self.shapes.prod(axis=1) * (self.variances > 0))

    def _starts(self) -> Ints:
        """Where each block begins in (β, u)."""
        border, local = self._sizes() * self.in_border, self._sizes() * (1 - self.in_border)
        before_end, after_start = border[::-1].cumsum()[::-1], local.cumsum() - local
        return len(self.border) + np.where(self.in_border, -before_end, after_start)

    def _factor(self) -> csr_array:
        from scipy.sparse import csr_array

        shape = len(self.factor_starts) - 1, len(self.loadings)
        return csr_array((self.factor_values, self.factor_indices, self.factor_starts), shape)
