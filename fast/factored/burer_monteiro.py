"""The Burer-Monteiro method: each component is held as factors L Rᵀ, and W is never built. A round is

    1. find singular vectors of G above alpha, outside the component, and add them to its bases U and V
    2. core ← the singular-value thresholding of core + t UᵀGV, a proximal gradient step
    3. minimise F(Σ L Rᵀ, β) + alpha (‖L‖² + ‖R‖²) / 2 by a few iterations of L-BFGS

Step 3 is not convex, but step 2 is a step of the convex problem: it admits the directions that are missing, and
removes those that are spent. The rounds end early if the rank outgrows its limit.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Latent
from convexmtl.core.solution import GAP_FLOOR, Solution
from convexmtl.core.tensors import Factored
from convexmtl.fast import certificate
from convexmtl.fast.admm.data_prox import EffectsRefit
from convexmtl.fast.admm.least_squares import Factorise
from convexmtl.fast.certificate import DualNorm, Point, Proposal, Step
from convexmtl.fast.factored import lbfgs, operator_norm
from convexmtl.fast.factored.component import Component, norm_of, sample
from convexmtl.fast.factored.objective import FactorObjective
from convexmtl.fast.factored.rank_growth import RankGrowth
from convexmtl.fast.factored.sparse_unfolding import SparseUnfolding
from convexmtl.fast.null_model import NullModel
from convexmtl.fast.penalties import Form

FAILURE_PROBABILITY = 1e-9  # of all the random-start bounds in one solve together
_SINGLE_TOL, _SINGLE_ROUNDS = 5e-5, 25  # L-BFGS runs in single precision for such a tolerance, for so long
_WHILE_GROWING, _WHEN_SETTLED = 5, 15  # L-BFGS iterations in a round
_READY = 0.7  # the estimated gap, as a share of the tolerance, that leaves room for the bound's slack
_ROOM = 0.8  # the share of what the gap leaves of the tolerance that the slack may take
_SINGLE_RANGE = 1e10  # of F₀ and of the curvatures, either side of 1, within which float32 cannot overflow
# Of the step t from one call to the next; and of t over what the curvature allows.
_MOST_GROWTH, _ACCEPTED = 10, 1.5
# Of the augmented Lagrangian for a constraint, as a share of what one step t would move the norm.
_SOFTNESS = 0.1


class BurerMonteiro:
    def __init__(
        self,
        null: NullModel,
        norm: Latent,
        form: Form,
        earlier: Solution | None,
        tol: float,
        factorise: Factorise,
    ) -> None:
        self._null, self._rows, self._form, self._tol = null, null.rows, form, tol
        rows, self._rng = null.rows, np.random.default_rng(0)
        parts = {p.mode: p for p in (earlier.parts if earlier else ()) if isinstance(p, Factored)}
        self._components = []
        for mode, weight in norm.mode_weights.items():
            component = Component.zero(unfolding := SparseUnfolding(rows, mode), weight)
            if mode in parts:
                component = component.with_product(*unfolding.restrict(parts[mode]))
            self._components.append(component)
        self._searches = [RankGrowth(each.unfolding.shape, self._rng) for each in self._components]
        self._beta = null.beta_from(earlier)
        self._refit = EffectsRefit(rows, factorise) if rows.effects.size else None
        self._level = form.shrink([np.zeros(1)], [1.0])  # the multiplier on the norm
        self._length = math.prod(rows.shape) / (rows.loss.curvature * float(rows.curvatures.sum()) or 1.0)
        self._bounds_taken = self._tries = 0

    def __iter__(self) -> Iterator[Step]:
        stiffest = (self._rows.effect_curvatures() + self._rows.effects.ridges).max(initial=1.0)
        sizes = self._null.objective, float(self._rows.curvatures.sum()), stiffest
        in_range = all(1 / _SINGLE_RANGE < size < _SINGLE_RANGE for size in sizes)
        fits_single = in_range and self._tol >= _SINGLE_TOL
        for done in count():
            precision = np.float32 if fits_single and done < _SINGLE_ROUNDS else np.float64
            step = self._assess(precision)
            yield step
            if any(search.outgrown(c, self._level) for search, c in self._pairs()):
                yield Step(0.0, step.propose)  # which asks for a certificate
                return
            widened = [search.widen(c, self._level) for search, c in self._pairs()]
            self._components = [component for component, _ in widened]
            self._shrink([core for _, core in widened])
            del widened
            growing = any(search.exhausted for search in self._searches)
            for _ in self._polish(_WHILE_GROWING if growing else _WHEN_SETTLED + done**2 // 16, precision):
                yield Step(np.inf, step.propose)
            if not growing:  # an error in the cores costs the dual point at first order
                descent = self._evaluate()[2]
                self._shrink([c.left.T @ c.unfolding.times(descent, c.right) for c in self._components])

    def _pairs(self) -> Iterator[tuple[RankGrowth, Component]]:
        return zip(self._searches, self._components, strict=True)

    def _evaluate(self) -> tuple[Floats, Floats, Floats]:
        """The fibres of W, θ, and G's entries, once β has been refitted."""
        rows = self._rows
        fibres = sample(rows, self._components, (each.balanced() for each in self._components))
        if self._refit is not None:
            self._beta = self._refit(fibres, rows.predict(fibres, self._beta), self._beta)
        self._z = rows.predict(fibres, self._beta)
        theta = rows.loss.negative_gradient(self._z)
        return fibres, theta, rows.adjoint(theta)[0].ravel()

    def _assess(self, precision: type) -> Step:
        """Search G, and estimate the gap from the largest singular value seen."""
        rows, form, components = self._rows, self._form, self._components
        fibres, theta, descent = self._evaluate()
        seen = max(search.look(c, descent, self._level, precision) / c.weight for search, c in self._pairs())
        point = Point(fibres, norm_of(components), self._beta, lambda: tuple(c.part() for c in components))
        objective = certificate.upper(rows, form, point)[0]
        scale = max(objective, GAP_FLOOR * self._null.objective)
        bound = certificate.lower(rows, form, theta, lambda _: DualNorm(seen)).value
        gap = (objective - max(bound, 0.0)) / scale
        ready = gap < _READY * self._tol
        # Overstating the dual norm by a share s adds at most about s (share + s) to the gap.
        self._tries += ready  # that is only a model, so each try leaves more to spare
        room = _ROOM / self._tries**2 * (self._tol - max(gap, 0.0)) if ready else gap / 3
        share = seen * point.norm / scale
        slack = 2 * room / (math.sqrt(share**2 + 4 * room) + share)
        proposal = Proposal(point, theta, partial(self._dual_norm, guess=seen, slack=slack))
        return Step(max(gap, 0.0) / _READY if ready else np.inf, lambda: proposal)

    def _dual_norm(self, fibres: Floats, guess: float, slack: float) -> DualNorm:
        value, certain = 0.0, True
        for component in self._components:
            self._bounds_taken += 1
            risk = FAILURE_PROBABILITY / (self._bounds_taken * (self._bounds_taken + 1))
            bound, exact = operator_norm.upper_bound(
                component.unfolding, fibres.ravel(), guess * component.weight, slack, risk, self._rng
            )
            value, certain = max(value, bound / component.weight), certain and exact
        return DualNorm(value, failure_probability=0.0 if certain else FAILURE_PROBABILITY)

    def _shrink(self, slopes: list[Floats]) -> None:
        """One proximal gradient step within the components' bases, where UᵀGV are the `slopes`."""
        rows, components = self._rows, self._components
        theta = rows.loss.negative_gradient(self._z)
        cores = [np.zeros(slope.shape) for slope in slopes]
        for core, component in zip(cores, components, strict=True):
            core[np.diag_indices(len(component.values))] = component.values
        while True:
            length, root = self._length, math.sqrt(self._length)
            stepped = (core + length * slope for core, slope in zip(cores, slopes, strict=True))
            svds = [np.linalg.svd(core, full_matrices=False) for core in stepped]
            rates = [c.weight * root for c in components]
            self._level = self._form.shrink([s / root for _, s, _ in svds], rates)
            shrunk = [
                (u, (s - self._level * length * c.weight).clip(0), vt.T)
                for c, (u, s, vt) in zip(components, svds, strict=True)
            ]
            moves = [(u * s) @ v.T - core for (u, s, v), core in zip(shrunk, cores, strict=True)]
            factors = ((c.left @ move, c.right) for c, move in zip(components, moves, strict=True))
            shift = rows.predict(sample(rows, components, factors))
            bend = float(rows.weights @ (shift * (theta - rows.loss.negative_gradient(self._z + shift))))
            distance = sum(float(np.vdot(move, move)) for move in moves)
            if distance > 1e-24 * norm_of(components) ** 2 / max(c.weight for c in components) ** 2:
                # Barzilai and Borwein's step, which suits the curvature along this move.
                self._length = distance / max(bend, distance / (_MOST_GROWTH * length))
            if length <= _ACCEPTED * self._length:
                break
        self._components = [c.with_core(*svd) for c, svd in zip(components, shrunk, strict=True)]

    def _polish(self, iterations: int, precision: type) -> Iterator[None]:
        components = self._components
        softness = _SOFTNESS * self._length * sum(c.weight**2 * max(1, len(c.values)) for c in components)
        penalty = partial(self._form.envelope, level=self._level, softness=softness)
        objective = FactorObjective(self._rows, components, penalty)
        point = objective.pack(self._beta, precision)
        points = lbfgs.descend(objective, point, 1 / objective.diagonal(point, self._level))
        for better in islice(points, iterations):
            point = better
            yield
        del points  # frees its history
        pairs, beta = objective.unpack(point)
        self._beta = beta.astype(float)
        self._components = [c.with_product(*pair) for c, pair in zip(components, pairs, strict=True)]
