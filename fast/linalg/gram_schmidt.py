"""Classical Gram-Schmidt with reorthogonalisation, and the two matrix-vector products that it is made of.

A matrix here is a flat array, whose row i is `rows[i * stride:][:len(v)]`. The rows are too short to repay a call
to BLAS, so four of them share each pass over v.
"""

import math

from convexmtl.core.arrays import Reals
from convexmtl.fast.linalg.jit import inlined

_KEPT = 0.25  # a pass that leaves this share of the squared length has lost no orthogonality to cancellation
_PASSES = 4  # twice is enough (Kahan and Parlett), unless the vector is nothing but rounding


@inlined
def dot(a: Reals, b: Reals) -> float:
    total = b.dtype.type(0)
    for k in range(len(b)):
        total += a[k] * b[k]
    return total  # type: ignore[no-any-return]


@inlined
def overlaps(rows: Reals, stride: int, v: Reals, out: Reals, subtract: bool = False) -> None:
    """out[i] = row i · v, or with `subtract`, out[i] −= row i · v"""
    whole = len(out) - len(out) % 4
    for i in range(0, whole, 4):
        a, b = rows[i * stride :], rows[(i + 1) * stride :]
        c, d = rows[(i + 2) * stride :], rows[(i + 3) * stride :]
        p = q = r = s = v.dtype.type(0)
        for k in range(len(v)):
            p += a[k] * v[k]
            q += b[k] * v[k]
            r += c[k] * v[k]
            s += d[k] * v[k]
        if subtract:
            p, q, r, s = out[i] - p, out[i + 1] - q, out[i + 2] - r, out[i + 3] - s
        out[i], out[i + 1], out[i + 2], out[i + 3] = p, q, r, s
    for i in range(whole, len(out)):
        p = dot(rows[i * stride :], v)
        out[i] = out[i] - p if subtract else p


@inlined
def add_rows(rows: Reals, stride: int, factor: float, weights: Reals, v: Reals) -> None:
    """v += factor Σ_i weights[i] row i"""
    whole = len(weights) - len(weights) % 4
    for i in range(0, whole, 4):
        a, b = rows[i * stride :], rows[(i + 1) * stride :]
        c, d = rows[(i + 2) * stride :], rows[(i + 3) * stride :]
        p, q = factor * weights[i], factor * weights[i + 1]
        r, s = factor * weights[i + 2], factor * weights[i + 3]
        for k in range(len(v)):
            v[k] += p * a[k] + q * b[k] + r * c[k] + s * d[k]
    for i in range(whole, len(weights)):
        a, p = rows[i * stride :], factor * weights[i]
        for k in range(len(v)):
            v[k] += p * a[k]


@inlined
def orthonormalise(rows: Reals, stride: int, v: Reals, parts: Reals, negligible: float) -> bool:
    """Make v a unit vector orthogonal to the first `len(parts)` rows, given its `overlaps` with them in `parts`.

    False if v is in their span: if no more than a share `negligible` of its squared length is left.
    """
    left = dot(v, v)
    floor = negligible * left
    for _ in range(_PASSES):
        add_rows(rows, stride, -1.0, parts, v)
        before, left = left, dot(v, v)
        if not left > floor:
            return False
        if left > _KEPT * before:
            scale = 1 / math.sqrt(left)
            for k in range(len(v)):
                v[k] *= scale
            return True
        overlaps(rows, stride, v, parts)
    return False
