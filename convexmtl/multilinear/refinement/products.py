"""Products of a Tucker core with matrices and with rows."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from convexmtl.core.arrays import Floats, Ints

type Selection = slice | Ints

_BLOCK = 2**17  # numbers in a block of rows: few enough for the cache, and enough to hide Python's calls


def mode_product(core: Floats, matrix: Floats, mode: int) -> Floats:
    """core ×_mode matrix, whose unfolding along `mode` is matrix @ that of the core."""
    return (core.swapaxes(mode, -1) @ matrix.T).swapaxes(mode, -1)


def mode_products(core: Floats, matrices: Sequence[Floats], skip: int | None = None) -> Floats:
    """core ×_k matrices[k] for every mode k but `skip`."""
    for mode, matrix in enumerate(matrices):
        if mode != skip:
            core = mode_product(core, matrix, mode)
    return core


def khatri_rao(matrices: Sequence[Floats]) -> Floats:
    """The Kronecker product of the matrices' rows, row by row, in C order."""
    product = matrices[0]
    for matrix in matrices[1:]:
        product = np.einsum("na,nb->nab", product, matrix).reshape(len(matrix), -1)
    return product


def blocks(n_rows: int, width: int) -> list[slice]:
    """The rows in blocks, for work that takes `width` numbers a row."""
    step = max(1, _BLOCK // width)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def outer(vectors: Sequence[Floats]) -> Floats:
    return reduce(np.multiply.outer, vectors)
