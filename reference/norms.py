"""Each norm ‖W‖ and its dual norm, for a tensor that is held flat, in C order.

A norm needs only its two CVXPY expressions. The rest lets `certify` work without building W.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import cvxpy as cp
import numpy as np
from scipy import linalg

from convexmtl.core import norms
from convexmtl.core.arrays import Floats, Ints, Shape, unfold
from convexmtl.core.tensors import Factored, Part
from convexmtl.reference.singular_values import operator_norm, singular_values

Pieces = dict[int, cp.Expression]  # one tensor for each mode that takes part
Split = dict[int, Floats] | None


@dataclass(frozen=True)
class Statement:
    """‖W‖ is the least `size` under the `ties`. A proof reads the `components`, and the `copies`' multipliers."""

    size: cp.Expression
    ties: list[cp.Constraint] = field(default_factory=list)
    components: Pieces = field(default_factory=dict)
    copies: dict[int, cp.Constraint] = field(default_factory=dict)


@dataclass(frozen=True)
class Norm(ABC):
    shape: Shape

    @abstractmethod
    def expression(self, w: cp.Expression) -> cp.Expression:
        """‖W‖, as the least value over any variables of its own."""

    @abstractmethod
    def dual_expression(self, g: cp.Expression) -> cp.Expression:
        """The greatest ⟨G, W⟩ over ‖W‖ ≤ 1, likewise."""

    def statement(self, w: cp.Expression) -> Statement:
        return Statement(self.expression(w))

    def at(self, parts: Sequence[Part]) -> float:
        """At least ‖W‖, for W the sum of the parts."""
        return sum(float(self.expression(cp.Constant(part.to_array().ravel())).value) for part in parts)

    def dual_at(self, positions: Ints, values: Floats, split: Split = None) -> tuple[float, bool]:
        """At least the dual norm of G, which is `values` at `positions`; and whether chance takes part."""
        g = np.bincount(positions, values, math.prod(self.shape))
        return float(self.dual_expression(cp.Constant(g)).value), False

    def cone_sides(self) -> list[int]:
        """Of the semidefinite cones that the norm becomes."""
        return []


class Ridge(Norm):
    def expression(self, w: cp.Expression) -> cp.Expression:
        return cp.norm2(w)

    def dual_expression(self, g: cp.Expression) -> cp.Expression:
        return cp.norm2(g)

    def at(self, parts: Sequence[Part]) -> float:
        return sum(float(linalg.norm(singular_values(part, 0))) for part in parts)

    def dual_at(self, positions: Ints, values: Floats, split: Split = None) -> tuple[float, bool]:
        return float(linalg.norm(values)), False


@dataclass(frozen=True)
class TraceNorm(Norm):
    mode_weights: Mapping[int, float]  # c_k

    def cone_sides(self) -> list[int]:
        """The trace norm of an m × n matrix becomes one cone of side m + n."""
        return [self.shape[k] + math.prod(self.shape) // self.shape[k] for k in self.mode_weights]

    def _trace_norms(self, pieces: Pieces) -> cp.Expression:
        """Σ_k c_k ‖W^k_(k)‖_tr"""
        return sum(c * cp.normNuc(self._unfolding(pieces[k], k)) for k, c in self.mode_weights.items())

    def _operator_norms(self, pieces: Pieces) -> cp.Expression:
        """max_k ‖G^k_(k)‖_op / c_k"""
        sizes = [cp.sigma_max(self._unfolding(pieces[k], k)) / c for k, c in self.mode_weights.items()]
        return cp.max(cp.hstack(sizes))

    def _operator_norms_at(self, positions: Ints, pieces: Mapping[int, Floats]) -> tuple[float, bool]:
        bounds = {k: operator_norm(positions, piece, self.shape, k) for k, piece in pieces.items()}
        size = max(bound / self.mode_weights[k] for k, (bound, _) in bounds.items())
        return size, any(random for _, random in bounds.values())

    def _copies(self, whole: cp.Expression) -> Pieces:
        return dict.fromkeys(self.mode_weights, whole)

    def _summands(self, whole: cp.Expression) -> Pieces:
        """Pieces that are free but for their sum."""
        first, *others = self.mode_weights
        free: Pieces = {k: cp.Variable(whole.size) for k in others}
        return {first: whole - sum(free.values()), **free}

    def _unfolding(self, flat: cp.Expression, mode: int) -> cp.Expression:
        positions = unfold(np.arange(flat.size, dtype=float).reshape(self.shape), mode).astype(int)
        return cp.reshape(flat[positions.ravel()], positions.shape, order="C")


class Overlapped(TraceNorm):
    def expression(self, w: cp.Expression) -> cp.Expression:
        return self._trace_norms(self._copies(w))

    def dual_expression(self, g: cp.Expression) -> cp.Expression:
        return self._operator_norms(self._summands(g))

    def statement(self, w: cp.Expression) -> Statement:
        pieces = {k: cp.Variable(w.size) for k in self.mode_weights}
        copies = {k: w == piece for k, piece in pieces.items()}
        return Statement(self._trace_norms(pieces), list(copies.values()), copies=copies)

    def at(self, parts: Sequence[Part]) -> float:
        weights = self.mode_weights.items()
        return float(sum(c * singular_values(part, k).sum() for part in parts for k, c in weights))

    def dual_at(self, positions: Ints, values: Floats, split: Split = None) -> tuple[float, bool]:
        """G^k is its tensor in `split`, plus the share c_k / Σ c of what the split leaves over of G."""
        shares = {k: c / sum(self.mode_weights.values()) for k, c in self.mode_weights.items()}
        if split is None:
            return self._operator_norms_at(positions, {k: share * values for k, share in shares.items()})
        given = {k: split.get(k, np.zeros(self.shape)).ravel() for k in shares}
        rest = np.bincount(positions, values, math.prod(self.shape)) - sum(given.values())
        pieces = {k: given[k] + share * rest for k, share in shares.items()}
        return self._operator_norms_at(np.arange(len(rest)), pieces)


class Latent(TraceNorm):
    def expression(self, w: cp.Expression) -> cp.Expression:
        return self._trace_norms(self._summands(w))

    def dual_expression(self, g: cp.Expression) -> cp.Expression:
        return self._operator_norms(self._copies(g))

    def statement(self, w: cp.Expression) -> Statement:
        pieces = {k: cp.Variable(w.size) for k in self.mode_weights}
        return Statement(self._trace_norms(pieces), [w == sum(pieces.values())], components=pieces)

    def at(self, parts: Sequence[Part]) -> float:
        """Each part pays for its own mode alone."""
        total = 0.0
        for part in parts:
            if not (isinstance(part, Factored) and part.mode in self.mode_weights):
                raise ValueError(
                    "each part under a latent norm must be factored along one of the norm's modes"
                )
            total += self.mode_weights[part.mode] * singular_values(part, part.mode).sum()
        return float(total)

    def dual_at(self, positions: Ints, values: Floats, split: Split = None) -> tuple[float, bool]:
        return self._operator_norms_at(positions, dict.fromkeys(self.mode_weights, values))


_NORMS: dict[type[norms.Norm], type[Norm]] = {
    norms.Ridge: Ridge,
    norms.Overlapped: Overlapped,
    norms.Latent: Latent,
}


def implement_norm(norm: norms.Norm, shape: Shape) -> Norm:
    return _NORMS[type(norm)](shape, **asdict(norm))
