"""Weak duality: what a method proposes, and the two numbers that its proposal proves.

    objective   = F(W, β) + h(W)
    lower bound = −Σ_i ω_i ℓ*(−θ_i) − Σ_b ‖Σ_i ω_i θ_i ∂z_i/∂β_b‖² / (2 ridge_b) − h*(G)

Both are computed on the problem's own rows, whatever the method worked with.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.tensors import Part
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.penalties import Form


@dataclass(frozen=True)
class Point:
    """A primal point. W is `scale` times the sum of `parts()`, and `norm` is at least their norm."""

    fibres: Floats
    norm: float
    beta: Floats
    parts: Callable[[], tuple[Part, ...]]
    scale: float = 1.0


@dataclass(frozen=True)
class DualNorm:
    """An upper bound on the dual norm of G, and for the overlapped norm the split of G that gives it."""

    value: float
    split: Callable[[], dict[int, Floats]] | None = None
    failure_probability: float = 0.0


@dataclass(frozen=True)
class Proposal:
    point: Point
    theta: Floats
    dual_norm: Callable[[Floats], DualNorm]  # of the G with these fibres


@dataclass(frozen=True)
class Step:
    """One iteration. `error` falls in proportion to the gap, or is infinite if a certificate would be wasted.

    `propose` is valid until the next iteration.
    """

    error: float
    propose: Callable[[], Proposal]


@dataclass(frozen=True)
class Bound:
    """The dual point `scale` θ, and the lower bound there."""

    value: float
    theta: Floats
    dual_norm: DualNorm
    scale: float = 1.0


def upper(rows: GroupedRows, form: Form, point: Point) -> tuple[float, Point]:
    """The objective, and the feasible multiple of `point` at which it is taken."""
    scale, penalty = form.primal(point.norm)
    z = rows.predict(point.fibres if scale == 1 else scale * point.fibres, point.beta)
    return rows.fit(z, point.beta) + penalty, Point(point.fibres, point.norm, point.beta, point.parts, scale)


def lower(rows: GroupedRows, form: Form, theta: Floats, dual_norm: Callable[[Floats], DualNorm]) -> Bound:
    if rows.effects.has_intercept:
        theta = balanced(theta, rows.weights)
    fibres, on_beta = rows.adjoint(theta)
    size = dual_norm(fibres)
    scale, conjugate = form.dual(size.value)
    ridged = rows.effects.ridged
    effects = scale**2 * (on_beta[ridged] / rows.effects.ridges[ridged]) @ on_beta[ridged] / 2
    value = rows.weights @ rows.loss.dual(scale * theta) - rows.least_loss - effects - conjugate
    return Bound(float(value), theta, size, scale)


def balanced(theta: Floats, weights: Floats) -> Floats:
    """θ with its heavier sign shrunk until Σ ω θ = 0. Unlike centring, this stays in every loss's dual domain."""
    above, below = np.maximum(theta, 0), np.minimum(theta, 0)
    up, down = weights @ above, -(weights @ below)
    if up == down:
        return theta
    return np.asarray(above * (down / up) + below if up > down else above + below * (up / down))
