"""The mixed-model equations (ZᵀZ + Λ) β = Zᵀy, and the traces that the likelihood's gradient needs.

Blocks that are nested in one task column form a *family*: its Gram matrix falls into one small cluster
per level. The intercept and the small blocks form a dense *border*. One family with its border is
factorised exactly, in time linear in the number of levels. Two large crossed columns would fill any
factor in, so there β comes from conjugate gradients, and each family's traces count the others as
more noise. That is exact in the limit where the columns cross at random.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.sparse import block_array, coo_array, csr_array, diags_array, hstack
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from convexmtl.core.arrays import Floats, Ints
from convexmtl.multilinear.groups import by_size
from convexmtl.multilinear.mixed.blocks import Design

BORDER_WIDTH = 128  # a family joins the border while that stays this narrow,
BORDER_WORK = 1e9  # or while (all columns) × (border columns)² stays below this
_CHUNK = 2**21  # entries of the border made dense at a time


@dataclass(frozen=True, eq=False)
class Family:
    """`columns` of Z. Each cluster is (its positions among them, its Gram matrix), batched by size."""

    columns: slice
    clusters: list[tuple[Ints, Floats]]
    coupling: Floats  # Z_familyᵀ Z_border


class Equations:
    """Z holds the intercept's column, then the rest of the border, then the families.

    `block_of` gives each column's block; `designs[0]` is the intercept, and `shared` more blocks follow
    it that belong to no task column.
    """

    def __init__(self, designs: Sequence[Design], shared: int, cluster_size: int) -> None:
        border, families = _arrange(designs, shared, cluster_size)
        order = [block for part in (border, *families) for block in part]
        self.block_of = np.repeat(order, [designs[block].matrix.shape[1] for block in order])
        self.parts = [
            hstack([designs[block].matrix for block in part], "csr") for part in (border, *families)
        ]
        self.edges = np.cumsum([0, *(part.shape[1] for part in self.parts)]).tolist()
        self.border_gram, *couplings = _products(self.parts, self.parts[0])
        self.families = [
            Family(slice(*edges), _clusters([designs[block] for block in part]), coupling)
            for edges, part, coupling in zip(pairwise(self.edges[1:]), families, couplings, strict=True)
        ] or [Family(slice(0, 0), [], self.border_gram[:0])]

    def predict(self, coefficients: Floats) -> Floats:
        """Zβ"""
        pieces = np.split(coefficients, self.edges[1:-1])
        return np.asarray(sum(part @ piece for part, piece in zip(self.parts, pieces, strict=True)))

    def correlate(self, y: Floats) -> Floats:
        """Zᵀy"""
        return np.concatenate([part.T @ y for part in self.parts])

    def factorise(self, ridges: Floats, noises: Floats) -> list["Factor"]:
        """One factor per family, for the ridge of each column times the noise that this family meets."""
        pairs = zip(self.families, noises, strict=True)
        return [Factor(family, self.border_gram, noise * ridges) for family, noise in pairs]

    def solve(self, factors: list["Factor"], ridges: Floats, rhs: Floats, start: Floats | None) -> Floats:
        def precondition(vector: Floats) -> Floats:
            return np.asarray(sum(factor.solve(vector[:, None])[:, 0] for factor in factors))

        def multiply(vector: Floats) -> Floats:
            return self.correlate(self.predict(vector)) + ridges * vector

        if len(factors) == 1:
            return precondition(rhs)
        matrix, inverse = (
            LinearOperator((len(rhs), len(rhs)), matvec, dtype=np.float64)
            for matvec in (multiply, precondition)
        )
        return np.asarray(cg(matrix, rhs, start, rtol=1e-6, maxiter=100, M=inverse)[0])


class Factor:
    """The inverse Cholesky factor of ZᵀZ + Λ, on the columns of one family and of the border."""

    def __init__(self, family: Family, border_gram: Floats, ridges: Floats) -> None:
        self.own, self.border, self.ridges = family.columns, slice(len(border_gram)), ridges
        self.roots = [
            (members, _inverse_root(gram + ridges[self.own][members][..., None] * np.eye(members.shape[1])))
            for members, gram in family.clusters
        ]
        self.coupling = self._whiten(family.coupling)
        schur = border_gram + np.diag(ridges[self.border]) - self.coupling.T @ self.coupling
        self.border_root = _inverse_root(schur)

    def solve(self, rhs: Floats) -> Floats:
        """(ZᵀZ + Λ)⁻¹ rhs on this factor's columns, and 0 on the others; `rhs` is a matrix."""
        answer, half = np.zeros_like(rhs), self._whiten(rhs[self.own])
        border = self.border_root.T @ (self.border_root @ (rhs[self.border] - self.coupling.T @ half))
        answer[self.border] = border
        answer[self.own] = self._whiten(half - self.coupling @ border, transpose=True)
        return answer

    def shrinkage(self) -> Floats:
        """The diagonal of Λ (ZᵀZ + Λ)⁻¹ on this factor's columns, and 0 on the others."""
        diagonal = np.zeros(len(self.ridges))
        diagonal[self.border] = np.square(self.border_root).sum(axis=0)
        through_border = self._whiten(self.coupling @ self.border_root.T, transpose=True)
        diagonal[self.own] = np.einsum("ij,ij->i", through_border, through_border)
        for members, root in self.roots:
            diagonal[self.own][members] += np.square(root).sum(axis=1)
        return self.ridges * diagonal

    def _whiten(self, matrix: Floats, *, transpose: bool = False) -> Floats:
        whitened = np.empty_like(matrix)
        for members, root in self.roots:
            whitened[members] = (root.mT if transpose else root) @ matrix[members]
        return whitened


def _inverse_root(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.inv(np.linalg.cholesky(matrices)))


def _arrange(designs: Sequence[Design], shared: int, cluster_size: int) -> tuple[list[int], list[list[int]]]:
    """The blocks of the border, and of each family."""

    def width(blocks: Sequence[int]) -> int:
        return sum(designs[block].matrix.shape[1] for block in blocks)

    border: list[int] = list(range(1 + shared))
    families: list[list[int]] = []
    for block in sorted(range(len(border), len(designs)), key=lambda block: -width([block])):
        for family in families:
            sizes = np.bincount(_cluster_ids([designs[each] for each in (*family, block)])).astype(float)
            if (sizes**3).sum() <= sizes.sum() * cluster_size**2:
                family.append(block)
                break
        else:
            families.append([block])
    families.sort(key=width, reverse=True)
    widest = max(BORDER_WIDTH, (BORDER_WORK / width(range(len(designs)))) ** 0.5)
    while len(families) > 1 and width(border + families[-1]) <= widest:
        border += families.pop()
    return border, families


def _cluster_ids(designs: Sequence[Design]) -> Ints:
    """Each column's component, in the graph that links the levels that share a row."""
    firsts = np.cumsum([0, *(design.level_of_row.max() + 1 for design in designs)])
    nodes = np.stack([first + design.level_of_row for first, design in zip(firsts, designs, strict=False)])
    graph = coo_array((np.ones(nodes[1:].size), (nodes[:-1].ravel(), nodes[1:].ravel())), (firsts[-1],) * 2)
    component = connected_components(graph, directed=False)[1].astype(np.int64)
    return np.concatenate(
        [component[first + design.level_of_column] for first, design in zip(firsts, designs, strict=False)]
    )


def _gram(designs: Sequence[Design]) -> csr_array:
    """ZᵀZ. Only the products of different blocks need work, and the sparser of two is the one to transpose."""
    grid: list[list[Any]] = [[diags_array(design.energy)] * len(designs) for design in designs]
    for i, j in combinations(np.argsort([design.matrix.nnz for design in designs]), 2):
        grid[i][j] = designs[i].matrix.T.tocsr() @ designs[j].matrix
        grid[j][i] = grid[i][j].T
    return block_array(grid, format="csr")


def _clusters(designs: Sequence[Design]) -> list[tuple[Ints, Floats]]:
    gram, clusters = _gram(designs), []
    position = np.empty(gram.shape[1], np.int64)
    for members in by_size(_cluster_ids(designs)):
        size = members.shape[1]
        position[members] = np.arange(size)
        entries, dense = gram[members.ravel()].tocoo(), np.zeros((members.size, size))
        dense[entries.row, position[entries.col]] = entries.data
        clusters.append((members, dense.reshape(-1, size, size)))
    return clusters


def _products(parts: Sequence[csr_array], border: csr_array) -> list[Floats]:
    """partᵀ border for each part, the first of which is the border itself."""
    n_rows, width = border.shape
    if border.nnz < 0.1 * n_rows * width:
        return [(part.T @ border).toarray() for part in parts]
    products, step = [np.zeros((part.shape[1], width)) for part in parts], _CHUNK // width
    for start in range(0, n_rows, step):
        dense = border[start : start + step].toarray()
        products[0] += dense.T @ dense
        for product, part in zip(products[1:], parts[1:], strict=True):
            product += part[start : start + step].T @ dense
    return products
