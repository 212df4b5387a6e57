"""ADMM as a method for the driver: it is loaded from a start, and each iteration offers a primal and a dual point."""

from collections.abc import Iterator, Mapping

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Norm, Overlapped, Ridge
from convexmtl.core.tensors import Factored
from convexmtl.fast.admm.consensus import Consensus
from convexmtl.fast.admm.data_prox import data_prox
from convexmtl.fast.admm.dual_correction import LOOSEST, corrected_theta, gain
from convexmtl.fast.admm.grid import Grid
from convexmtl.fast.admm.iteration import Admm
from convexmtl.fast.admm.least_squares import Factorise
from convexmtl.fast.admm.norm_prox import Splitting
from convexmtl.fast.admm.sharing import Sharing
from convexmtl.fast.admm.start import Start
from convexmtl.fast.certificate import DualNorm, Proposal, Step
from convexmtl.fast.grouped_rows import GroupedRows
from convexmtl.fast.penalties import Form

_PER_PENALTY = 3.0  # `gap_per_error` holds where the penalty is about a third of the objective, or more


def admm_steps(
    rows: GroupedRows, norm: Norm, form: Form, start: Start, factorise: Factorise, tol: float = 1.0
) -> Iterator[Step]:
    grid = Grid(rows.shape, rows.task_shape, rows.cells)
    descent = grid.fill(start.descent)
    split = splitting_for(grid, norm)
    _load(split, start, descent)
    fit = data_prox(rows, start, factorise)
    admm = Admm(fit, split, form, descent)

    def dual_norm(fibres: Floats) -> DualNorm:
        return split.dual_norm(grid.fill(fibres))

    latent = isinstance(split, Sharing) and not isinstance(norm, Ridge)
    modelled = rows.loss.quadratic or np.ndim(rows.metric) > 0  # under a mere bound on ℓ″ it does not pay
    correctable = latent and modelled and tol < LOOSEST

    def propose() -> Proposal:
        if share < 1 and isinstance(split, Sharing):
            theta = corrected_theta(split, fit, admm.descent, share)
        else:
            theta = fit.theta()
        return Proposal(split.point(admm.reflection, admm.descent, fit.beta), theta, dual_norm)

    for error in admm:
        # The gap comes from scaling the dual point, which costs in proportion to the penalty's part of the objective.
        gap = error
        if start.objective and not rows.loss.kinked:
            gap *= min(1.0, _PER_PENALTY * split.penalty() / start.objective + error)
        share = gain(error) if correctable else 1.0
        yield Step(gap * share, propose)


def splitting_for(grid: Grid, norm: Norm) -> Splitting:
    if isinstance(norm, Ridge):
        return Sharing(grid, [(None, 1.0)])
    return (Consensus if isinstance(norm, Overlapped) else Sharing)(grid, norm.mode_weights.items())


def _load(split: Splitting, start: Start, descent: Floats) -> None:
    grid = split.grid
    tensors = {copy.mode: np.zeros(grid.size) for copy in split.active}
    for part in start.parts:
        tensor = grid.inner(part.to_array())
        if isinstance(split, Sharing) and isinstance(part, Factored) and part.mode in tensors:
            tensors[part.mode] += tensor
        else:
            for each in tensors.values():
                each += tensor / (len(tensors) if isinstance(split, Sharing) else 1)
    shares = [descent] * len(tensors)
    if isinstance(split, Consensus):
        shares = _shares(split, start.split or {}, descent)
    for copy, tensor, share in zip(split.active, tensors.values(), shares, strict=True):
        copy.load(tensor, share)


def _shares(split: Splitting, earlier: Mapping[int, Floats], descent: Floats) -> list[Floats]:
    """The earlier split, with what it lacks of G shared out by weight."""
    modes = [copy.mode or 0 for copy in split.active]
    shares = [split.grid.inner(earlier[mode]) if mode in earlier else 0.0 for mode in modes]
    lack = (descent - sum(shares)) / sum(copy.weight for copy in split.active)
    return [share + copy.weight * lack for copy, share in zip(split.active, shares, strict=True)]
