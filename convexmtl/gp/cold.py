"""The spread of levels that have no observations.

Such a level lacks features that the others have. Its entry of the identity kernel changes no mean, so it is
free to take up their variance. How much that is can be measured: predict the training data as if every
label were unseen.
"""

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.kernels import Diagonal, Term
from convexmtl.fast.gp import Surfaces
from convexmtl.gp.features import Features
from convexmtl.gp.mixture import Mixture
from convexmtl.gp.observations import Observations


def terms_for_all_levels(mixture: Mixture, data: Observations, fitted: Surfaces) -> list[Term]:
    new_row, new_col = (np.full(len(data), size - 1) for size in data.shape)
    row_spread, col_spread, both_spread = (
        float(np.mean((data.y - fitted.at((rows, cols))[0]) ** 2)) - mixture.noise - mixture.weights[-1, -1]
        for rows, cols in ((new_row, data.cols), (data.rows, new_col), (new_row, new_col))
    )
    variances = mixture.variances()
    row_lacks, col_lacks = _lacking(mixture.rows, variances), _lacking(mixture.cols, variances.T)
    row_own = 1 + row_lacks * max(row_spread / variances[-1, :-1].sum() - 1, 0)
    col_own = 1 + col_lacks * max(col_spread / variances[:-1, -1].sum() - 1, 0)
    biases = row_own[-1] * mixture.weights[-1, 0] + col_own[-1] * mixture.weights[0, -1]
    neither = (Diagonal(row_lacks * max(both_spread - biases, 0)), Diagonal(col_lacks))
    return [*mixture.terms(row_own, col_own), neither]


def _lacking(features: Features, variances: Floats) -> Floats:
    """The share of its features' variance that each level lacks: 0 if observed, and 1 for an unseen label."""
    present = features.variances()
    lacking = np.maximum(1 - present / (features.shares @ present), 0) @ variances[:-1].sum(axis=1)
    share = np.where(features.shares > 0, 0, lacking / (lacking[-1] or 1))
    return np.append(share[:-1], 1)
