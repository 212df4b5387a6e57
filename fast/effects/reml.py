"""Restricted maximum likelihood (REML), by projected average-information steps on θ = variances / noise.

    ℓ(θ) = −(log_det + ν log σ² + misfit / σ²) / 2,    σ² = misfit / ν unless it is given
    g_b = (‖s_b‖² / σ² − trace_b) / 2,    ρ_b = ‖s_b‖² / (σ² trace_b)
    H_bc = (information_bc / σ² − ‖s_b‖² ‖s_c‖² / (ν σ⁴)) / (2 √(ρ_b ρ_c))
    θ ← θ + a δ,   where δ maximises gᵀδ − δᵀHδ / 2 over θ + δ ≥ 0, and a is cut until ℓ rises

Dividing by ρ turns the average information into an estimate of Fisher's, so that a balanced design needs one step
from any start. At the optimum ρ = 1. The bound lets a variance reach 0: automatic relevance determination.

A block may have a cost. It enters only if a score test promises to gain that. Once ℓ has nearly settled, the blocks
that seem to gain less are dropped (backward elimination), and put back if ℓ then falls by more than their costs.
"""

from dataclasses import dataclass

import numpy as np

from convexmtl.core.arrays import Flags, Floats
from convexmtl.fast.effects.likelihood import Evaluation, Response

MAX_STEPS = 200  # about ten are usual
_MOST_RATIO = 1e14  # of θ times a column's squared length; beyond it the noise is lost in rounding
_ABSORBED = 1e-9  # a block that the others leave less than this share of has nothing to estimate
_DAMPING = 1e-6  # of H's diagonal, for blocks that the data cannot tell from each other or from the noise
_CUTS = (1.0, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 1e-6)  # the values of a
_REACH = 300.0  # the factor by which a step may raise a θ: further off, rounding can hide the slope
# Where nests overlap heavily, H is overstated, and steps gain nearly twice what they promise. After so many such
# steps, the exact information is worth its solves.
_SHORT, _PATIENCE = 1.4, 3
ROUGHLY = 0.2  # nats: as near to the top as a choice among blocks needs
_SOLVE_SHARE = 0.02  # the error that conjugate gradients may leave in ℓ, as a share of a step's gain
_ROUGHEST = 30.0  # nats: the most that a gain counts for there, and what a first step is expected to bring
_RIVALS = 0.3  # the correlation in H from which dropping one block may make another worth its cost
_PRIOR_REACH = 10.0  # the factor by which a step may lower a θ whose prior is quadratic in log θ only


@dataclass(frozen=True)
class Criterion:
    """ℓ, plus an optional normal prior on each log θ. The arrays have an entry for each block."""

    residual_count: float  # ν
    noise: float | None
    centres: Floats
    precisions: Floats  # 0 for no prior
    costs: Floats  # what a block must add to ℓ

    def on(self, blocks: list[int]) -> Criterion:
        own = (each[blocks] for each in (self.centres, self.precisions, self.costs))
        return Criterion(self.residual_count, self.noise, *own)

    def noise_at(self, point: Evaluation) -> float:
        rounding = np.finfo(float).eps ** 2 * point.target.total + np.finfo(float).tiny ** 0.5
        return self.noise or float(point.misfit + 100 * rounding) / self.residual_count

    def __call__(self, point: Evaluation) -> float:
        prior = float(self.precisions @ self._departures(point.ratios) ** 2) / 2
        return point.log_likelihood(self.noise_at(point), self.residual_count) - prior

    def quadratic(self, point: Evaluation, information: Floats, tol: float) -> tuple[Floats, Floats]:
        """g and H."""
        terms, noise = point.derivatives, self.noise_at(point)
        traces = terms.traces.clip(0)
        squares, information = terms.squares / noise, information / noise
        damping = _DAMPING * np.abs(information.diagonal())
        # Where the blocks can fit every row, ℓ may rise towards σ² = 0 for ever: stop once that gains little.
        if self.noise is None and abs(point.ratios @ (squares - traces)) > tol:
            information = information - np.outer(squares, squares) / self.residual_count
        sizeable = squares > 1e-100 * traces
        scales = np.sqrt(np.divide(traces, squares, out=np.zeros(len(traces)), where=sizeable))
        hessian = information * np.outer(scales, scales) / 2
        inverses = np.divide(1, point.ratios, out=np.zeros(len(traces)), where=self.precisions > 0)
        least = _DAMPING * traces**2 / self.residual_count  # Fisher's information is at least trace² / 2ν
        hessian.flat[:: len(traces) + 1] += damping * scales**2 + least + self.precisions * inverses**2
        return (squares - traces) / 2 - self.precisions * self._departures(point.ratios) * inverses, hessian

    def _departures(self, ratios: Floats) -> Floats:
        return np.log(np.where(self.precisions > 0, ratios, 1.0)) - self.centres


class Ascent:
    """From θ = `ratios`. `gain` is what one more step is expected to add to ℓ, and 0 once that is within tolerance."""

    def __init__(
        self, target: Response, criterion: Criterion, ratios: Floats, guess: Floats | None, n_steps: int
    ) -> None:
        self._target, self._criterion, self.n_steps, self.gain = target, criterion, n_steps, np.inf
        self._n_short = 0
        block_of, energy = target.equations.arrangement.block_of, target.equations.energy
        sizes, self._totals = (np.bincount(block_of, e, len(ratios) + 1)[:-1] for e in (energy > 0, energy))
        self._ceilings = _MOST_RATIO * sizes / np.where(self._totals > 0, self._totals, 1.0)
        self._barred, self._spared = np.zeros(len(ratios), bool), criterion.precisions > 0
        self.point = Evaluation(target, ratios, self._accuracy(_ROUGHEST), guess)

    def climb(self, tol: float) -> None:
        """Until a step promises less than `tol`, and every block is worth its cost."""
        before = None  # the last drop, until it has paid
        while True:
            point = self.point
            surplus = point.gains(self._criterion.noise_at(point)) - self._criterion.costs
            slow = self._n_short >= _PATIENCE and not point.equations.direct
            information = point.exact_information() if slow else point.derivatives.information
            gradient, hessian = self._criterion.quadratic(point, information, tol)
            goal, gain = self._step(gradient, hessian, surplus)
            if before is not None and self._net(point) >= self._net(before):
                before = None
            weakest = _weakest(np.where((point.ratios > 0) & ~self._spared, surplus, 0.0), hessian)
            enough = tol if before is None and not weakest.any() else max(tol, ROUGHLY)
            spent = self.n_steps >= MAX_STEPS
            if gain > enough and not spent and self._search(goal, gain, enough):
                continue
            if point.tol > (accuracy := self._accuracy(enough)):
                self.point = Evaluation(self._target, point.determinant, accuracy, point.coefficients)
            elif before is not None:
                dropped = self._barred & (before.ratios > 0)
                self._spared |= dropped & (surplus >= min(surplus[dropped].max(), 0))
                self.point, self._barred, before = before, self._barred & ~dropped, None
            elif weakest.any() and not spent:
                self._barred, before = self._barred | weakest, point
                self.point = Evaluation(self._target, point.ratios * ~weakest, point.tol, point.coefficients)
            else:
                self.gain = gain * (spent and gain > tol)
                return

    def _step(self, gradient: Floats, hessian: Floats, surplus: Floats) -> tuple[Floats, float]:
        """θ + δ, and what it is expected to gain."""
        ratios, ceilings = self.point.ratios, self._ceilings
        enters = (surplus > 0) & (self.point.derivatives.traces > _ABSORBED * self._totals) & ~self._barred
        moves = (ratios < ceilings) | (gradient < 0)
        free = np.where(ratios > 0, moves, enters) & (hessian.diagonal() > 0)
        if not free.any():
            return ratios, 0.0
        goal, floors = ratios.copy(), np.where(self._criterion.precisions > 0, ratios / _PRIOR_REACH, 0.0)
        above, gain = _newton(gradient[free], hessian[free][:, free], (ratios - floors)[free])
        goal[free] = floors[free] + above
        reach = _REACH / np.max(goal / (ratios + ceilings / _MOST_RATIO + 1e-300), initial=_REACH)
        return goal if reach == 1 else ratios + reach * (goal - ratios), gain * reach * (2 - reach)

    def _search(self, goal: Floats, gain: float, tol: float) -> bool:
        """Backtracking. It says whether it moved."""
        point, value = self.point, self._criterion(self.point)
        ceilings = np.maximum(self._ceilings, point.ratios)
        for cut in _CUTS:
            moved = np.minimum(point.ratios + cut * (goal - point.ratios), ceilings)
            trial = Evaluation(self._target, moved, self._accuracy(gain), point.coefficients)
            if self._criterion(trial) > value:
                self.point, self.n_steps = trial, self.n_steps + 1
                self._n_short += self._criterion(trial) - value > _SHORT * gain
                return True
            if cut * gain <= tol / 10:  # what is left to gain is lost in rounding
                break
        return False

    def _net(self, point: Evaluation) -> float:
        return self._criterion(point) - float(self._criterion.costs @ (point.ratios > 0))

    def _accuracy(self, gain: float) -> float:
        """The misfit's relative error, times ν / 2, is the error of ℓ."""
        return 2 * _SOLVE_SHARE * min(gain, _ROUGHEST) / self._criterion.residual_count


def _weakest(surplus: Floats, hessian: Floats) -> Flags:
    """The blocks that gain less than their cost, but only one of any that could stand in for each other."""
    dropped, units = np.zeros(len(surplus), bool), np.sqrt(np.abs(hessian.diagonal()))
    for b in np.argsort(surplus)[: np.count_nonzero(surplus < 0)]:
        dropped[b] = not (dropped & (np.abs(hessian[b]) > _RIVALS * units[b] * units)).any()
    return dropped


def _newton(gradient: Floats, hessian: Floats, start: Floats) -> tuple[Floats, float]:
    """The x ≥ 0 that maximises gᵀδ − δᵀHδ / 2 with δ = x − start, and that maximum."""
    from scipy.optimize import nnls  # a solver that only needs the equations does without its import time

    units = np.sqrt(hessian.diagonal())
    values, axes = np.linalg.eigh(hessian / np.outer(units, units))
    roots = np.sqrt(np.abs(values).clip(_DAMPING / 10))
    matrix, pull = roots[:, None] * axes.T, axes.T @ (gradient / units) / roots
    x, distance = nnls(matrix, pull + matrix @ (units * start), maxiter=100 * len(units))
    return x / units, float(pull @ pull - distance**2) / 2
