"""The posterior covariance σ² (ZᵀZ + Θ⁻¹)⁻¹, and the leverages, from the factorised equations.

Given the border β, a nest's coefficients have covariance Θ − FᵀF with F = L⁻¹RΘ, and a mean that moves by
−Fᵀ(L⁻¹QᵀB) β. Several nests add their covariances, as in the preconditioner.
"""

import numpy as np
from scipy import linalg, sparse

from convexmtl.core.arrays import Floats
from convexmtl.core.covariance import Block, Covariance
from convexmtl.fast.effects.equations import Factorisation

_CHUNK = 2**22  # entries of the border made dense at a time
_LEAST_LEFT = 1e-14  # of 1 − h, which is rounding below this
_EXACT_ENTRIES = 2**19  # of the loadings (4 MB); past it they keep their leading directions,
_LEAST_RANK = 8  # but at least this many


def leverages(system: Factorisation) -> Floats:
    """The diagonal of Z (ZᵀZ + Θ⁻¹)⁻¹ Zᵀ. Several nests add theirs, which is right on average, short of 1."""
    matrix, total, spare = system.equations.matrix, 0.0, 0.5
    for factor in system.factors:
        order, basis, own = factor.part.order, factor.part.basis, np.zeros(len(matrix.dense))
        root = np.ascontiguousarray(factor.root.T)
        through = factor.coupling @ root
        fitted = factor.part.inside @ root - factor.inverse.transposed_times(through)  # by the nest, of B
        own[order] = basis.squares() - factor.inverse.compose(basis).squares()
        step = _CHUNK // len(own) + 1
        for columns in (slice(start, start + step) for start in range(0, root.shape[1], step)):
            left = matrix.times(np.ascontiguousarray(root[:, columns]))
            left[order] -= basis.transposed_times(np.ascontiguousarray(fitted[:, columns]))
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

    rank = max(_EXACT_ENTRIES // (len(local) + 1) // max(len(arrangement.nests), 1) ** 2, _LEAST_RANK)
    total, crosses, loadings = np.zeros((n_border + 1,) * 2), [], []
    factors = []
    for factor in system.factors:
        total[:-1, :-1] += factor.part.sign * noise * (factor.root.T @ factor.root)
        if factor.span.stop:
            root, through = factor.root, factor.coupling @ factor.root.T
            if len(root) > rank:
                axes = np.linalg.eigh(through.T @ through)[1][:, -rank:]
                root, through = axes.T @ root, through @ axes
            known = factor.white.sparse()
            known.data *= noise**0.5 * factor.ratios[known.indices]
            factors.append(known.T)
            loadings.append(-(known.T @ through))
            crosses.append(noise**0.5 * root.T)
    stacked = sparse.csr_array(sparse.block_diag([*factors, sparse.csr_array((1, 1))], "csr"))[local]
    cross = np.pad(np.hstack([np.zeros((n_border, 0)), *crosses]), ((0, 1), (0, 0)))
    return Covariance(
        variances,
        np.array([(block.n_levels, block.width) for block in blocks], np.int64).reshape(-1, 2),
        in_border,
        total[np.ix_(border, border)] + np.diag(np.concatenate(priors) * (border < 0)),
        cross[border],
        linalg.block_diag(*loadings, np.zeros((1, 0)))[local],
        stacked.data,
        stacked.indices.astype(np.int64),
        stacked.indptr.astype(np.int64),
    )
