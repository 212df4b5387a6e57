"""K / noise as an operator, by the vec trick: (A ⊗ B) v is the observed entries of A S B.

Each term is written (A S Ψ) Ψᵀ if B = Ψ Ψᵀ, and (A S) B otherwise, with rows and columns swapped if that is
narrower. Terms that share Ψ share the two passes over the observations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from convexmtl.core.arrays import Floats, Reals, describe
from convexmtl.core.errors import TooLargeError
from convexmtl.core.kernels import Diagonal, Kernel, LowRank, Term
from convexmtl.fast.gp.entries import Entries
from convexmtl.fast.gp.loops import padded
from convexmtl.fast.gp.mixers import Full, Mixer, Scaling, Thin
from convexmtl.fast.gp.surface import Product, Surfaces

MAX_WORKSPACE = 250_000_000  # numbers in the factors of one surface: 2 GB


@dataclass
class FactorFace:
    """Σ_t (A_t S Ψ diag(w_t)) Ψᵀ."""

    axis: int
    factor: Reals
    mixers: list[Mixer] = field(default_factory=list)

    def apply(self, entries: Entries, values: Reals) -> Product:
        half = entries.times(values, self.factor, self.axis)
        left = self.mixers[0].times(half)
        for mixer in self.mixers[1:]:
            left += mixer.times(half)
        return Product(self.axis, left, self.factor)

    def draw(self, rng: np.random.Generator) -> Product:
        return Product(self.axis, np.sum([mixer.draw(rng) for mixer in self.mixers], 0)[None], self.factor)

    def add(self, mixer: Mixer) -> None:
        for other in self.mixers:
            if isinstance(mixer, Thin) and isinstance(other, Thin) and other.factor is mixer.factor:
                other.weights += mixer.weights
                return
        self.mixers.append(mixer)


@dataclass
class DenseFace:
    """(A S) B."""

    axis: int
    right: Full
    mixer: Mixer

    def apply(self, entries: Entries, values: Reals) -> Product:
        if isinstance(self.mixer, Full):
            left = self.mixer.times_observed(entries, values, self.axis)
        else:
            left = np.ascontiguousarray(self.mixer.times(entries.grid(values, self.axis)))
        return Product(self.axis, left, self.right.matrix)

    def draw(self, rng: np.random.Generator) -> Product:
        return Product(self.axis, self.mixer.draw(rng)[None], self.right.root)


class Covariance:
    """The covariance between the grid and the observed entries, divided by `noise`, in `dtype`.

    Kernels are rescaled before they are rounded to `dtype`, so their units cannot overflow it.
    """

    def __init__(self, entries: Entries, terms: Sequence[Term], noise: float, dtype: DTypeLike) -> None:
        self.entries, self.dtype = entries, np.dtype(dtype)
        self.workspace = check_workspace(terms, entries.shape)
        self._noise = noise
        self._factors: dict[int, tuple[Reals, Floats]] = {}
        faces: dict[tuple[int, int], FactorFace | DenseFace] = {}
        for t, axis in _axes(terms).items():
            left, right = terms[t][axis], terms[t][1 - axis]
            if isinstance(right, LowRank):
                factor, weights = self._rounded(right)
                face = faces.setdefault((axis, id(right.factor)), FactorFace(axis, factor))
                assert isinstance(face, FactorFace)
                face.add(self._mixer(left, weights))
            elif isinstance(right, np.ndarray):
                matrix, unit = self._unit(right)
                mixer = self._mixer(left, np.full(len(right), unit))
                faces[axis, -1 - t] = DenseFace(axis, Full(matrix, np.ones(1, dtype)), mixer)
        self.faces = list(faces.values())
        self._factors.clear()
        own = cell_variances(entries, terms) / noise
        self._cell_variances: Reals | None = own.astype(dtype) if own.any() else None

    def surfaces(self, values: Reals) -> Surfaces:
        """Σ_e values[b, e] cov(·, entry e) / noise, for each b."""
        sums = self.entries.merge(np.require(values, self.dtype, ["C", "W"]))
        cells = None if self._cell_variances is None else sums * self._cell_variances
        products = [face.apply(self.entries.distinct, sums) for face in self.faces]
        return Surfaces(self.entries, len(values), products, cells)

    def system_times(self, values: Reals) -> Reals:
        """(K / noise + I) v, for each row v of `values`."""
        return self.surfaces(values).add_observed(np.array(values, self.dtype, order="C"))

    def draw(self, rng: np.random.Generator) -> Surfaces:
        """One sample of f / √noise from the prior, less the independent terms of unobserved cells."""
        cells = None
        if self._cell_variances is not None:
            white = rng.standard_normal((1, len(self._cell_variances)))
            cells = (np.sqrt(self._cell_variances) * white).astype(self.dtype)
        return Surfaces(self.entries, 1, [face.draw(rng) for face in self.faces], cells)

    def draw_observed(self, rng: np.random.Generator) -> Reals:
        """One sample of y / √noise: the same f as `draw` would give, plus noise."""
        surface = self.draw(rng)
        return np.asarray(
            surface.add_observed(rng.standard_normal((1, len(self.entries))).astype(self.dtype))[0]
        )

    def _mixer(self, kernel: Kernel, weights: Floats) -> Mixer:
        weights = weights / self._noise
        if isinstance(kernel, LowRank):
            factor, own = self._rounded(kernel)
            return Thin(factor, np.outer(own, weights).astype(self.dtype))
        if isinstance(kernel, Diagonal):
            values, unit = self._unit(kernel.values)
            return Scaling(values[:, None], (unit * weights).astype(self.dtype))
        matrix, unit = self._unit(kernel)
        return Full(matrix, (unit * weights).astype(self.dtype))

    def _rounded(self, kernel: LowRank) -> tuple[Reals, Floats]:
        """The factor with columns of unit size, made once, and the weights that go with it."""
        if id(kernel.factor) not in self._factors:
            factor, units = self._unit(kernel.factor, axis=0)
            self._factors[id(kernel.factor)] = padded(factor), units
        factor, units = self._factors[id(kernel.factor)]
        weights = np.zeros(factor.shape[1])
        weights[: len(units)] = kernel.weights * units**2
        return factor, weights

    def _unit(self, array: Floats, axis: int | None = None) -> tuple[Reals, Floats]:
        size = np.maximum(array.max(axis), -array.min(axis))
        return np.divide(array, np.where(size > 0, size, 1), out=np.empty(array.shape, self.dtype)), size


def independent_terms(terms: Sequence[Term]) -> list[tuple[Diagonal, Diagonal]]:
    """The terms under which every cell is independent of every other."""
    return [(a, b) for a, b in terms if isinstance(a, Diagonal) and isinstance(b, Diagonal)]


def cell_variances(entries: Entries, terms: Sequence[Term]) -> Floats:
    """What the independent terms give to each of the distinct entries."""
    rows, cols = entries.distinct.levels
    return sum((a.values[rows] * b.values[cols] for a, b in independent_terms(terms)), np.zeros(len(rows)))


def check_workspace(terms: Sequence[Term], shape: tuple[int, int]) -> int:
    """The numbers that one surface holds. A grid that needs too many is refused."""
    sizes = {
        (axis, id(getattr(terms[t][1 - axis], "factor", terms[t]))): shape[axis] * _width(terms[t][1 - axis])
        for t, axis in _axes(terms).items()
    }
    if (total := int(sum(sizes.values()))) > MAX_WORKSPACE:
        raise TooLargeError(
            f"these kernels need {total:,} numbers of workspace on a {describe(shape)} grid, past the limit "
            f"of {MAX_WORKSPACE:,}: give each term a LowRank kernel of smaller rank"
        )
    return total


def _axes(terms: Sequence[Term]) -> dict[int, int]:
    """For each term that couples cells, the axis of its left factor: the one that makes it narrowest.

    A factor that a term with a diagonal kernel needs in any case costs the other terms nothing.
    """
    paid = {
        (axis, id(right.factor))
        for term in terms
        for axis, right in enumerate(reversed(term))
        if isinstance(right, LowRank) and isinstance(term[axis], Diagonal)
    }

    def cost(term: Term, axis: int) -> tuple[float, int]:
        right = term[1 - axis]
        free = isinstance(right, LowRank) and (axis, id(right.factor)) in paid
        return 0 if free else _width(right), len(term[axis])

    return {
        t: min((0, 1), key=lambda axis: cost(term, axis))
        for t, term in enumerate(terms)
        if 0 < min(map(_width, term)) < math.inf
    }


def _width(kernel: Kernel) -> float:
    if isinstance(kernel, LowRank):
        return len(kernel.weights)
    return math.inf if isinstance(kernel, Diagonal) else len(kernel)
