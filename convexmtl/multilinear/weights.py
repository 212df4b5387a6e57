"""How many observations a weight stands for: the marginal likelihood must know, but weights have no unit.

Whole multiples of the least weight are repeated rows. Any other weights average one observation each.
"""

from typing import Any

import numpy as np

from convexmtl.core.arrays import Floats, as_floats

MOST_REPEATS = 10_000


def as_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_floats(np.asarray(sample_weight), "sample_weight", 1)
    if len(weights) != n_rows:
        raise ValueError(f"sample_weight has {len(weights)} entries, but there are {n_rows} rows")
    if (weights < 0).any():
        raise ValueError(f"sample_weight[{weights.argmin()}] is negative")
    return weights


def as_row_counts(sample_weight: Any, n_rows: int) -> Floats:
    weights = as_weights(sample_weight, n_rows)
    positive = weights[weights > 0]
    if n_rows and not len(positive):
        raise ValueError("every sample_weight is zero")
    return weights / one_observation(distinct(positive), float(positive.mean())) if n_rows else weights


def distinct(weights: Floats) -> Floats:
    """As many of the different weights as `one_observation` needs."""
    return np.unique(weights)[: MOST_REPEATS + 1]


def one_observation(values: Floats, mean: float) -> float:
    """The weight that counts once, among positive weights with these `distinct` values and this mean."""
    if values[-1] > MOST_REPEATS * values[0]:
        return mean
    multiples = values / values[0]
    return float(values[0]) if np.allclose(multiples, multiples.round(), rtol=1e-12, atol=0) else mean
