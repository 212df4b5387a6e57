"""A term of the model's covariance: a Kronecker product of one kernel for each mode."""

from dataclasses import dataclass, field

from convexmtl.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class Kronecker:
    """f(x, t) = b[t_k for k in `per`] · (x F ⊗ U_k[t_k] for k in `factors`), with b independent N(0, variance).

    The kernel is the identity along the task modes in `per`, U_k U_kᵀ along those in `factors`, and constant
    along the others. `features` is F, of shape (columns of x, r); with None the term ignores x.
    """

    name: str
    per: tuple[int, ...] = ()
    features: Floats | None = None
    factors: dict[int, Floats] = field(default_factory=dict)
