"""Singular values of unfoldings, for tensors that may be too large to build."""

import math
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from convexmtl.core.arrays import Floats, Ints, Shape, unfold
from convexmtl.core.tensors import Dense, Part

MAX_GRAM_SIDE = 3000
FAILURE_PROBABILITY = 1e-9  # over all the modes of one tensor
SLACK = 1e-4  # how far a bound from a random start may lie above the operator norm, relatively


def singular_values(part: Part, mode: int) -> Floats:
    """Of the unfolding along `mode`. Factors are not taken to be orthonormal."""
    if isinstance(part, Dense):
        return np.linalg.svdvals(unfold(part.array, mode))
    left, triangle = np.linalg.qr(part.left * part.singular_values)
    right = part.right @ triangle.T
    if mode == part.mode:
        return np.linalg.svdvals(right)
    ones = np.ones(len(triangle))
    return replace(part, left=left, singular_values=ones, right=right).factors(mode).singular_values


def operator_norm(positions: Ints, values: Floats, shape: Shape, mode: int) -> tuple[float, bool]:
    """A bound on ‖X_(mode)‖_op for X given at C-order `positions`, and whether it rests on a random start."""
    stride = math.prod(shape[mode + 1 :])
    levels = positions // stride % shape[mode]
    rows, columns = (np.unique(key, return_inverse=True)[1] for key in (levels, positions - levels * stride))
    unit = float(np.abs(values).max()) or 1.0  # the Gram matrix squares it
    short_first = (rows, columns) if rows.max() <= columns.max() else (columns, rows)
    wide = sparse.csr_array((values / unit, short_first))
    if wide.shape[0] > MAX_GRAM_SIDE:
        return unit * _random_start_bound(wide, FAILURE_PROBABILITY / len(shape)), True
    if 20 * wide.nnz > math.prod(wide.shape):
        dense = wide.toarray()
        gram = dense @ dense.T
    else:
        gram = (wide @ wide.T).toarray()
    return unit * math.sqrt(np.linalg.eigvalsh(gram)[-1]), False


def _random_start_bound(wide: sparse.csr_array, failure_probability: float) -> float:
    """Lanczos on the Gram matrix, of side n, inflated by SLACK.

    From a random start, k steps find less than 1 − ε of the top eigenvalue with probability at most
    1.648 √n exp(−√ε (2k − 1)), whatever the spectrum (Kuczyński and Woźniakowski, 1992).
    """
    side, epsilon = wide.shape[0], 1 - (1 + SLACK) ** -2
    exponent = math.log(1.648 * math.sqrt(side) / failure_probability)
    vector = np.random.default_rng().standard_normal(side)
    vector, previous = vector / np.linalg.norm(vector), np.zeros(side)
    diagonal, beside = [], [0.0]
    for _ in range(math.ceil((exponent / math.sqrt(epsilon) + 1) / 2)):
        image = wide @ (wide.T @ vector) - beside[-1] * previous
        diagonal.append(float(image @ vector))
        image -= diagonal[-1] * vector
        beside.append(float(np.linalg.norm(image)))
        if beside[-1] == 0:
            break
        vector, previous = image / beside[-1], vector
    return (1 + SLACK) * math.sqrt(linalg.eigvalsh_tridiagonal(diagonal, beside[1:-1])[-1])
