"""Spectral initialisation: the leading directions of one unfolding of T = Σ_i w_i r_i x_i ⊗ e_task(i).

The diagonal of the unfolding's Gram matrix holds the noise and the unevenness of the sampling, and is deleted.
Rows and columns are scaled by their regularised degrees, as in spectral clustering, and the cells are winsorised: in a
sparse tensor a few large entries would otherwise make the leading vectors.
"""

import numpy as np
from scipy.sparse import csr_array

from convexmtl.core.arrays import Floats
from convexmtl.fast import leading_span
from convexmtl.multilinear.refinement.observed import FEATURES, ObservedTensor, narrow

_DIRECT = 64  # levels, up to which the Gram matrix is built
_STEPS = 5  # of subspace iteration, past that
_SHUFFLES = 2  # a false alarm only costs the time of a fit
_MARGIN = 0.1  # over a shuffled eigenvalue, and more with few levels, where chance moves it most
_CLIP = 1.5  # times the mean size of a cell
_THIN = 3  # cells in a fibre, below which two levels too seldom meet in one


class Spectrum:
    """A row for each level of `mode`; a column for each of the `fibres` along it and, for a task mode, each feature.

    Where the fibres are `thin`, further columns hold the sums within each level of each other task mode.
    """

    def __init__(self, grid: ObservedTensor, mode: int) -> None:
        self.grid, self.mode, self.fibres = grid, mode, grid.fibres(mode)
        others, n_fibres = grid.others(mode), self.fibres.max() + 1
        weights, features = np.bincount(grid.cells, grid.weights), _scale(grid.energies)
        n_cells = len(grid.tasks) if mode == FEATURES else len(self.fibres)
        self.thin = len(others) > 1 and n_cells < _THIN * n_fibres
        groups = [self.fibres, *(grid.cell_tasks[:, k] for k in others if self.thin)]
        scales = [_scale(np.bincount(each, weights)) for each in groups]
        firsts = np.cumsum([0, *map(len, scales[:-1])])
        self._columns = narrow(np.column_stack(groups) + firsts)  # of each cell
        if mode == FEATURES:
            self.row_scale, self.column_scale = features / np.sqrt(weights.sum()), np.concatenate(scales)
            self._n_own = n_fibres
        else:
            levels = grid.cell_tasks[:, mode]
            self.row_scale = _scale(np.bincount(levels, weights, grid.size(mode)))
            self.column_scale = np.outer(np.concatenate(scales), features).ravel()
            self._n_own = n_fibres * len(features)

    def directions(self, values: Floats, rank: int) -> Floats:
        """The left factor of the tensor of `values` = w r, up to a change of basis."""
        return np.asarray(self.row_scale[:, None] * _leading(self._matrix(self._sums(values)), rank)[1])

    def partner(self, values: Floats, left: Floats) -> Floats:
        """The right factor that goes with `left`."""
        right = self._matrix(self._sums(values)).T @ (left / self.row_scale[:, None])
        return np.asarray(self.column_scale[:, None] * right)[: self._n_own]

    def spike(self, values: Floats, rng: np.random.Generator) -> float:
        """About the mean square of the leading rank-one part of r, or 0 if a permutation test puts it down to chance.

        The test flips the signs of whole cells. That would leave the features' Gram matrix as it is, so there it
        flips rows, and restores the total size: rank is the question, not whether the cells differ.
        """
        sums = self._sums(values)
        found = excess = _leading(self._matrix(sums), 1)[0]
        for _ in range(_SHUFFLES):
            if self.mode == FEATURES:
                null = self._sums(values * rng.choice([-1.0, 1.0], len(values)))
                null *= np.linalg.norm(sums) / (np.linalg.norm(null) or 1.0)
            else:
                null = sums * rng.choice([-1.0, 1.0], (len(sums), 1))
            chance = _leading(self._matrix(null), 1)[0]
            if not 0 < chance * (1 + _MARGIN + 1 / np.sqrt(len(self.row_scale))) < found:
                return 0.0
            excess = min(excess, found - chance)
        return excess

    def _sums(self, values: Floats) -> Floats:
        sums = self.grid.sums(values)
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        limit = _CLIP * lengths.sum() / max(int(np.count_nonzero(lengths)), 1) or 1.0
        return np.asarray(sums * (limit / np.maximum(lengths, limit)))

    def _matrix(self, sums: Floats) -> Floats | csr_array:
        (n_cells, n_features), copies = sums.shape, self._columns.shape[1]
        shape = len(self.row_scale), len(self.column_scale)
        if self.mode == FEATURES:
            columns = self._columns.ravel()
            spread = csr_array((self.column_scale[columns], columns, np.arange(n_cells + 1) * copies))
            return np.asarray(self.row_scale[:, None] * (sums.T @ spread))
        order, starts = self.grid.cells_by_level(self.mode)
        columns = (self._columns[order, :, None] * np.int64(n_features) + np.arange(n_features)).ravel()
        scaled = sums[order] * self.row_scale.repeat(np.diff(starts))[:, None]
        entries = np.tile(scaled, copies).ravel() * self.column_scale[columns]
        matrix = csr_array((entries, columns, starts * copies * n_features), shape)
        if self.thin:
            matrix.sum_duplicates()
        return matrix


def _scale(degrees: Floats) -> Floats:
    return np.asarray(((2 * degrees + degrees.mean()) / 3) ** -0.5)


def _leading(matrix: Floats | csr_array, rank: int) -> tuple[float, Floats]:
    """The greatest eigenvalue of the Gram matrix without its diagonal, and `rank` leading eigenvectors."""
    size = matrix.shape[0]
    if isinstance(matrix, csr_array):  # `**` would sort each row first
        diagonal = csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1)
    else:
        diagonal = np.vecdot(matrix, matrix)

    def times(vectors: Floats) -> Floats:
        return np.asarray(matrix @ (matrix.T @ vectors) - diagonal[:, None] * vectors)

    if size <= _DIRECT:  # levels with no rows go last
        basis, gram = np.eye(size), matrix @ matrix.T - np.diag(np.where(diagonal, diagonal, diagonal.max()))
    else:
        basis = leading_span(times, size, rank + 3, _STEPS)
        gram = basis.T @ times(basis)
    values, vectors = np.linalg.eigh(gram)
    return float(values[-1]), basis @ vectors[:, ::-1][:, :rank]
