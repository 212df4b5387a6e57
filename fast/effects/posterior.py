"""The posterior covariance σ² (ZᵀZ + Θ⁻¹)⁻¹, and the leverages, from the factorised equations.

Given the border β, a nest's coefficients have covariance Θ − FᵀF with F = L⁻¹RΘ, and a mean that moves by
−Fᵀ(L⁻¹QᵀB) β. Several nests add their covariances, less the border's own for all but one.
"""

import numpy as np
from scipy import linalg, sparse

from convexmtl.core.arrays import Floats
from convexmtl.core.covariance import Block, Covariance
from convexmtl.fast.effects.equations import Factorisation, NestFactor
from convexmtl.fast.linalg.block_diagonal import starts

_CHUNK = 2**22  # entries of the border made dense at a time
_LEAST_LEFT = 1e-14  # of 1 − h, which is rounding below this
_EXACT_ENTRIES = 2**20  # of the loadings (8 MB); past it they keep the directions that move most rows most,
_LEAST_RANK = 8  # but at least this many


def leverages(system: Factorisation) -> Floats:
    """The diagonal of Z (ZᵀZ + Θ⁻¹)⁻¹ Zᵀ. Several nests add theirs, which is right on average, short of 1."""
    matrix = system.equations.matrix
    total, spare = np.zeros(len(matrix.dense)), np.full(len(matrix.dense), 0.5)
    for factor in system.factors:
        order, basis, own = factor.part.order, factor.part.basis, np.zeros(len(matrix.dense))
        root = np.ascontiguousarray(factor.root.T)
        fitted = _fitted(factor)
        own[order] = basis.squares() - factor.inverse.compose(basis).squares()
        back, step = basis.transposed(), _CHUNK // len(own) + 1
        for columns in (slice(start, start + step) for start in range(0, root.shape[1], step)):
            left = matrix.times(np.ascontiguousarray(root[:, columns]))
            left[order] -= back.times(np.ascontiguousarray(fitted[:, columns]))
            own += np.vecdot(left, left)
        total += factor.part.sign * own
        spare *= (1 - own).clip(_LEAST_LEFT) ** factor.part.sign
    return np.asarray(np.minimum(total, 1 - spare))


def covariance(system: Factorisation, blocks: list[Block], variances: Floats, noise: float) -> Covariance:
    arrangement, n_border = system.equations.arrangement, system.equations.arrangement.n_border
    in_border = np.zeros(len(blocks), np.int64)
    # Where each coefficient of u and of β lies in the equations; −1 for a level with no rows.
    sources = [np.zeros(0, np.int64)], [np.arange(arrangement.n_flat)]
    priors = [np.zeros(arrangement.n_flat)]
    for b in np.flatnonzero(variances).tolist():
        source = np.full((blocks[b].n_levels, blocks[b].width), -1)
        source[arrangement.structure.groupings[b].seen] = arrangement.positions(b)
        in_border[b] = source.max() < n_border
        sources[in_border[b]].append(source.ravel())
        priors += [np.full(source.size, variances[b])] * in_border[b]
    local, border = (np.concatenate(each) for each in sources)
    local = np.where(local < 0, -1, local - n_border)

    nests = system.factors[: len(arrangement.nests)]
    edges = starts(np.array([len(each.coupling) for each in nests], np.int64))
    rank = max(_EXACT_ENTRIES // (edges[-1] * len(nests) + 1), _LEAST_RANK)
    total = np.zeros((n_border + 1,) * 2)  # the last row and column are for the levels with no rows
    total[:-1, :-1] = sum(each.part.sign * noise * (each.root.T @ each.root) for each in system.factors)
    factors, crosses, loadings, absorbed = [], [np.zeros((n_border, 0))], [], []
    for factor in nests:
        root = factor.root[factor.root.diagonal() > 0]
        if len(root) > rank:
            root, rest = _truncated(factor, system.equations.gram, rank)
            absorbed.append(np.pad(noise * rest, (0, 1))[np.ix_(border, border)])
        known = factor.white.sparse()
        known.data *= noise**0.5 * factor.ratios[known.indices]
        factors.append(known.T)
        loadings.append(-factor.coupling @ root.T)
        crosses.append(noise**0.5 * root.T)
    stacked = sparse.csr_array(sparse.block_diag([*factors, sparse.csr_array((1, 1))], "csr"))[local]
    return Covariance(
        variances,
        np.array([(block.n_levels, block.width) for block in blocks], np.int64).reshape(-1, 2),
        in_border,
        total[np.ix_(border, border)] + np.diag(np.concatenate(priors) * (border < 0)),
        np.pad(np.hstack(crosses), ((0, 1), (0, 0)))[border],
        linalg.block_diag(*loadings, np.zeros((1, 0))),
        np.reshape(absorbed, (len(absorbed), len(border), len(border))),
        edges,
        stacked.data,
        stacked.indices.astype(np.int64),
        stacked.indptr.astype(np.int64),
    )


def _fitted(factor: NestFactor) -> Floats:
    """What the nest fits of B rootᵀ, in its basis Q: the part of the border's error that it makes up for."""
    root = factor.root.T
    return factor.part.inside @ root - factor.inverse.transposed_times(factor.coupling @ root)


def _truncated(factor: NestFactor, gram: Floats, rank: int) -> tuple[Floats, Floats]:
    """`root` in the `rank` directions where the nest fits most; and the covariance that it absorbs in the others.

    There, each direction's variance is scaled down so that its mean over the training rows is right.
    """
    fitted = _fitted(factor)
    axes = np.linalg.eigh(squares := fitted.T @ fitted)[1]
    root, rest = axes[:, -rank:].T @ factor.root, axes[:, :-rank]
    others, overlap = rest.T @ factor.root, factor.root @ (factor.part.inside.T @ fitted)
    whole, taken = np.vecdot(others @ gram, others), np.vecdot(rest.T, rest.T @ (2 * overlap - squares))
    shares = np.divide(taken, whole, out=np.zeros(len(whole)), where=whole > 0).clip(0, 1)
    return root, others.T * shares @ others
