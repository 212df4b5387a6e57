"""The leading directions of one unfolding of T = Σ_i w_i r_i x_i ⊗ e_task(i), and whether they exceed chance.

The diagonal of the unfolding's Gram matrix holds the noise and the unevenness of the sampling, and is deleted.
Rows and columns are scaled by their regularised degrees, as in spectral clustering, and the w r are winsorised: in a
sparse tensor a few large entries would otherwise make the leading vectors.
"""

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats
from convexmtl.fast import leading_span
from convexmtl.multilinear.refinement.grid import FEATURES, Grid, in_own_columns

_DIRECT = 64  # levels, up to which the Gram matrix is built
_STEPS = 5  # of subspace iteration, past that
_SHUFFLES = 2
_CLIP = 1.5  # times the mean size of a value


class Unfolding:
    """A row for each level of `mode`; a column for each of the `fibres` along it and, for a task mode, each feature."""

    def __init__(self, grid: Grid, mode: int) -> None:
        self.grid, self.mode, self.fibres = grid, mode, grid.fibres(mode)
        weights, features = np.bincount(grid.cells, grid.weights), _scale(grid.energies)
        fibres = _scale(np.bincount(self.fibres, weights))
        if mode == FEATURES:
            self.row_scale, self.column_scale = features, fibres
        else:
            levels = grid.cell_tasks[:, mode]
            self.row_scale = _scale(np.bincount(levels, weights, grid.size(mode)))
            self.column_scale = np.outer(fibres, features).ravel()
            self._order = np.argsort(levels)
            self._starts = np.append(0, np.bincount(levels, minlength=grid.size(mode)).cumsum())

    def directions(self, values: Floats, rank: int) -> tuple[Floats, Floats]:
        """Left and right factors of the tensor of `values` = w r, up to a change of basis."""
        matrix = self._matrix(values)
        left = _leading(matrix, rank)[1]
        return self.row_scale[:, None] * left, self.column_scale[:, None] * (matrix.T @ left)

    def stands_out(self, values: Floats, rng: np.random.Generator) -> bool:
        """Whether the leading eigenvalue clearly exceeds those that it has when the rows' signs are shuffled.

        Chance moves it less, the more levels there are. A false alarm only costs the time of a fit.
        """
        found = _leading(self._matrix(values), 1)[0] / (1.1 + 1 / np.sqrt(len(self.row_scale)))
        shuffled = (values * rng.choice([-1.0, 1.0], len(values)) for _ in range(_SHUFFLES))
        return all(0 < _leading(self._matrix(each), 1)[0] < found for each in shuffled)

    def _matrix(self, values: Floats) -> Floats | csr_array:
        limit = _CLIP * np.abs(values).sum() / max(np.count_nonzero(values), 1)
        sums = self.grid.sums(values.clip(-limit, limit))
        if self.mode == FEATURES:
            return np.asarray(self.row_scale[:, None] * sums.T * self.column_scale)
        cells = in_own_columns(sums[self._order], self.fibres[self._order])
        starts = self._starts * sums.shape[1]
        entries = cells.data * self.column_scale[cells.indices] * self.row_scale.repeat(np.diff(starts))
        return csr_array((entries, cells.indices, starts), (len(self.row_scale), len(self.column_scale)))


def _scale(degrees: Floats) -> Floats:
    return np.asarray((degrees + degrees.mean() / 2) ** -0.5)


def _leading(matrix: Floats | csr_array, rank: int) -> tuple[float, Floats]:
    """The greatest eigenvalue of the Gram matrix without its diagonal, and `rank` leading eigenvectors."""
    size, diagonal = matrix.shape[0], (matrix**2).sum(axis=1)

    def times(vectors: Floats) -> Floats:
        return np.asarray(matrix @ (matrix.T @ vectors) - diagonal[:, None] * vectors)

    if size <= _DIRECT:  # levels with no rows go last
        basis, gram = np.eye(size), matrix @ matrix.T - np.diag(np.where(diagonal, diagonal, diagonal.max()))
    else:
        basis = leading_span(times, size, rank + 3, _STEPS)
        gram = basis.T @ times(basis)
    values, vectors = np.linalg.eigh(gram)
    return float(values[-1]), basis @ vectors[:, ::-1][:, :rank]
